"""Triton's digest of its own files takes half a second. One worker of an environment makes it for the whole run."""

from __future__ import annotations

import fcntl
import functools
import os
from contextlib import suppress

from triton_compat.harness.adapters.generations import Generation


def share(generation: Generation, path: str) -> None:
    if (module := generation.key_module) is None:
        return
    compute = module.triton_key

    @functools.cache
    def triton_key() -> str:
        with open(path, "a+") as file:
            fcntl.lockf(file, fcntl.LOCK_EX)
            file.seek(0)
            if not (line := file.read()).endswith("\n"):  # or its writer was killed
                file.truncate(0)
                file.write(line := f"{compute()}\n")
            return line[:-1]

    module.triton_key = triton_key
    if not os.path.exists(path):  # the first worker makes it while the others import torch
        with suppress(Exception):  # each compile will raise the same
            triton_key()
