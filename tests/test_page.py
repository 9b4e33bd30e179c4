"""The page, in a real browser."""

import shlex
import shutil

import pytest
from browsing import (  # noqa: F401
    address,
    browser_fixture,
    cases,
    cell,
    contrast,
    luminance,
    opened,
    plotted,
    show_fixture,
    tab_fixture,
)
from playwright.sync_api import expect
from result_tables import environment, saved, table

from support import ROOT, SAMPLES, compat, observe
from triton_compat.core.model import STANDING, Failure, Kernel, Output, Source, Timing
from triton_compat.reports.attachments import attach
from triton_compat.reports.folder import load
from triton_compat.reports.merge import merge
from triton_compat.reports.render import page
from triton_compat.reports.render.labels import MARKS

ROWS = {
    "t/test_a.py::test_plain": "compiled compiled compiled",
    "t/test_a.py::test_sized[n129]": "compiled crash compiled",
    "t/test_a.py::test_sized[n33]": "compiled compiled compile-error",
    "t/test_b.py::TestClass::test_broken": "error error error",
}
RELEASES = "2.1.0 3.9.0 3.10.0"
HOSTILE = """</script><img src=x onerror="document.title='run'"><!-- {{ 7 * 7 }} $(id) 'é' &amp;"""


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT)
        from benchmarks.page import made_up
    folder = tmp_path_factory.mktemp("large")
    (folder / "index.html").write_text(page.render(made_up(folder, 50_000), folder), encoding="utf-8")
    return folder


def test_the_first_screen_has_versions_pin_regressions_and_causes(show, tmp_path):
    before = saved(tmp_path / "before", table(RELEASES, dict.fromkeys("ab", "compiled compiled compiled")))
    now = table(RELEASES, {"a": "compiled crash compile-error", "b": "compiled compiled compile-error"})
    tab = show(now, baseline=before)
    assert tab.locator(".tile .version").all_text_contents() == ["2.1.0", "3.9.0", "3.10.0"]
    assert tab.locator(".tile .word").all_text_contents() == ["compiles", "fails", "fails"]
    assert tab.locator("#pin .requirement").text_content() == "triton==2.1.0"
    expect(tab.locator("#pin .caution")).to_have_text("compiled only")
    assert tab.locator("#causes .lead").all_text_contents() == ["2 cells", "1 cell"]
    expect(tab.locator("#baseline")).to_contain_text("3 regressed")
    for part in ("#versions", "#baseline", "#causes"):
        expect(tab.locator(part)).to_be_in_viewport(ratio=1)
    tab.locator("#baseline a.case").first.click()
    expect(tab.locator("#panel")).to_contain_text("regressed; it was compiled on")


def test_cases_are_grouped_by_file_and_function(show):
    tab = show(table(RELEASES, ROWS))
    assert tab.locator("#table tbody th").all_text_contents() == [
        *("t/test_a.py", "test_plain", "test_sized", "[n33]", "[n129]"),
        *("t/test_b.py", "TestClass::test_broken"),
    ]


def test_filters_combine_and_survive_a_reload(show):
    tab = show(table(RELEASES, ROWS))
    tab.get_by_label("Verdict", exact=True).select_option("fails")
    assert cases(tab) == ["[n33]", "[n129]", "TestClass::test_broken"]
    tab.get_by_label("Only rows that fail or differ").check()
    assert cases(tab) == ["[n33]", "[n129]", "TestClass::test_broken"]
    tab.get_by_role("searchbox").fill("SIZED crash")
    assert cases(tab) == ["test_sized[n129]"]
    opened(tab, "test_sized[n129]", 1)
    assert address(tab).items() >= {"q": "SIZED crash", "verdict": "fails", "rows": "differ"}.items()
    tab.reload()
    expect(tab.locator("#panel .verdict")).to_contain_text("crash on 3.9.0")
    assert cases(tab) == ["test_sized[n129]"]
    tab.get_by_role("button", name="Show all").click()
    assert len(cases(tab)) == len(ROWS)


def test_a_cause_leads_to_its_cells_and_back(show):
    tab = show(table(RELEASES, ROWS))
    tab.locator("#causes .finding", has_text="of a crash").get_by_role("link").click()
    expect(tab.locator("#table tr.case th")).to_have_text(["test_sized[n129]"])
    tab.go_back()
    expect(tab.locator("#table tr.case")).to_have_count(len(ROWS))


def test_an_address_that_names_what_is_not_here_shows_its_filter(show):
    tab = show(table(RELEASES, ROWS), "#environment=gone&case=gone&column=gone")
    expect(tab.get_by_text("No case matches.")).to_be_visible()
    expect(tab.get_by_label("Environment", exact=True)).to_have_value("gone")


def test_the_keyboard_is_enough(show):
    tab = show(table(RELEASES, ROWS))
    for key in ("/", "s", "i", "z", "Enter", "n", "Enter"):
        tab.keyboard.press(key)
    expect(tab.locator("#panel .verdict")).to_contain_text("compile-error on 3.10.0")
    for key in ("ArrowDown", "ArrowLeft"):
        tab.keyboard.press(key)
    expect(tab.locator("#panel .verdict")).to_contain_text("crash on 3.9.0")
    assert address(tab)["case"] == "t/test_a.py::test_sized[n129]"
    tab.keyboard.press("Tab")
    expect(tab.locator("#panel")).to_be_focused()
    tab.keyboard.press("Escape")
    expect(tab.locator("#panel")).to_be_hidden()
    expect(tab.locator("#table")).to_be_focused()
    assert "case" not in address(tab)


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_every_verdict_has_a_symbol_of_its_own_that_can_be_read(show, tmp_path, theme):
    releases = [f"3.{minor}.0" for minor in range(len(MARKS))]
    results = table(releases, {"case": " ".join([*STANDING, "-"])}, mode="gpu")
    (tmp_path / "index.html").write_text(page.render(results, tmp_path), encoding="utf-8")
    tab = show(tmp_path, f"#theme={theme}")
    looks = tab.locator("#table td").evaluate_all(
        "cells => cells.map(each => [each.textContent, getComputedStyle(each).color,"
        " getComputedStyle(each).backgroundColor])"
    )
    assert len({symbol for symbol, _, _ in looks}) == len(MARKS)
    assert looks[0][2] != looks[1][2], "compiled looks like passed"
    for _, *colours in looks:
        assert contrast(*colours) >= 4.5


def test_the_theme_follows_the_system_until_it_is_chosen(show):
    tab = show(table(RELEASES, ROWS))
    brightness = []
    for change in (
        lambda: tab.emulate_media(color_scheme="dark"),
        lambda: tab.locator("#theme").click(),
        lambda: tab.reload(),
    ):
        change()
        brightness.append(luminance(tab.evaluate("getComputedStyle(document.body).backgroundColor")) > 0.5)
    tab.emulate_media(color_scheme="light")
    assert brightness == [False, True, True]


def test_what_was_not_observed_is_said(show):
    columns = [environment("3.1.0", declared=False), environment("3.6.0"), environment("3.9.0", error="no such wheel")]
    rows = {"f.py::a": "compiled - -", "f.py::b": "compiled compiled -"}
    results = table(columns, rows, shard="1/2", complete=False, unreached=["ops.py::_unused"])
    results.results[0].kernels = [Kernel("k", {}, "compiled", 0)]
    results.results[0].reused = True
    tab = show(results, merged=True)
    assert tab.locator(".tile .word").all_text_contents() == ["unfinished", "unknown", "not built"]
    for gap in ("stopped with", "no such wheel", "Missing shard: 2/2"):
        expect(tab.locator("#incomplete")).to_contain_text(gap)
    expect(tab.locator("#warnings")).to_contain_text("ops.py::_unused")
    expect(cell(tab, "a", 1)).to_contain_text("not observed")
    expect(opened(tab, "a", 0)).to_contain_text("Taken from the interrupted run")
    expect(tab.locator("#panel")).to_contain_text("unofficial")
    expect(opened(tab, "b", 2)).to_contain_text("no such wheel")


def test_a_case_that_only_the_baseline_has_keeps_its_row(show, tmp_path):
    before = saved(tmp_path / "before", table("3.6.0", {"f.py::kept": "compiled", "f.py::gone": "compiled"}))
    tab = show(table("3.6.0", {"f.py::kept": "compiled"}), "#change=missing", baseline=before)
    assert cases(tab) == ["gone"]
    expect(opened(tab, "gone", 0)).to_contain_text("missing; it was compiled")


def test_disputed_and_interpreted_cells_are_marked(show):
    runs = [
        table("3.6.0", {"f.py::a": "passed"}, mode="gpu", run="one"),
        table("3.6.0", {"f.py::a": "wrong"}, mode="gpu", run="two"),
        table("3.6.0 3.9.0", {"f.py::a": "passed passed"}, mode="interpret", run="three"),
    ]
    tab = show(merge(runs), "#verdict=disputed")
    assert tab.locator(".tile .word").all_text_contents() == ["fails", "interprets"]
    expect(opened(tab, "a", 0)).to_contain_text("passed in run one; wrong in run two")
    expect(opened(tab, "a", 1)).to_contain_text("says nothing of this release's compiler")


def test_users_text_stays_text(show, tmp_path):
    column = environment(HOSTILE, options=["--triton", HOSTILE], variables={"X": HOSTILE})
    case = f"f.py::test[{HOSTILE}]"
    results = table(
        [column], {case: "wrong"}, mode="gpu", gpu=HOSTILE, notes=[HOSTILE], root="my tests", options=["--seed=7"]
    )
    (result,) = results.results
    result.failure = Failure(HOSTILE, HOSTILE, HOSTILE, source=Source(HOSTILE, 1, HOSTILE))
    result.kernels = [Kernel(HOSTILE, {HOSTILE: HOSTILE}, "wrong", 1024)]
    result.outputs = [Output(HOSTILE, None, 0.1, within=False)]
    result.log = attach(tmp_path, "logs", HOSTILE.encode() + b"\xff", ".txt")
    tab = show(results)
    panel = opened(tab, f"test[{HOSTILE}]", 0)
    assert panel.locator(".message").text_content() == tab.locator("#causes code").text_content() == HOSTILE
    assert panel.locator(".log").text_content().startswith(HOSTILE)
    command = shlex.split(panel.locator("[data-command=run]").text_content())
    assert command[:5] == ["triton-compat", "run", f"my tests/{case}", "--triton", HOSTILE]
    assert command[5:] == ["--fresh", "--out", "compat-report/again", "--mode", "gpu", "--seed=7"]
    tab.reload()
    expect(tab.locator("#panel h3")).to_have_text(case)
    assert (tab.locator("img").count(), tab.title()) == (0, "Triton compatibility")


def test_the_four_plots_show_the_figures(show):
    names = ["f.py::t[d64-n32]", "f.py::t[d64-n128]", "f.py::t[d32-n512]"]
    results = table("3.1.0 3.6.0 3.9.0", dict.fromkeys(names, "passed - passed"), mode="gpu", gpu="H100")
    for result in results.results:
        length, factor = int(result.case.rpartition("n")[2][:-1]), 1 if "3.1.0" in result.environment else 2
        result.outputs = [Output("out", factor * length * 1e-4, 0.064, sequence_length=length, reference_error=0.02)]
        result.kernels = [Kernel("k", {}, "passed", factor * 51200, registers=168, spills=12)]
        result.timings = [Timing("forward", factor * 1e-3, 1e-6)]
    tab = show(results)
    panel = opened(tab, "[d64-n32]", 2)
    assert plotted(panel, "Error across") == [["", "out"], ["3.1.0", "0.05×"], ["3.6.0", "–"], ["3.9.0", "0.1×"]]  # noqa: RUF001
    assert plotted(panel, "sequence length")[1:] == [["32", "6.4e-3", "0.02"], ["128", "0.0256", "0.02"]]
    assert plotted(panel, "Shared memory across")[-1] == ["3.9.0", "100 KiB, k"]
    assert plotted(panel, "Kernel time")[-1] == ["3.9.0", "2 ms, slower: 2× the time of 3.1.0"]  # noqa: RUF001
    expect(panel.locator("figure", has_text="Shared memory across")).to_contain_text("sm_90 limit")
    expect(panel.locator("tr", has_text="102,400 B").locator("td")).to_contain_text(["168", "12"])


def test_a_failing_configuration_is_not_folded_away(show):
    results = table("3.6.0", {"f.py::a": "compiled"})
    kernels = results.results[0].kernels = [Kernel("k", {"BLOCK": n}, "compiled", n, tuned=True) for n in range(292)]
    kernels[-1].verdict, kernels[-1].skipped = "out-of-resources", True
    kernels[-1].failure = Failure("out-of-shared-memory", "load", "needs too much")
    panel = opened(show(results, "#verdict=skips-configurations"), "a", 0)
    expect(panel.get_by_text("needs too much")).to_be_visible()
    assert panel.get_by_text("BLOCK=").count() == 292


def test_a_page_with_no_room_keeps_what_fails_and_says_so(show, monkeypatch):
    monkeypatch.setattr(page, "SMALLEST_ROOM", 0)
    results = table("3.6.0", {"f.py::a": "wrong"}, mode="gpu")
    (result,) = results.results
    result.kernels = [Kernel(f"k{n}", {}, "wrong" if n == 3 else "passed", n) for n in range(9)]
    result.outputs = [Output(f"out{n}", 0.1, 0.2, within=n != 5) for n in range(9)]
    panel = opened(show(results), "a", 0)
    assert panel.locator("code strong").all_text_contents() == ["out5", "k3", "k8"]
    expect(panel).to_contain_text("results.json has them all")


def test_a_huge_log_keeps_both_ends(show, tmp_path):
    results = table("3.6.0", {"f.py::a": "crash"})
    results.results[0].log = attach(tmp_path, "logs", b"\x1b[1mfirst" + b"." * 5_000_000 + b"last", ".txt")
    text = opened(show(results), "a", 0).locator(".log").text_content()
    assert text.startswith("first") and text.endswith("last") and "left out" in text and len(text) < 20_000


def test_results_with_no_cell_make_a_page(show):
    tab = show(table([environment("3.6.0", error="no such wheel")], {}))
    expect(tab.locator("#incomplete")).to_contain_text("Nothing was observed")
    expect(tab.locator("#shown")).to_have_text("0 cases")


def test_50000_cells_stay_under_15_megabytes(large):
    assert (large / "index.html").stat().st_size < 15e6


def test_a_long_table_opens_on_what_differs_and_reaches_its_end(show, large):
    tab = show(large)
    expect(tab.get_by_label("Only rows that fail or differ")).to_be_checked()
    assert tab.locator("#table td").count() < 6000
    tab.get_by_role("button", name="Show all").click()
    tab.locator("#scroller").evaluate("each => { each.scrollIntoView(); each.scrollTop = each.scrollHeight }")
    tab.evaluate("scrollBy(0, -1)")  # scrolling rounds to whole pixels, and may go half of one too far
    last = tab.locator("#table tr.case").last
    expect(last.locator("th")).to_have_attribute(
        "title", "tests/ops/test_operator_19.py::test_variant_198[bf16-d64-n256]"
    )
    expect(tab.locator("#table thead")).to_be_in_viewport(ratio=1)
    last.locator("td").last.click()
    tab.reload()
    expect(tab.locator("#panel figure")).to_have_count(4)
    expect(tab.locator("#table td[aria-selected]")).to_be_in_viewport()


def test_a_real_failure_opens_with_a_command_that_runs_it_again(show, tmp_path):
    shutil.copy(SAMPLES / "triggers" / "test_triggers.py", tmp_path)
    (tmp_path / "conftest.py").write_text(
        "def pytest_addoption(parser):\n    parser.addoption('--size', required=True)\n"
    )
    for_pytest = ["--", "-k", "test_block_pointer", "--size=two words"]
    run = observe(tmp_path, tmp_path / "test_triggers.py", ["3.6.0", "3.9.0"], args=for_pytest)
    panel = opened(show(run.folder), "test_block_pointer", 1)
    expect(panel.locator(".message")).to_contain_text("Block pointers have been removed")
    expect(panel.locator("dl")).to_contain_text("tl.make_block_ptr")
    commands = dict(
        panel.locator("[data-command]").evaluate_all("all => all.map(e => [e.dataset.command, e.textContent])")
    )
    assert "--good 3.6.0 --bad 3.9.0" in commands["bisect"]
    assert shlex.split(commands["reproduce"])[2:4] == [f"{run.folder}/", "test_triggers.py::test_block_pointer"]
    compat(*shlex.split(commands["run"])[1:], cwd=tmp_path)
    (again,) = load(tmp_path / "compat-report" / "again").results
    assert not again.reused
    assert shlex.split(commands["bisect"])[-len(for_pytest) :] == for_pytest
    assert (again.cell, again.verdict) == (run.cell("test_block_pointer", "3.9.0").cell, "compile-error")
