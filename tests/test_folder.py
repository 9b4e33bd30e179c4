"""Reading and writing a results folder, and the JUnit and Markdown files in it."""

import json
import os
import resource
import subprocess
import sys
from xml.etree import ElementTree

import msgspec
import pytest
from markdown_it import MarkdownIt
from result_tables import command, environment, saved, table

from support import COMMAND, SAMPLES, compat
from triton_compat.core.errors import UsageError
from triton_compat.reports import folder
from triton_compat.reports.attachments import attach
from triton_compat.reports.publish import publish
from triton_compat.reports.render import markdown

AWKWARD = "<img src=x> | `a` ``b`` \\| **c** [d](e) @f #1 &amp; ]]> \x00\x1b[0m é\r# g"


def contents(path):
    return {str(each.relative_to(path)): each.read_bytes() for each in path.rglob("*") if each.is_file()}


def with_log(path, text, **fields):
    results = table("3.1.0", {"a": "crash"}, **fields)
    results.results[0].log = attach(path, "logs", text.encode(), ".txt")
    return results


@pytest.mark.parametrize(
    ("damage", "code", "message"),
    [
        (lambda data: data[: len(data) // 2], 3, "is cut short"),
        (lambda data: b"", 3, "is cut short"),
        (lambda data: b'{"format": 2, "runs": {}}', 2, "has format 2, newer than the 1"),
        (lambda data: b'{"x":' + b"[" * 200_000 + b"]" * 200_000 + b"," + data[1:], 2, "nested too deeply"),
        (lambda data: b"[1, 2]", 2, "does not hold triton-compat's results"),
        (lambda data: data.replace(b'"crash"', b'"fine"'), 2, "$.results[0].verdict"),
        (lambda data: data.replace(b'"run":"run"', b'"run":"other"'), 3, "is not listed"),
    ],
)
def test_damaged_results_get_a_clear_error(damage, code, message, tmp_path, capsys):
    path = saved(tmp_path, table("3.1.0", {"a": "crash"})) / "results.json"
    path.write_bytes(damage(path.read_bytes()))
    assert command("pin", tmp_path) == code
    assert message in capsys.readouterr().err


def test_huge_results_are_refused_unread(tmp_path, capsys):
    with open(tmp_path / "results.json", "wb") as file:
        file.truncate(3 << 30)
    assert command("pin", tmp_path) == 2
    assert "has 3.0 GiB, and triton-compat reads at most 2 GiB" in capsys.readouterr().err


def test_a_folder_has_one_writer_at_a_time(tmp_path):
    source, out = saved(tmp_path / "in", table("3.1.0", {"a": "compiled"})), tmp_path / "out"
    with folder.reserved(out):
        log = attach(out, "logs", b"of a run that has not ended", ".txt")
        refused = compat("report", source, "--out", out)
        assert (refused.returncode, (out / log).exists()) == (2, True)
        assert "another triton-compat is writing to" in refused.stderr
    assert command("report", source, "--out", out) == 0


@pytest.mark.parametrize(("verdict", "code"), [("compiled", 0), ("crash", 1)])
def test_a_reader_that_has_gone_changes_no_exit_code(verdict, code, tmp_path):
    saved(tmp_path, table("3.1.0", {"a": verdict}))
    reader, writer = os.pipe()
    os.close(reader)
    words = [*COMMAND, "report", tmp_path, "--out", tmp_path, "--require", ">=3"]
    with open(writer, "wb") as pipe:
        assert subprocess.run(words, stdout=pipe, stderr=pipe, check=False).returncode == code


def test_a_name_that_the_terminal_cannot_show_is_escaped(tmp_path):
    saved(tmp_path / "é", table("3.1.0", {"test_café.py::a": "crash"}))
    process = compat("report", tmp_path / "é", "--out", tmp_path / "é", env={"PYTHONIOENCODING": "ascii"})
    assert (process.returncode, process.stderr) == (0, "")
    assert r"test_caf\xe9.py" in process.stdout


def within(old, new):
    """Whether `new` has all of `old`, though it may have gained fields."""
    if isinstance(old, dict):
        return all(key in new and within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(within, old, new))
    return old == new


def test_a_folder_of_format_1_opens_whole(tmp_path, capsys):
    """The sample is a real run's, with the paths in its log shortened. It must never be written anew."""
    sample = SAMPLES / "format-1"
    assert command("report", sample, "--out", tmp_path) == 0
    before, after = contents(sample), contents(tmp_path)
    old, new = (json.loads(files.pop("results.json")) for files in (before, after))
    assert old.pop("format") == 1
    assert within(old, new)
    assert {name.partition("/")[0] for name in before} == {"logs", "outputs", "launches"}
    assert before.items() <= after.items()
    capsys.readouterr()
    assert command("pin", sample) == 0
    assert capsys.readouterr().out == "triton==3.6.0\n"


def test_the_folder_above_the_shards_suggests_them(tmp_path):
    saved(tmp_path / "shard-1", table("3.1.0", {}))
    with pytest.raises(UsageError, match=r"has no results\.json; did you mean .*shard-1"):
        folder.load(tmp_path)


def test_results_saved_by_an_editor_or_a_later_version_are_read_and_replaced(tmp_path):
    results = table("3.1.0", {"a": "crash"})
    data = msgspec.to_builtins(results) | {"added later": 1}
    data["results"][0]["added later"] = {}
    (tmp_path / "results.json").write_text(json.dumps(data, indent=2, sort_keys=True), "utf-8-sig", newline="\r\n")
    assert folder.load(tmp_path) == results
    folder.check_writable(tmp_path)


@pytest.mark.parametrize("name", ["../private", "logs/../../private", "{root}/private", "logs/link", "outputs/private"])
def test_a_file_outside_the_folder_is_never_taken_for_an_attachment(name, tmp_path):
    (tmp_path / "private").write_text("not for the report")
    results = with_log(tmp_path / "in", "log")
    results.results[0].log = name.format(root=tmp_path)
    source = saved(tmp_path / "in", results)
    (source / "logs/link").symlink_to(tmp_path / "private")
    (source / "outputs").symlink_to(tmp_path)
    assert command("report", source, "--out", tmp_path / "out") == 0
    assert not any(b"not for the report" in data for data in contents(tmp_path / "out").values())
    assert "not in the folder: 1" in folder.load(tmp_path / "out").runs[0].notes[0]


@pytest.mark.parametrize("name", ["index.html", "results.json", "junit.xml", "summary.md", "logs", "last-complete"])
def test_somebody_elses_file_is_not_replaced(name, tmp_path):
    (tmp_path / name).write_text('{"mine": true}')
    with pytest.raises(UsageError, match=f"holds {name}, which triton-compat did not write"):
        publish(table("3.1.0", {"a": "compiled"}), tmp_path)
    assert contents(tmp_path) == {name: b'{"mine": true}'}


def test_only_our_own_stale_attachments_are_removed(tmp_path):
    publish(with_log(tmp_path, "first"), tmp_path)
    theirs = {"notes.txt": b"a", "logs/train.log": b"b", f"logs/{'0' * 24}.txt": b"c"}
    for name, data in theirs.items():
        (tmp_path / name).write_bytes(data)
    second = publish(with_log(tmp_path, "second"), tmp_path).results
    assert set(contents(tmp_path)) == {*theirs, folder.RESULTS, *folder.DOCUMENTS, second.results[0].log}


def test_a_write_that_fails_halfway_leaves_the_last_report(tmp_path):
    out = tmp_path / "out"
    publish(with_log(out, "first"), out)
    before = contents(out)
    large = table("3.1.0", {"a": "compiled"})
    large.environments[0].options = ["x" * 100] * 20_000  # the other files fit, and results.json, the last, does not
    process = subprocess.run(
        [sys.executable, "-m", "triton_compat.cli", "report", saved(tmp_path / "in", large), "--out", out],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000)),
        capture_output=True,
        text=True,
    )
    assert (process.returncode, "File too large" in process.stderr) == (3, True)
    assert contents(out) == before


def test_the_last_complete_report_is_kept_until_the_next(tmp_path):
    publish(with_log(tmp_path, "first"), tmp_path)
    before = contents(tmp_path)
    for _ in range(2):
        failed = publish(table([environment("3.1.0", error="offline")], {}), tmp_path)
        assert str(tmp_path / "last-complete") in failed.reasons[-1]
        assert contents(tmp_path / "last-complete") == before
    publish(with_log(tmp_path, "third"), tmp_path)
    assert not (tmp_path / "last-complete").exists()


@pytest.fixture
def awkward(tmp_path):
    rows = {f"t.py::a[{AWKWARD}]": "crash", "t.py::b": "error", "t.py::c": "partial", "t.py::d": "compiled"}
    results = table([environment("3.1.0", AWKWARD)], rows, unreached=[AWKWARD])
    results.results[0].failure.message = AWKWARD
    then = saved(tmp_path / "then", table("3.1.0", dict.fromkeys(rows, "compiled")))
    publish(results, tmp_path / "out", baseline=then, require=">=3")
    return tmp_path / "out"


def test_junit_is_valid_and_shows_nothing_unknown_as_passing(awkward):
    cells, gates = ElementTree.parse(awkward / "junit.xml").getroot()
    assert [test[0].tag for test in cells] == ["failure", "error", "skipped", "system-out"]
    assert [cells.get(count) for count in ("tests", "failures", "errors", "skipped")] == ["4", "1", "1", "1"]
    assert "]]> \\x00\\x1b[0m é" in cells[0][0].text
    assert {test.get("name"): test[0].tag for test in gates} == {"--baseline": "failure", "--require >=3": "failure"}


def test_users_text_stays_text_in_markdown(awkward):
    blocks = MarkdownIt("commonmark").enable("table").parse((awkward / "summary.md").read_text("utf-8"))
    tokens = [token for block in blocks for token in block.children or [block]]
    theirs = [token for token in tokens if any(part in token.content for part in ("<img", "**c", "(e)", "@f", "# g"))]
    assert {token.type for token in theirs} == {"code_inline"}
    assert AWKWARD.translate(dict.fromkeys(range(32), " ")) in [token.content for token in theirs]


def test_markdown_starts_with_the_answer_and_ends_with_the_notes(tmp_path):
    results = table("3.0.0 3.1.0", {"t.py::a": "crash compiled"})
    publish(results, tmp_path, baseline=tmp_path, require=">=3.1")
    answer, *_, notes = (tmp_path / "summary.md").read_text("utf-8").split("\n### ")
    assert "| **fails** | 1 crash |" in answer and "| compiles | 1 compiled |" in answer
    assert "**Pin:** `triton==3.1.0` (`compiled only`)" in answer
    assert notes.startswith("Notes\n\n- `Nothing was compared, since --baseline has no results yet.")


def test_markdown_is_bounded_and_appended_to_the_step_summary(tmp_path, monkeypatch):
    results = table("3.0.0 3.1.0", {f"t.py::a[{number}{'x' * 500}]": "crash compiled" for number in range(500)})
    for number, result in enumerate(results.results[::2]):
        result.failure.message = f"{number} {'y' * 5000}"
    step_summary = tmp_path / "step.md"
    step_summary.write_text("an earlier step")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(step_summary))
    publish(results, tmp_path / "out")
    text = markdown.render(results)
    assert len(text) < 30_000
    assert "480 more" in text
    assert step_summary.read_text("utf-8") == f"an earlier step\n{text}"
