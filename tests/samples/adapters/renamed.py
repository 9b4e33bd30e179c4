"""Imports a copy of the installed Triton under another name, without the function that the first argument names."""

import importlib.util
import re
import shutil
import sys
from pathlib import Path

import torch
import watch

original = Path(importlib.util.find_spec("triton").origin).parent
fork = Path("triton_fork")
shutil.copytree(original, fork, copy_function=lambda source, copy: Path(copy).symlink_to(source))
for file in fork.rglob("*.py"):
    text = re.sub(r"(?<![\w./])triton(?=[.\s])(?!\s*=)", "triton_fork", file.read_text())
    file.unlink()
    file.write_text(text.replace(sys.argv[1], "renamed_in_this_fork"))
sys.path.insert(0, ".")

installed = watch.install("compile", triton_module="triton_fork")

import triton_fork.language as tl  # noqa: E402
from triton_fork import jit  # noqa: E402


@jit
def clear(X):
    tl.store(X + tl.arange(0, 16), 0.0)


with watch.case("case") as seen:
    if not installed.unfit:
        clear[(1,)](torch.zeros(16, device="cuda"))

watch.answer(unfit=installed.unfit, events=[event for event in seen if event[0] in ("Kernel", "Limit")])
