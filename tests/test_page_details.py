"""That the page says true things, answers the first questions, and can be found one's way round."""

import functools
import shlex
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from browsing import address, browser_fixture, cases, cell, contrast, opened, plotted, show_fixture, tab_fixture  # noqa: F401
from playwright.sync_api import expect
from result_tables import environment, saved, table

from support import SAMPLES, compat
from triton_compat.core.model import Failure, Kernel, Launches, Output, Timing
from triton_compat.reports.merge import merge
from triton_compat.reports.render import page


def two_targets():
    runs = [
        table("3.1.0 3.6.0", {"f.py::a": verdicts}, target=target, run=target)
        for target, verdicts in {
            "sm_80": "compiled out-of-resources",
            "sm_86": "out-of-resources out-of-resources",
        }.items()
    ]
    for result in (each for run in runs for each in run.results if each.failure):
        limit = {"sm_80": "166,912", "sm_86": "101,376"}[result.target]
        result.failure = Failure("out-of-shared-memory", "load", f"the limit is {limit}", group="shared")
    return merge(runs)


def test_each_cell_has_its_own_message(show):
    tab = show(two_targets())
    titles = tab.locator("#table tr.case td").evaluate_all("all => all.map(each => each.title)")
    assert sorted("101,376" in title for title in titles if "limit" in title) == [False, True, True]
    tab.get_by_role("searchbox").fill("101,376")
    assert cases(tab) == ["a"]


def test_a_tile_gives_each_target_with_a_card_and_a_target_has_a_pin_to_copy(show):
    tab = show(two_targets())
    works, fails = tab.locator(".tile").first.locator(".target").all_text_contents()
    assert works.startswith("compiles on sm_80") and "A100" in works and fails.startswith("fails on sm_86")
    tab.locator("#pin").get_by_role("button", name="Copy").click()
    expect(tab.locator("#pin")).to_contain_text("Copied")


def test_a_case_that_broke_everywhere_shows_in_a_long_table_and_counts_follow_the_filters(show, tmp_path):
    rows = {f"f.py::fine{number}": "compiled compiled" for number in range(120)}
    before = saved(tmp_path / "before", table("3.1.0 3.6.0", rows | {"f.py::broken": "compiled compiled"}))
    tab = show(table("3.1.0 3.6.0", rows | {"f.py::broken": "crash crash"}), baseline=before)
    assert cases(tab) == ["broken"]
    regressed = tab.locator("select[name=change] option[value=regressed]")
    expect(regressed).to_contain_text("(2)")
    tab.get_by_label("Environment", exact=True).select_option(index=1)
    expect(regressed).to_contain_text("(1)")


def test_wrong_numbers_are_said_once_for_each_tensor(show):
    results = table("3.1.0 3.2.0", {"f.py::a": "passed wrong"}, mode="gpu", gpu="H100")
    good, bad = results.results
    good.outputs = [Output("dq", 0.001, 0.002), Output("out", 0.001, 0.002)]
    bad.outputs = [Output("dq", 0.5, 0.002, within=False, config=f"k(B={n})", share_outside=0.99) for n in range(4)]
    bad.outputs += [Output("out", None, 0.002, within=False, nans=3)]
    panel = opened(show(results), "a", 1)
    rows = panel.locator(".prose", has_text="dq")
    expect(rows).to_have_count(1)
    expect(rows).to_contain_text("99%")
    expect(rows).to_contain_text("wrong with all 4 forced configurations")
    assert "not finite" in plotted(panel, "Error across")[-1][-1]


@pytest.mark.parametrize("is_abridged", [False, True])
def test_a_configuration_is_blamed_if_another_of_its_kernel_is_right_even_in_an_abridged_cell(
    show, monkeypatch, is_abridged
):
    if is_abridged:
        monkeypatch.setattr(page, "SMALLEST_ROOM", 0)
    results = table("3.2.0", {"f.py::a": "wrong"}, mode="gpu")
    checks = [("dq", "k(B=1)", False), ("dq", "k(B=2)", True), ("dq", "j(B=1)", False)]
    checks += [("dv", "k(B=1)", True), ("dv", "j(B=1)", False)]
    results.results[0].outputs = [
        Output(name, 0.5, 1.0 if ok else 0.1, within=ok, config=it) for name, it, ok in checks
    ]
    panel = opened(show(results), "a", 0)
    expect(panel.locator(".prose", has_text="dq")).to_contain_text("wrong with k(B=1), and right with another")
    expect(panel.locator(".prose", has_text="dv")).to_contain_text("wrong with some of 2 forced configurations")
    assert ("To keep this page small" in panel.text_content()) == is_abridged


def test_series_that_are_equal_can_both_be_seen_and_a_ring_names_its_target(show):
    results = two_targets()
    for result in results.results:
        result.kernels = [Kernel("k", {}, result.verdict, 131072)]
    figure = opened(show(results), "a", 0).locator("figure", has_text="Shared memory across")
    assert set(figure.locator("svg g text.named").all_text_contents()) == {"sm_86"}


def test_the_first_screen_tells_none_drifted_from_not_measured(show):
    expect(show(table("3.6.0", {"f.py::a": "compiled"})).locator("#measured")).to_contain_text("Drift was not measured")
    results = table("3.1.0 3.6.0", {"f.py::a": "passed passed"}, mode="gpu", gpu="H100")
    old, new = results.results
    new.launches = Launches(5, None, compared=4)
    counts = show(results).locator("#launch-counts > *").all_text_contents()
    assert counts == ["Launches", "4 agree", "0 drifted", "0 wrong", "1 not judged"]
    new.verdict = "drifted"
    new.outputs = [Output("out", 0.001, 0.002, drift=0.02, drift_allowed=0.001, anchor=old.environment)]
    old.timings, new.timings = [Timing("forward", 1e-3, 1e-6)], [Timing("forward", 2e-3, 1e-6)]
    tab = show(results)
    expect(tab.locator("#measured")).to_contain_text("out moved by 2% from 3.1.0")
    expect(tab.locator("#measured")).to_contain_text("2.00 times as long as on 3.1.0")
    expect(tab.locator("#measured")).to_be_in_viewport(ratio=1)
    tab.locator("#measured a.case").first.click()
    expect(tab.locator("#panel .verdict")).to_contain_text("drifted on 3.6.0")


def test_a_dropped_target_is_one_line_below_the_new_failure(show, tmp_path):
    rows = {f"f.py::t{number}": "compiled" for number in range(50)}
    before = merge([table("3.6.0", rows, target=target, run=target) for target in ("sm_80", "sm_90")])
    tab = show(table("3.6.0", rows | {"f.py::new": "crash"}), baseline=saved(tmp_path / "before", before))
    assert tab.locator("#baseline .lead").all_text_contents() == ["new failure", "missing"]
    expect(tab.locator("#baseline .dropped summary")).to_contain_text("sm_80")
    expect(tab.locator("#causes .advice")).to_contain_text("triton-compat bisect")


def test_back_closes_a_cell_and_then_undoes_a_filter(show):
    tab = show(table("3.6.0", {"f.py::a": "crash", "f.py::b": "compiled"}))
    tab.get_by_label("Verdict", exact=True).select_option("fails")
    opened(tab, "a", 0)
    tab.go_back()
    expect(tab.locator("#panel")).to_be_hidden()
    assert cases(tab) == ["a"]
    tab.go_back()
    expect(tab.locator("#table tr.case")).to_have_count(2)


def test_n_works_anywhere_and_links_keep_the_theme(show):
    tab = show(table("3.1.0 3.6.0", {"f.py::a": "compiled crash"}), "#theme=dark")
    tab.locator("#causes .finding a").first.click()
    assert address(tab)["theme"] == "dark"
    tab.locator("h1").click()
    for key in ("p", "Enter"):
        tab.keyboard.press(key)
    expect(tab.locator("#panel .verdict")).to_contain_text("crash on 3.6.0")


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_a_cell_that_a_filter_dims_can_still_be_read(show, theme):
    tab = show(table("3.1.0 3.6.0", {"f.py::a": "compiled crash"}), f"#verdict=fails&theme={theme}")
    looks = "each => ['opacity', 'color', 'backgroundColor'].map(name => getComputedStyle(each)[name])"
    opacity, *colours = cell(tab, "a", 0).evaluate(looks)
    assert opacity == "1" and contrast(*colours) >= 4.5


def test_on_a_phone_nothing_is_cut_and_a_cause_leads_to_its_cells(show, tab):
    name = "test_" + "a_long_name_" * 6
    results = table("3.1.0 3.6.0", {f"f.py::{name}": "compiled crash"})
    results.results[1].failure.message = "a message that goes on " * 10
    tab.set_viewport_size({"width": 390, "height": 700})
    try:
        show(results)
        for part in ("html", "#causes code.line"):
            assert tab.locator(part).evaluate("each => each.scrollWidth <= each.clientWidth"), part
        tab.locator("#causes .finding a").first.click()
        expect(cell(tab, name, 1)).to_be_in_viewport()
        tab.locator("#table tr.case th").click()
        expect(tab.locator("#panel h3")).to_have_text(f"f.py::{name}")
        assert tab.locator("#panel h3").evaluate("each => each.scrollWidth <= each.clientWidth")
    finally:
        tab.set_viewport_size({"width": 1440, "height": 900})


def test_a_number_is_never_broken_inside_its_exponent(show):
    results = table("3.6.0", {"f.py::a": "wrong"}, mode="gpu")
    results.results[0].failure.message = "its error is 1.25e-05"
    number = opened(show(results), "a", 0).locator(".message").get_by_text("1.25e-05", exact=True)
    expect(number).to_have_css("white-space", "nowrap")


def test_a_flaky_cell_offers_no_bisect(show):
    results = table(
        [environment(each, options=["--triton", each]) for each in ("3.1.0", "3.6.0")],
        {"f.py::a": "passed flaky"},
        mode="gpu",
    )
    results.results[1].failure.cause = "flaky"
    panel = opened(show(results), "a", 1)
    assert panel.locator("[data-command]").evaluate_all("all => all.map(each => each.dataset.command)") == ["run"]


def test_each_command_that_is_copied_from_a_served_page_runs(browser, tmp_path):
    shutil.copy(SAMPLES / "triggers" / "test_triggers.py", tmp_path)
    case = "test_rescaled_scores_eight_warps"
    releases = ["--triton=3.1.0", "--triton=3.2.0", "--mode=compile", "--arch=sm_90"]
    compat("run", f"test_triggers.py::{case}", *releases, "--out", "my report", cwd=tmp_path)
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path / "my report")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, browser.new_context() as context:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        tab = context.new_page()
        tab.goto(f"http://127.0.0.1:{server.server_port}/")
        server.shutdown()
        copied = []
        for button in opened(tab, case, 0).locator("[data-copy]").all():
            button.click()
            expect(button).to_have_text("Copied")
            tab.evaluate("document.body.append(Object.assign(document.createElement('textarea'), {id: 'pasted'}))")
            tab.locator("#pasted").press("Control+v")
            copied.append(shlex.split(tab.locator("#pasted").input_value()))
            tab.locator("#pasted").evaluate("each => each.remove()")
    assert [words[1] for words in copied] == ["run", "reproduce", "workaround", "bisect"]
    for words in copied:
        process = compat(*words[1:], *["--no-shrink"] * (words[1] == "reproduce"), cwd=tmp_path)
        assert process.returncode == 0, (words, process.stdout, process.stderr)
