"""The view by kernel, and the story of an open cell. `record_results.py` made these results on an H100."""

import re
import shlex
import shutil
import tarfile

import pytest
from browsing import browser_fixture, cases, cell, opened, plotted, show_fixture, tab_fixture  # noqa: F401
from msgspec.structs import replace
from playwright.sync_api import expect
from record_results import ARCHIVE
from result_tables import table

from support import SAMPLES, compat, observe, python_with, write
from triton_compat.core.model import Failure, Kernel, Launches, LaunchSummary, LaunchTime, Timing
from triton_compat.reports.attachments import attach
from triton_compat.reports.folder import load
from triton_compat.reports.render import page

LIGHTNING = "test_eager[bf16-d128-n256]"


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(root := tmp_path_factory.mktemp("gpu"), filter="data")
    for folder in root.iterdir():
        (folder / "index.html").write_text(page.render(load(folder), folder), encoding="utf-8")
    return root


def kernel(tab, name):
    return tab.locator("#kernel-table tbody", has=tab.locator("tr.kernel").get_by_text(name, exact=True))


def words(line):
    expect(line).to_have_count(1)
    return [label.partition(";")[0] for label in line.locator("td").evaluate_all("all => all.map(it => it.title)")]


def states(tab, name):
    return words(kernel(tab, name).locator("tr.kernel"))


def with_launches(results, *outcomes):
    """Give each cell the launches that its words name, such as `k:agrees`."""
    for result, word in zip(results.results, outcomes, strict=True):
        for name, outcome in (each.split(":") for each in word.split()):
            result.kernels = [*result.kernels, Kernel(name, {}, "passed" if result.mode == "gpu" else "compiled", 0)]
            result.launch_list = [*result.launch_list, LaunchSummary(name, "ops.py", "float16[8]", outcome, "f.py:1")]
    return results


def test_a_row_names_the_wrong_configuration_with_its_call_site_and_leads_to_its_case(show, real):
    tab = show(real / "attention")
    assert states(tab, "lightning_inter_forward") == ["wrong", "agrees", "agrees"]
    assert states(tab, "lightning_intra_forward") == ["agrees"] * 3
    assert states(tab, "fused_chunk_forward")[0] == "crash"
    row = kernel(tab, "lightning_inter_forward")
    row.get_by_role("button").click()
    assert words(row.locator("tr.launch", has_text="SPLIT=1,")) == ["wrong", "agrees", "agrees"]
    assert words(row.locator("tr.launch", has_text="SPLIT=2,")) == ["agrees"] * 3
    expect(row.locator("tr.launch").first).to_contain_text(re.compile(r"called at kernels/lightning.py:\d+"))
    row.locator("tr.reaching a").first.click()
    expect(tab.locator("#panel .verdict")).to_contain_text("wrong on 3.2.0")


def test_a_miscompiled_case_tells_one_story(show, real):
    panel = opened(show(real / "attention"), LIGHTNING, 0)
    expect(panel).to_contain_text("6 of 6 launches that ran were judged")
    expect(panel.locator("dl")).to_contain_text("in lightning_inter_forward, lightning_inter_backward")
    assert "Kernel" not in panel.locator("dt").all_text_contents()
    assert "bit-identical" not in panel.text_content()
    wrong = panel.locator("section", has_text="Shared memory").locator("tr", has=panel.page.locator(".v-wrong"))
    assert sorted(re.search(r"_(\w+) ", each)[1] for each in wrong.all_text_contents()) == [
        *["inter_backward"] * 2,
        "inter_forward",
    ]
    assert not any("SPLIT=2" in each for each in wrong.all_text_contents())


def test_a_case_that_is_wrong_only_under_torch_compile_is_not_sent_to_bisect(show, real):
    tab = show(real / "attention")
    panel = opened(tab, "test_torch_compile[fp32-d128-n256]", 1)
    expect(panel.locator("dl")).to_contain_text("suspect torch")
    assert "bisect" not in panel.text_content()
    assert words(tab.locator("#unexplained")) == ["", "1 failed", "1 failed"]


def test_two_targets_with_wrong_flaky_and_drifted_cells(show, real):
    tab = show(real / "samples")
    assert states(tab, "moments") == ["agrees", "compiles", "wrong", "compiles"]
    assert states(tab, "value_gradient")[::2] == ["wrong", "agrees"]
    assert states(tab, "add_rows")[::2] == ["wrong", "wrong"]
    assert states(tab, "scale")[::2] == ["may be wrong", "may be wrong"]
    assert states(tab, "product")[::2] == ["agrees", "may drift"]
    launches = opened(tab, "test_wrong_configuration", 0).locator("tr", has_text="called at")
    assert [each.rpartition("BLOCK=")[2][:2] for each in launches.filter(has_text="Wwrong").all_text_contents()] == [
        "48"
    ]
    expect(launches.locator(".v-passed")).to_have_count(0)


def test_every_count_leads_to_a_list_of_its_size(show, real):
    tab = show(real / "samples")
    cells = tab.locator(".tile a.count, #baseline .tally a, #remarks a")
    assert cells.count() > 10
    for link in cells.all():
        count = int(link.text_content().split()[0])
        link.click()
        expect(tab.locator("#table tr.case td:not(.dimmed)")).to_have_count(count)
    for word in ("wrong", "not judged"):
        link = tab.locator("#launch-counts a", has_text=word)
        link.click()
        expect(tab.locator("#kernel-table tr.launch").first).to_be_in_viewport()
        titles = tab.locator("#kernel-table tr.launch td").evaluate_all("all => all.map(it => it.title)")
        sizes = [re.search(r"(\d+)(?: of \d+)? alike", title) for title in titles if title.startswith(word)]
        assert sum(int(each[1]) if each else 1 for each in sizes) == int(link.text_content().split()[0])


def test_the_bars_weigh_each_kernel_by_its_share_and_add_up(show, real):
    tab, (whole,) = show(real / "samples"), load(real / "samples").speeds
    assert tab.locator(".bars .case").all_text_contents()[:2] == ["often", "follow"]
    points = [float(each.partition("%")[0]) for each in tab.locator(".bars .number").all_text_contents()]
    assert sum(points) == pytest.approx(100 * whole.rise / whole.before, abs=0.4)
    saved, added = (each.bounding_box() for each in tab.locator(".bars .change").all()[:2])
    assert saved["width"] / added["width"] == pytest.approx(-points[0] / points[1], rel=0.1)
    assert saved["x"] + saved["width"] == pytest.approx(added["x"], abs=1)


def timed(*launches):
    """Give the newer of two releases a case for each kernel, file and time. On the older, every launch takes 1 ms."""
    results = table("3.1.0 3.6.0", {f"f.py::t{n}": "passed passed" for n in range(len(launches))}, mode="gpu")
    for result, (name, file, factor) in zip(results.results[1::2], launches, strict=True):
        time = LaunchTime(name, {}, 1, factor * 1e-3, results.environments[0].id, 1e-3, 1e-6, file=file)
        result.times = [replace(time, changes=[f"the change of {file}"])]
    return results


def test_kernels_of_one_name_in_two_files_are_two_bars_though_their_changes_cancel(show):
    tab = show(timed(("k", "one.py", 1.6), ("k", "two.py", 0.6), ("k", "two.py", 0.8), ("j", "one.py", 1)))
    bars = tab.locator(".bars > div:not(.track)")
    expect(bars.locator(".case")).to_have_text(["k", "k", "j"])
    found = {
        each.locator(".file").text_content(): (
            re.search(r"%3A(t\d)", each.locator("a").get_attribute("href"))[1],
            each.locator("small").last.text_content().partition("as long. ")[2],
            number.text_content(),
        )
        for each, number in zip(bars.all()[:2], tab.locator(".bars .number").all(), strict=False)
    }
    assert found == {
        "one.py": ("t0", "It has the change of one.py.", "+15.0% of the total"),
        "two.py": ("t1", "It has the change of two.py.", "-15.0% of the total"),
    }
    expect(bars.last.locator(".file, a")).to_have_count(0)


def test_the_last_bar_has_only_the_namesakes_that_have_no_bar_of_their_own(show):
    tab = show(timed(*(("k", f"{n}.py", 1 + n / 10) for n in range(1, 11))))
    expect(tab.locator(".bars .file")).to_have_text([f"{n}.py" for n in range(10, 4, -1)])
    expect(tab.locator(".bars .case").last).to_have_text("4 other kernels")
    expect(tab.locator(".bars .number").last).to_have_text("+10.0% of the total")


def test_a_check_has_the_view_too_and_names_the_slower_kernel(show, real):
    tab = show(real / "command")
    assert states(tab, "paged_decode") == ["agrees", "agrees"]
    expect(kernel(tab, "paged_decode").locator(".slower")).to_have_text(re.compile(r"^\+1\d\d%"))
    expect(tab.locator(".bars")).to_contain_text("loads of 16 bits in place of 128")
    expect(tab.locator(".tile").last).to_contain_text("1 of 1 launch judged")


def test_a_kernel_that_was_not_judged_gets_no_tick(show):
    results = table("3.6.0", {"f.py::a": "passed"}, mode="gpu")
    tab = show(with_launches(results, "k0:agrees " + " ".join(f"k{n}:unjudged" for n in range(1, 10))))
    assert [states(tab, name) for name in ("k0", "k1")] == [["agrees"], ["ran"]]
    expect(tab.locator(".tile")).to_contain_text("9 of 10 launches not judged")
    panel = opened(tab, "a", 0)
    expect(panel).to_contain_text("1 of 10 launches that ran was judged")
    assert panel.locator("table .v-passed").count() == 1


@pytest.mark.parametrize(
    ("verdicts", "launches", "expected"),
    [
        ("compiled crash", ["k:compiled j:compiled", "k:compiled"], {"k": "compiles", "j": "not reached"}),
        ("partial partial", ["k:compiled", "k:compiled"], {"k": "partial"}),
        ("compiled untested", ["k:compiled", "k:compiled"], {"k": "partial"}),
        ("compiled xfail:k", ["k:compiled", ""], {"k": "may fail"}),
        ("compiled compiled", ["k:compiled j:compiled", "j:compiled"], {"k": "not launched"}),
    ],
)
def test_a_kernel_holds_only_where_all_its_launches_were_seen(show, verdicts, launches, expected):
    tab = show(with_launches(table("3.1.0 3.6.0", {"f.py::a": verdicts}), *launches))
    assert {name: states(tab, name)[1] for name in expected} == expected


def test_launches_are_listed_from_the_worst_to_the_best(show):
    launches = "k:drifted k:agrees k:wrong k:compiled k:failed k:unjudged"
    results = with_launches(table("3.6.0", {"f.py::a": "wrong"}, mode="gpu"), launches)
    for each in results.results[0].launch_list:
        each.arguments = each.outcome
    tab = show(results, "#kernel=ops.py::k")
    in_order = [re.compile(each) for each in ("wrong", "failed", "unjudged", "drifted", "compiled", "agrees")]
    expect(tab.locator("tr.launch th")).to_have_text(in_order)
    expect(opened(tab, "a", 0).locator(".prose", has_text="called at")).to_have_text(in_order)


def test_a_kernel_with_a_launch_that_came_after_the_crash_is_partial(show):
    results = with_launches(table("3.1.0 3.6.0", {"f.py::a": "compiled crash"}), "k:compiled", "k:compiled")
    results.results[0].launch_list.append(replace(results.results[0].launch_list[0], arguments="float32[8]"))
    assert states(show(results), "k") == ["compiles", "partial"]


def test_kernels_of_one_name_in_two_files_are_two_rows(show):
    results = with_launches(table("3.6.0", {"f.py::a": "compiled", "f.py::b": "compiled"}), "k:compiled", "k:compiled")
    results.results[1].launch_list[0].file = "</script>other.py"
    expect(show(results).locator("tr.kernel th")).to_have_text(["k</script>other.py", "kops.py"])


def test_results_without_a_list_of_launches_get_no_tick_either(show):
    results = table("3.1.0 3.6.0", {"f.py::a": "passed passed"}, mode="gpu")
    for result in results.results:
        result.kernels, result.launches = [Kernel("k", {}, "passed", 0)], Launches(10, None, compared=1)
    tab = show(results)
    assert states(tab, "k") == ["compiles"] * 2
    expect(tab.locator(".tile").first).to_contain_text("9 of 10 launches not judged")


def test_a_slower_backward_pass_names_its_kernel(show):
    results = table("3.1.0 3.6.0", {"f.py::a": "passed passed"}, mode="gpu", gpu="H100")
    for result, factor in zip(results.results, (1, 2), strict=True):
        result.timings = [Timing("backward", factor * 1e-3, 1e-6)]
        result.times = [LaunchTime("same", {}, 1, 5e-3), LaunchTime("grad_q", {}, 1, factor * 1e-3)]
    tab = show(results)
    expect(tab.locator("#measured")).to_contain_text("mostly in grad_q")
    expect(opened(tab, "a", 1)).to_contain_text("The kernel that loses the most is grad_q")
    results.results[1].times[1].seconds = 1e-3
    expect(opened(show(results), "a", 1)).to_contain_text("None of its kernels is slower")
    results.results[1].times.append(LaunchTime("a_new_copy", {}, 1, 1e-3))
    expect(opened(show(results), "a", 1)).to_contain_text("The kernel that loses the most is a_new_copy")


@pytest.mark.parametrize("is_recorded", [True, False])
def test_advice_to_reproduce_comes_with_its_command_or_with_why_there_is_none(show, tmp_path, is_recorded):
    results = table("3.2.0", {"f.py::a": "crash"})
    launch = attach(tmp_path, "launches", b"{}", ".json") if is_recorded else None
    results.results[0].failure = Failure("layout-assert", "llir", "it aborts", launch=launch)
    panel = opened(show(results), "a", 0)
    assert panel.locator("[data-command=reproduce]").count() == is_recorded
    assert ("no launch was recorded" in panel.locator("dl").text_content()) != is_recorded


def test_shared_memory_does_not_fall_where_a_crash_came_before_the_larger_kernel(show):
    results = table("3.1.0 3.2.0 3.6.0", {"f.py::a": "compiled crash compiled"})
    for result in results.results:
        result.kernels = [Kernel("small", {}, "compiled", 1024), Kernel("large", {}, "compiled", 65536)]
    results.results[1].kernels.pop()
    panel = opened(show(results), "a", 0)
    assert [line[1] for line in plotted(panel, "Shared memory")[1:]] == ["64 KiB, large", "–", "64 KiB, large"]  # noqa: RUF001
    expect(panel.locator("figure")).to_contain_text("sm_90 limit, 227 KiB")


def test_n_starts_at_the_first_failure_and_back_stays_at_the_open_cell(show):
    rows = {f"f.py::t{n:03}": "compiled crash" if n % 2 else "compiled compiled" for n in range(200)}
    tab = show(table("3.1.0 3.6.0", rows), "#verdict=fails")
    for filtering in (lambda: None, lambda: tab.get_by_role("searchbox").fill("t0")):
        filtering()
        tab.locator("#table").press("n")
        expect(cell(tab, "t001", 1)).to_have_attribute("aria-selected", "true")
    opened(tab, "t099", 1)
    tab.go_back()
    expect(tab.locator("#panel")).to_be_hidden()
    expect(cell(tab, "t099", 1)).to_be_in_viewport()


def test_a_search_finds_a_cause_by_its_title(show, real):
    tab = show(real / "attention")
    for word, found in (("layout", "test_eager[fp32-d128-n256]"), ("ptxas", "test_torch_compile[fp32-d128-n256]")):
        tab.get_by_role("searchbox").fill(word)
        assert cases(tab) == [found]


def test_a_search_keeps_the_kernels_that_it_names_or_else_those_of_the_matching_cases(show):
    results = table("3.6.0", {"f.py::first": "compiled", "f.py::second": "crash"})
    tab = show(with_launches(results, "Scan:compiled norm:compiled", "norm:compiled rope:compiled"))
    names = tab.locator("tr.kernel strong")
    for sought, found in (
        ("sCAN", ["Scan"]),
        ("ops.py rope", ["rope"]),
        ("first", ["Scan", "norm"]),
        ("of a crash", ["norm", "rope"]),
        ("first crash", []),
    ):
        tab.get_by_role("searchbox").fill(sought)
        expect(tab.locator("#kernel-count")).to_have_text(f"{len(found)} of 3 kernels, for the search “{sought}”")
        assert sorted(names.all_text_contents()) == found
    expect(tab.locator("#no-kernel")).to_be_hidden()
    expect(tab.locator("#unexplained")).to_contain_text("1 failed")
    tab.get_by_role("searchbox").fill("rope")
    tab.reload()
    expect(names).to_have_text(["rope"])
    tab.get_by_role("button", name="Show all").click()
    expect(names).to_have_count(3)


def test_the_search_box_stays_in_place_as_the_kernels_above_it_go(show):
    results = table("3.6.0", {f"f.py::t{n}": "compiled" for n in range(60)})
    tab = show(with_launches(results, *(f"k{n % 15:02}:compiled all:compiled" for n in range(60))))
    tab.add_style_tag(content="* { overflow-anchor: none }")  # as in Safari
    box = tab.get_by_role("searchbox")
    box.evaluate("it => scrollBy(0, it.getBoundingClientRect().top - 200)")
    box.fill("all")
    expect(tab.locator("tr.kernel")).to_have_count(1)
    assert box.bounding_box()["y"] == pytest.approx(200, abs=2)


def test_a_long_log_opens_at_its_error(show, tmp_path):
    results, filler = table("3.6.0", {"f.py::a": "crash"}), b"a line of the dump\n" * 50_000
    results.results[0].failure = Failure("unknown", "llir", "RuntimeError: the layouts differ")
    results.results[0].log = attach(tmp_path, "logs", filler + b"error: the layouts differ\n" + filler, ".txt")
    log = opened(show(results), "a", 0).locator(".log")
    log.evaluate("each => each.scrollIntoView({block: 'center'})")
    expect(log.locator("mark")).to_have_text("the layouts differ")
    expect(log.locator("mark")).to_be_in_viewport()


def test_on_a_phone_224_names_differ_and_labels_can_be_read(show, tab, real):
    ids = (f"{dtype}-head{size}-causal{causal}-length{n}-dropout0.0" for dtype in ("float16", "bfloat16")
           for size in (32, 64, 128, 256) for causal in (True, False) for n in range(1000, 1014))  # fmt: skip
    tab.set_viewport_size({"width": 390, "height": 700})
    try:
        show(table("3.1.0 3.6.0", {f"f.py::test_attention[{each}]": "compiled crash" for each in ids}))
        assert len(set(cases(tab))) == 224
        assert tab.locator("tr.case th").evaluate_all("all => all.every(it => it.scrollWidth <= it.clientWidth)")
        show(real / "samples")
        assert states(tab, "moments") and tab.locator("html").evaluate("it => it.scrollWidth <= it.clientWidth")
        assert tab.locator("#highlights svg text").first.bounding_box()["height"] >= 11
    finally:
        tab.set_viewport_size({"width": 1440, "height": 900})


def test_10000_cells_of_real_results(show, real, tmp_path):
    results = load(real / "samples")
    results.results = [replace(each, case=f"copy{n}/{each.case}") for n in range(93) for each in results.results]
    assert len(results.results) > 10_000
    (tmp_path / "index.html").write_text(page.render(replace(results, comparison=None), tmp_path), encoding="utf-8")
    assert (tmp_path / "index.html").stat().st_size < 5e6
    row = kernel(show(tmp_path), "moments")
    expect(row).to_contain_text("186 of 558 launches")
    row.get_by_role("button").click()
    row.get_by_role("button", name="more cases").click()
    expect(row.locator("tr.reaching")).to_have_count(558)


NAMESAKE = """
import torch, triton, triton.language as tl

@triton.jit
def kernel(X, N: tl.constexpr):
    tl.store(X + tl.arange(0, N), {value})

def run(n=16):
    kernel[(1,)](x := torch.zeros(64, device="cuda"), n)
    return x
"""


def test_kernels_that_share_a_name_are_told_apart_in_the_rows_and_by_the_baseline(show, tmp_path):
    def run(first, out, *words):
        files = {"one.py": NAMESAKE.format(value=first), "two.py": NAMESAKE.format(value="tl.no_such_thing()")}
        write(tmp_path, files | {"train.py": "import one, two\none.run()\ntwo.run()"})
        return compat("run", "train.py", "--triton=3.6.0", "--mode=compile", "--out", out, *words, cwd=tmp_path)

    run("1.0", "before")
    rows = show(tmp_path / "before").locator("tr.kernel")
    expect(rows.locator("th")).to_have_text(["kerneltwo.py", "kernelone.py"])
    assert [words(each) for each in rows.all()] == [["compile-error"], ["partial"]]
    assert run("1.0", "same", "--baseline=before").returncode == 0
    assert run("tl.no_such_thing()", "after", "--baseline=before").returncode == 1


def test_a_kernel_that_is_wrong_only_in_a_later_call_gets_no_tick(show, tmp_path):
    source = """
    import torch, triton, triton.language as tl

    @triton.jit
    def copy(X, Y):
        x = tl.load(X + tl.arange(0, 16))
        tl.store(Y + tl.arange(0, 16), tl.minimum(x, 6.0) if triton.__version__ == "3.2.0" else x)

    def test_copy():
        for x in (torch.rand(16, device="cuda"), 100 + torch.rand(16, device="cuda")):
            copy[(1,)](x, y := torch.empty_like(x))
            torch.testing.assert_close(y, x)
    """
    seen = observe(tmp_path, source, ["3.2.0", "3.6.0"], "interpret")
    tab = show(seen.folder)
    assert states(tab, "copy") == ["may be wrong", "agrees"]
    advice = opened(tab, "test_copy", 0).locator("dl").text_content() + seen.process.stdout
    assert "runs no compiler" in advice and "suspect the compiler" not in advice and "workaround" not in advice


def offered(show, folder, name, column, command):
    words = opened(show(folder), name, column).locator(f"[data-command={command}]").text_content()
    return shlex.split(words)[1:]


def test_the_command_of_a_cell_that_rests_on_another_release_gives_its_verdict_again(show, tmp_path):
    shutil.copy(SAMPLES / "launches" / "test_planted.py", tmp_path)
    chosen = {"test_first_of_a_chain": "wrong", "test_small_change": "drifted"}
    words = ["--triton=3.2.0", "--triton=3.6.0", "--anchor=3.6.0", "--mode=interpret", "--out=first"]
    compat("run", *(f"test_planted.py::{name}" for name in chosen), *words, cwd=tmp_path)
    for name, verdict in chosen.items():
        compat(*offered(show, tmp_path / "first", name, 0, "run"), cwd=tmp_path)
        first, again = (load(tmp_path / each).results for each in ("first", "compat-report/again"))
        assert [each.verdict for each in again if "3.2.0" in each.environment] == [verdict]
        assert {(each.cell, each.verdict) for each in again} < {(each.cell, each.verdict) for each in first}


def test_the_command_of_a_kernels_cell_checks_the_program_again(show, tmp_path):
    shutil.copy(SAMPLES / "check" / "planted.py", tmp_path)
    program, env = [python_with("3.6.0"), "planted.py", "--api-key=hunter2-hunter2"], {"API_KEY": "hunter2-hunter2"}
    compat("check", "--triton=3.2.0", "--mode=interpret", "--out=first", "--", *program, cwd=tmp_path, env=env)
    first = load(tmp_path / "first").results
    wrong = next(each for each in first if each.verdict == "wrong")
    words = offered(show, tmp_path / "first", wrong.failure.kernel, 0, "check")
    assert "hunter2" not in " ".join(words)
    compat(*words, cwd=tmp_path, env=env)
    again = load(tmp_path / "compat-report" / "again").results
    assert {each.cell: each.verdict for each in again} == {each.cell: each.verdict for each in first}
