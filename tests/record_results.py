"""Records results on this machine's Hopper GPU, for the tests of the page.

python tests/record_results.py      rewrites samples/gpu-results.tar.xz
"""

import re
import shutil
import tarfile
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import SAMPLES, compat

ARCHIVE = SAMPLES / "gpu-results.tar.xz"
RELEASES = ["--triton=3.2.0", "--triton=3.6.0"]
FILES = ["numbers/test_kernels.py", "launches/test_race.py", "launches/test_unchecked.py", "speed/test_planted.py"]
LONG_PATH = re.compile(rb"(?<![\w./-])(/[\w.+-]+)+/")  # the folders of this machine


def attention(folder):
    """Of the built-in suite: a miscompile in one configuration, a crash, and a fault of torch.compile."""
    chosen = "(lightning and bf16-d128-n256) or (fused_chunk and fp32-d128-n256)"
    words = [*RELEASES, "--triton=3.7.1", "--torch=system", "--matrix=full", "--out=attention"]
    compat("run", *words, "--", "-k", chosen, cwd=folder)


def samples(folder):
    """Two targets and a baseline, with cells that are wrong, drifted, flaky and slower."""
    for name in FILES:
        shutil.copy(SAMPLES / name, folder)
    words = ["run", *(Path(name).name for name in FILES), *RELEASES, "--torch=system", "--arch=T4"]
    compat(*words, "--out=before", "--", "-k", "moves or test_right and not values", cwd=folder)
    compat(*words, "--out=samples", "--baseline=before", cwd=folder, env={"MOVED_ON": "3.6.0"})


def command(folder):
    """A `check` of a program whose kernel is slower on the newer release."""
    shutil.copy(SAMPLES / "speed" / "slower_strides.py", folder)
    compat("check", *RELEASES, "--anchor=3.2.0", "--out=command", "--", "python", "slower_strides.py", cwd=folder)


def without_tensors(entry):
    return None if entry.name.endswith((".npz", ".html", ".xml", ".md")) else entry


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(ARCHIVE, "w:xz") as archive:
        folders = {record: Path(tempfile.mkdtemp(dir=scratch)) for record in (attention, samples, command)}
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda record: record(folders[record]), (attention, samples)))
        command(folders[command])  # alone, so that its times are clear
        for record, folder in folders.items():
            for file in (*folder.glob("*/logs/*"), *folder.glob("*/results.json")):
                file.write_bytes(LONG_PATH.sub(b"", file.read_bytes()))
            archive.add(folder / record.__name__, record.__name__, filter=without_tensors)
