"""Tells a failure that our stand-ins caused from one that a GPU would have shown too."""

from __future__ import annotations

import re
import traceback
import types

import torch

from triton_compat.harness import blame
from triton_compat.harness.adapters.frames import is_installed, module
from triton_compat.harness.protocol import events
from triton_compat.harness.standins import state

_WITH_A_GPU = ("torch.cuda.", "torch.accelerator.", "torch.backends.", "torch.utils.cpp_extension.")
# These would raise the same with a GPU. The last two quote a child, which has judged its own exception.
_TOLD_OF_A_GPU = (
    "torch.testing.", "torch._dynamo.", "torch._inductor.", "torch.multiprocessing.", "torch.distributed.launcher.",
)  # fmt: skip
# The same call of torch's C++ raises for a mistake of the test and for what its CPU build lacks. Only words differ.
_CPU_LACKS = re.compile(
    r"(?i)\b(cpu|cuda|viable backend|accelerator)\b|DefaultCPUAllocator|not implemented for|for HOP"
)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_OF_TEXT = (ValueError, LookupError, AttributeError, ImportError, OSError)  # it was parsed, or taken for a name
PLACEHOLDER = "<not computed>"  # stands for an uncomputed value in text


def explain(error: BaseException) -> events.Limit | None:
    """Return the limit that accounts for an error, or None if a GPU would have shown it too."""
    for link in blame.causes(error):
        frames = list(traceback.walk_tb(link.__traceback__))
        first_line = _COLOUR.sub("", str(link)).strip().partition("\n")[0]
        message = f"{type(link).__name__}: {first_line}"[:200]
        if frames and _needs_a_gpu(link, frames[-1][0]):
            return events.Limit("untested", f"this needs a real GPU, or another torch: {message}")
        if "caused_by_uncomputed_values" in vars(link) or (frames and _met_a_proxy(link, frames[-1][0])):
            return events.Limit("partial", f"values that were never computed led to {message}")
    return None


def _needs_a_gpu(error: BaseException, innermost: types.FrameType) -> bool:
    """Tell by where it arose whether the error is for want of a GPU. One that the program raises never is."""
    at = blame.place(error)
    if at is None or (at.function == "refuse" and at.module.endswith(".mixing.")):  # it answers as CUDA does
        return False
    only_calls_another = at.function == "_run" or at.function.startswith("forward")
    if at.module.startswith(f"{__package__}.") and not only_calls_another:
        return True
    if at.module.startswith(_WITH_A_GPU) and not at.module.startswith("torch.cuda.amp."):
        return True
    if isinstance(error, AttributeError) and getattr(error, "obj", None) is torch._C:  # as a CPU build's lacks much
        return True
    if at.module.startswith("torch.") and isinstance(error, (ImportError, AttributeError)):
        return "triton" in str(error)  # one torch serves every Triton here, and it may not go with this release
    if at.module.startswith(("torch.", f"{__package__}.")):
        lacks = isinstance(error, NotImplementedError) or bool(_CPU_LACKS.search(str(error)))
        return lacks and not (at.raises and at.module.startswith(_TOLD_OF_A_GPU))
    # Native code that the program calls, such as a CUDA extension, sees that its tensors are on the CPU.
    is_native = not at.raises and at.module == f"{innermost.f_globals.get('__name__')}."
    others = not at.module.startswith(("triton", "_pytest."))
    return is_native and others and isinstance(error, RuntimeError) and not isinstance(error, RecursionError)


def _met_a_proxy(error: BaseException, innermost: types.FrameType) -> bool:
    """Tell whether the error came of a proxy or its text, which native code and parsers do not take for a number."""
    if isinstance(error, _OF_TEXT) and re.search(f"'[^']*{PLACEHOLDER}", str(error)):
        return True
    if "Uncomputed" in f"{error} {error.args}":
        return True
    if isinstance(error, TypeError) and "supporting the buffer API" in str(error) and state.case.writes:
        return True  # `hashlib` does not say what it was given
    values = list(innermost.f_locals.values())
    if isinstance(error, AssertionError):
        has_a_proxy = any(type(each).__name__ == "Uncomputed" for each in values)
        by_identity = has_a_proxy and re.search(r"\bis (not )?(True|False)\b", str(error))
        return bool(by_identity) or (state.case.path is None and _holds_lost_text(innermost))
    # A package may refuse a proxy with an error of its own, as PyYAML does.
    in_a_package = is_installed(innermost.f_code.co_filename) and not module(innermost).startswith("triton.")
    refuses = in_a_package and not isinstance(error, (AttributeError, ImportError, NameError))
    return (refuses or isinstance(error, TypeError)) and any("Uncomputed" in type(each).__name__ for each in values)


def _holds_lost_text(frame: types.FrameType) -> bool:
    """Tell whether a check may have been of text that is no longer followed, such as a captured log.

    pytest keeps each operand of an `assert` in a variable, and its message in one named `@py_format`.
    """
    operands = (value for name, value in frame.f_locals.items() if not name.startswith("@py_format"))
    return any(type(value) is str and PLACEHOLDER in value for value in operands)
