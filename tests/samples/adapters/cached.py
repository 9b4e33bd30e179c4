"""Compiles one kernel whose tile size is a global constant, taken from the first argument. Prints what happened."""

import sys
from contextlib import suppress

import torch
import watch

installed = watch.install("compile")

import triton  # noqa: E402
import triton.language as tl  # noqa: E402

TILE = tl.constexpr(int(sys.argv[1]))


@triton.jit
def clear(X):
    tl.store(X + tl.arange(0, TILE), 0.0)


with watch.case(sys.argv[2]) as seen, suppress(Exception):
    clear[(1,)](torch.zeros(64, device="cuda"))

stages = [fields["stage"] for kind, fields in seen if kind == "Stage"]
kernel = [fields for kind, fields in seen if kind == "Kernel"][-1]
watch.answer(
    stages=[stage for stage in stages if stage not in ("test", "compile")],
    failed=kernel["raised"] and kernel["raised"]["stage"],
    ptxas=installed.ptxas,
)
