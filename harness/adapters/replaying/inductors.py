"""A launch that Inductor makes with a launcher of its own, of a kernel that it wrote or copied."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from triton_compat.harness.adapters.replaying import ir
from triton_compat.harness.adapters.replaying.launch import Effects, LiveLaunch, Move, aside
from triton_compat.harness.protocol import events


class Inductors(LiveLaunch):
    """`tuner` is Inductor's object for the kernel. It has chosen a configuration by the time that `name` is called."""

    def __init__(
        self, tuner: Any, args: tuple[Any, ...], kwargs: dict[str, Any], name: Callable[[], events.KernelId]
    ) -> None:
        self.origin, self._tuner, self._args, self._kwargs, self._name = tuner, tuner, args, kwargs, name
        # The call leaves out some constants, so only its tensors can be matched with their parameters.
        pointers = iter([str(key) for key, kind in tuner.triton_meta["signature"].items() if str(kind)[0] == "*"])
        self.arguments = {
            (next(pointers, None) if hasattr(value, "data_ptr") else None) or f"argument {position}": value
            for position, value in enumerate(args)
        }

    def kernel(self) -> events.KernelId:
        return self._name()

    def text(self) -> str:
        return str(getattr(self._tuner.fn, "src", ""))

    def constants(self) -> events.Config:
        """What Inductor writes gives one result with any configuration, and its name tells only what it fuses."""
        return {"text": self.text()} if self._tuner.fn.__name__.startswith("triton_") else super().constants()

    def effects(self) -> Effects:
        folder = Path(os.environ["TRITON_CACHE_DIR"], str(getattr(self._tuner.launchers[0], "cache_hash", None)))
        for file in folder.glob("*.ttir"):
            return ir.effects(file.read_text(encoding="utf-8"), self.arguments)
        return Effects(obstacle="Inductor left no Triton IR to say what it does")

    def again(self, move: Move) -> None:
        keywords = {name: value for name, value in self._kwargs.items() if name != "benchmark_run"}
        with aside():
            self._tuner.launchers[0](*map(move, self._args), **keywords)
