"""This module stands alone, because `triton-compat reproduce` copies what follows into its file."""

import importlib
from typing import Any

launch = None  # Triton 2 imports this file in place of the launcher that it would build, and asks for this name


def replace_old_driver(triton: Any, capability: int, utils: Any, make_stub: Any = None) -> None:
    """Have Triton 2 ask `utils` in place of the CUDA driver. With no `make_stub`, a launch does nothing."""
    compiler, jit = importlib.import_module(triton.compile.__module__), importlib.import_module(triton.jit.__module__)
    load, initialise = utils.load_binary, compiler.CompiledKernel.__init__
    utils.load_binary = lambda *args: load(*args)[:4]

    def add_launcher(binary: Any, *args: Any) -> None:
        initialise(binary, *args)
        setattr(binary, "run" if "run" in vars(binary) else "c_wrapper", lambda *args: None)

    if make_stub is None:
        compiler.CompiledKernel.__init__ = add_launcher
    if hasattr(compiler, "CudaUtils"):  # 2.0
        vars(compiler).update(cuda_utils=utils)
    else:
        drivers = importlib.import_module(f"{triton.__name__}.runtime.driver")
        driver = drivers.driver._obj = object.__new__(drivers.CudaDriver)
        driver.utils, driver.backend, driver.binary_ext = utils, driver.CUDA, "cubin"
        driver.get_device_capability = lambda index=None: divmod(capability, 10)
        driver.get_current_device = driver.get_current_stream = driver.set_current_device = lambda index=None: 0
        jit.JITFunction._conclude_device_type = lambda *args: "cuda"
    for module in (compiler, jit, importlib.import_module(getattr(compiler, "CUDABackend", jit.jit).__module__)):
        vars(module).update(get_cuda_stream=lambda index=None: 0, make_stub=make_stub or (lambda *args, **_: __file__))
