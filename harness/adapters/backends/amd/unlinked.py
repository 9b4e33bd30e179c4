"""This module stands alone, because `triton-compat reproduce` copies what follows into its file."""

import importlib
from typing import Any


def stop_before_linking(triton: Any) -> None:
    """Leave out the last step, which needs ROCm's ld.lld up to 3.4. The unlinked object shows all that is checked."""
    compiler = importlib.import_module(f"{triton.__name__}.backends").backends["amd"].compiler
    amd = importlib.import_module(f"{triton.__name__}._C.libtriton").amd

    def make_hsaco(source: str, metadata: Any, options: Any) -> Any:
        if not (assembled := amd.assemble_amdgcn(source, options.arch, "")):  # it only prints its errors
            raise RuntimeError("AMD assembler rejected generated AMDGCN")
        return assembled

    if hasattr(compiler, "path_to_rocm_lld"):
        compiler.make_hsaco = staticmethod(make_hsaco)
        compiler.hash = lambda backend: f"object-{backend.target}"
