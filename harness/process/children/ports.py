"""Gives each case its own ports for `torch.distributed`.

Programs name a fixed one, such as 29500, and run on several releases at once. So whichever process of a case first
names a port chooses a free one to stand for it, and leaves that choice where the others look. Only this
machine can reach it.
"""

from __future__ import annotations

import functools
import os
import socket
from contextlib import suppress
from typing import Any

from triton_compat.harness.process import children

_LOOPBACK = "127.0.0.1"


def install() -> None:
    import torch.distributed

    if not torch.distributed.is_available():
        return
    create = torch.distributed.TCPStore.__init__

    @functools.wraps(create)
    def create_for_the_case(store: Any, host_name: str, port: int, *args: Any, **kwargs: Any) -> None:
        if kwargs.get("master_listen_fd") is None:
            host_name, port = _LOOPBACK, _own(port)
            if kwargs.get("is_master", args[1:2] == (True,)) and "use_libuv" in create.__doc__:
                with suppress(OSError):  # torch then shares the server that has the port, or refuses
                    kwargs["master_listen_fd"] = socket.create_server((_LOOPBACK, port)).detach()
                    kwargs["use_libuv"] = False  # in some releases that server takes no socket
        create(store, host_name, port, *args, **kwargs)

    torch.distributed.TCPStore.__init__ = create_for_the_case


def _own(port: int) -> int:
    """Return the free port that stands for `port`. A free port stands for itself, since a program may name it later."""
    folder = children.case_folder() / "ports"
    folder.mkdir(parents=True, exist_ok=True)
    with socket.create_server((_LOOPBACK, 0)) as probe:
        free = str(probe.getsockname()[1])
    for name in (free, str(port or free)):
        with suppress(FileExistsError):
            os.symlink(free, folder / name)
    return int(os.readlink(folder / str(port or free)))
