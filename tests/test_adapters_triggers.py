"""A slice of samples/triggers/expected.csv: one release of each generation, and the newest."""

import csv

import pytest

from support import SAMPLES, observe

TRIGGERS = SAMPLES / "triggers"
SLICE = {
    ("2.0.0", "sm_86"): ["block_pointer", "three_stages"],
    ("2.1.0", "sm_90"): ["early_return", "upcast", "block_pointer"],
    ("2.3.1", "sm_90"): ["rescaled", "plain_dot"],
    ("3.1.0", "sm_90"): ["rescaled", "early_return"],
    ("3.9.0", "sm_86"): ["block_pointer", "three_stages"],
}


@pytest.mark.parametrize(("release", "arch"), SLICE)
def test_triggers_agree_with_expected(tmp_path, release, arch):
    words = SLICE[release, arch]
    with open(TRIGGERS / "expected.csv", newline="") as file:
        rows = [row for row in csv.DictReader(file) if (row["release"], row["arch"]) == (release, arch)]
    rows = [row for row in rows if any(word in row["test"] for word in words)]
    assert len(rows) == len(words)

    seen = observe(
        tmp_path, TRIGGERS / "test_triggers.py", [release], arch=[arch], args=["--", "-k", " or ".join(words)]
    )

    for row in rows:
        cell = seen.cell(row["test"])
        assert cell.verdict == row["verdict"], row
        if row["shared_bytes"]:
            assert [kernel.shared_bytes for kernel in cell.kernels] == [int(row["shared_bytes"])], row
        if row["message"]:
            assert row["message"].split(": ", 1)[-1] in cell.failure.message, row
