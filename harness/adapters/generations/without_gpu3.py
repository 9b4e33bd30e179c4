"""This module stands alone, because `triton-compat reproduce` copies what follows into its file."""

import importlib
from typing import Any


def replace_driver(triton: Any, backend: str, capability: int, utils: Any, launcher: Any = None) -> None:
    """Have Triton 3 ask `utils` in place of a GPU's driver. With no class of `launcher`, a launch does nothing."""
    backends = importlib.import_module(f"{triton.__name__}.backends").backends
    registered = backends[backend].driver
    if "n_max_threads" not in triton.compiler.CompiledKernel._init_handles.__code__.co_names:
        load = utils.load_binary
        utils.load_binary = lambda *args: load(*args)[:4]

    def initialise(driver: Any) -> None:
        driver.utils, driver.launcher_cls = utils, launcher or (lambda *args: lambda *args: None)
        driver.get_device_capability = lambda index=None: divmod(capability, 10)
        driver.get_current_device = driver.get_current_stream = driver.set_current_device = lambda index=None: 0

    for other in backends.values():
        other.driver.is_active = staticmethod(lambda: False)
    # torch makes drivers of its own, so the class is changed. Up to 3.3 there are two copies of it.
    imported = importlib.import_module(f"{triton.__name__}.backends.{backend}.driver")
    for driver_class in {registered, getattr(imported, registered.__name__)}:
        driver_class.__init__, driver_class.is_active = initialise, staticmethod(lambda: True)
    triton.runtime.driver.set_active(registered())
