"""Records what the samples do on this machine's GPU, for `test_gpu_record.py` to hold compile mode against.

python tests/record_gpu.py [FOLDER ...]      rewrites the rows of those folders, or all, in samples/gpu-record.csv
"""

import csv
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import SAMPLES, compat
from triton_compat.core.model import STANDING
from triton_compat.reports.folder import load

RECORD = SAMPLES / "gpu-record.csv"
FIELDS = ("folder", "case", "triton", "target", "verdict", "cause")
RELEASES = ("3.2.0", "3.6.0")
# These happen while a kernel runs, and `compiled` makes no claim about them.
ONLY_WHEN_RUN = {"wrong", "flaky", "timeout", "device-fault", "gpu-out-of-memory"}
CHILDREN = (
    "spawned_child", "child_of_a_shell_fails", "pool_hands_the_failure_on", "error_after_a_child", "error_in_a_child",
    "loader_with_workers",
)  # fmt: skip
# What is run in each folder of the samples.
SELECTIONS = {
    "adapters": ["test_device.py", "test_launches.py", "test_limits.py", "test_tuning.py"],
    "causes": ["test_mistakes.py", "test_on_a_gpu.py", "reported"],
    "faults": ["test_fail_on_a_gpu.py", "test_pass_on_a_gpu.py"],
    "faults/half_import": ["test_a.py", "test_b.py"],
    "gaps": ["test_gaps.py", "test_launcher.py", "test_card.py"],
    "launches": ["test_unchecked.py", "test_right.py"],
    "processes": [f"test_children.py::test_{each}" for each in CHILDREN],
    "scripts": ["--script", "train_step.py --width 64"],
    "shown": ["test_programs.py", "test_shown.py", "test_steering.py"],
    "standins": ["test_device.py", "test_values.py"],
    "storages": ["test_places.py"],
    "triggers": ["test_triggers.py", "test_miscompiles.py"],
}


def read():
    with RECORD.open(newline="") as file:
        return list(csv.DictReader(file))


def by_case_and_release(results):
    versions = {each.id: each.triton for each in results.environments}
    return {
        (cell.case.removeprefix("tests/samples/scripts/"), versions[cell.environment]): cell for cell in results.results
    }


def pairs(folder, cells):
    """Pair each of these cells with its row in the record."""
    releases = {triton for _, triton in cells}
    own = {(row["case"], row["triton"]): row for row in read() if row["folder"] == folder and row["triton"] in releases}
    assert own and own.keys() == cells.keys(), "the samples have changed: run tests/record_gpu.py on a GPU"
    return [(row, cells[key]) for key, row in own.items()]


def opposites(pairs):
    return [
        (row["case"], row["triton"], row["verdict"], row["cause"], cell.verdict)
        for row, cell in pairs
        if {cell.standing, STANDING[row["verdict"]]} == {"holds", "fails"}
        and not (cell.standing == "holds" and {row["verdict"], row["cause"]} & ONLY_WHEN_RUN)
    ]


def run(folder, out, releases, *options):
    """Each cell, by its case and its release. Its id starts from the folder."""
    selection = SELECTIONS[folder]
    alone = [] if "--script" in selection else ["--", "-c", "/dev/null", "--rootdir=.", "--confcutdir=."]
    tritons = [f"--triton={release}" for release in releases]
    process = compat("run", *selection, *tritons, *options, "--out", out, *alone, cwd=SAMPLES / folder)
    assert (out / "results.json").exists(), process.stderr
    return by_case_and_release(load(out))


def rows(folder):
    with tempfile.TemporaryDirectory() as scratch:
        cells = run(folder, Path(scratch), RELEASES, "--mode=gpu", "--torch=system", "--timeout=60", "-j4")
    return [
        (folder, *key, cell.target, cell.verdict, cell.failure.cause if cell.failure else "")
        for key, cell in sorted(cells.items())
    ]


if __name__ == "__main__":
    folders = sys.argv[1:] or list(SELECTIONS)
    found = [list(row.values()) for row in read() if row["folder"] not in folders]
    with ThreadPoolExecutor(3) as pool:
        found += [row for own in pool.map(rows, folders) for row in own]
    found.sort(key=lambda row: row[0])
    with RECORD.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([FIELDS, *found])
