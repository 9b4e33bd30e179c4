"""Wraps methods of the types that are written in C, such as `str.join`, which no subclass can watch as an argument."""

from __future__ import annotations

import ctypes
import gc
import types

from triton_compat.harness.adapters.patching import Function, around
from triton_compat.harness.standins.uncomputed import instructions


def wrap_method(owner: type, name: str, wrapper: Function) -> None:
    """Wrap the method for the whole process. Python refuses `setattr` here, so this writes to the type's own dict.

    On a Python that we do not know, no value is followed at all, and so nothing is wrapped.
    """
    if not instructions.KNOWS_THE_STACK:
        return
    (methods,) = gc.get_referents(vars(owner))
    wrapped = around(methods[name], wrapper)
    methods[name] = classmethod(wrapped) if type(methods[name]) is types.ClassMethodDescriptorType else wrapped
    ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyType_Modified", ctypes.pythonapi))(owner)
