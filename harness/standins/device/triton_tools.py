"""Plays what benchmarks use of Triton beside its compiler: its bindings of cuBLAS and hipBLAS, and Proton."""

from __future__ import annotations

import itertools
import json
from pathlib import Path
from typing import Any, NoReturn

import torch

from triton_compat.harness import blame
from triton_compat.harness.adapters import imports
from triton_compat.harness.standins import state
from triton_compat.harness.standins.blame import PLACEHOLDER
from triton_compat.harness.standins.marks import tensors_in, uncomputed

_sessions = itertools.count()


class _Profile:
    """This stands for a profile of Proton's, and can only be printed."""

    def __getattr__(self, name: str) -> Any:
        _read()


def install(triton: str) -> None:
    imports.patch(
        {
            f"{triton}._C.libtriton": _patch_blas,
            f"{triton}._C.libproton": _patch_proton,
            f"{triton}.profiler.viewer": _patch_viewer,
        }
    )


def _patch_blas(library: Any) -> None:
    """Replace each binding with a class that has the same methods, whose results are uncomputed."""
    for maker, binding, name in (("nvidia", "cublas", "CublasLt"), ("amd", "hipblas", "HipblasLt")):
        if module := getattr(getattr(library, maker, None), binding, None):
            methods = {method: _multiply for method in vars(getattr(module, name)) if not method.startswith("_")}
            setattr(module, name, type(name, (), {"__init__": lambda self, workspace: None, **methods}))


def _multiply(handle: object, left: torch.Tensor, right: torch.Tensor, *others: Any) -> None:
    for tensor in tensors_in(others):
        uncomputed.add(tensor)


def _patch_proton(library: Any) -> None:
    library.proton.start = _start
    for name in dir(library.proton):
        if name in ("activate", "deactivate", "finalize"):
            setattr(library.proton, name, lambda *args: None)
        elif "_data" in name:
            setattr(library.proton, name, _read)


def _start(name: str, *options: str) -> int:
    """Start a session, whose file holds the placeholder, so that to read it is a guess."""
    if "instrumentation" in options:
        state.tell("partial", "Proton's instrumentation of kernels needs a GPU")
    if name != "-":
        Path(f"{name}.{'chrome_trace' if 'trace' in options else 'hatchet'}").write_text(json.dumps([PLACEHOLDER]))
    return next(_sessions)


def _patch_viewer(viewer: Any) -> None:
    """Make the viewer print the placeholder. In older releases, `parse` itself does the printing."""
    if hasattr(viewer, "print_tree"):
        viewer.parse, viewer.print_tree = lambda metrics, *args, **kwargs: (_Profile(), metrics), _print
    else:
        viewer.parse = _print


def _print(*args: Any, **kwargs: Any) -> None:
    print(PLACEHOLDER)


def _read(*args: Any) -> NoReturn:
    raise blame.Gap("a profile has no kernels in it without a GPU")
