"""Says whether torch, ptxas or Triton is at fault, by giving the bad release one part of the good one at a time."""

from __future__ import annotations

import shlex
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from msgspec.structs import replace as changed

from triton_compat.core.errors import CompatError
from triton_compat.core.model import Environment
from triton_compat.matrix.environments import Built

Outcome = Literal["passes", "fails", "fails otherwise"]  # of a run of the reproducer

_PTXAS = """import pathlib, sys, importlib.util
(home,) = importlib.util.find_spec(sys.argv[1]).submodule_search_locations
for path in sorted(pathlib.Path(home).glob("**/bin/ptxas*")): print(path)"""
_PTXAS_VARIABLES = ("TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH")
_WRAPPER = '#!/bin/sh\n[ "$1" = --version ] && exec {own} --version\nexec {other} "$@"\n'


@dataclass(frozen=True)
class Swaps:
    """The reproducer fails on `bad` and passes on `good`."""

    bad: Built
    good: Built
    run: Callable[[Built], Outcome]
    provide: Callable[[Environment], Built]
    is_compiled: bool  # the interpreter has no use for ptxas

    def conclusion(self) -> str:
        """Return sentences that name the part at fault, and the tries that show it."""
        own, other = self.bad.record, self.good.record
        same = f"Triton {own.triton} with torch {other.torch}"
        if own.variables != other.variables:
            return "The two have other environment variables, so the part at fault is not known."
        # The file gives torch nothing to compute, but torch's build brings a CUDA runtime of its own.
        with_torch = "fails" if own.torch == other.torch else self._with_other_torch()
        if with_torch == "passes":
            return f"It passes on {same}, so the fault is torch's."
        if with_torch == "fails otherwise":
            return f"It could not be tried on {same}, so the part at fault is not known."
        said = "The torch is the same." if own.torch == other.torch else f"It still fails on {same}."
        if not self.is_compiled:
            return f"{said} The interpreter uses no ptxas, so the fault is Triton's."
        outcomes = {self._with_ptxas(each) for each in _assemblers(self.good)}
        ptxas = f"the ptxas of {other.triton}"
        if "passes" in outcomes:
            return f"{said} It passes on {own.triton} too with {ptxas}, so the fault is likely ptxas's."
        if outcomes == {"fails"}:
            return f"{said} It still fails with {ptxas}, so the fault is Triton's."
        return f"{said} It could not be tried with {ptxas}, so the fault is Triton's or ptxas's."

    def _with_other_torch(self) -> Outcome:
        own, other = self.bad.record, self.good.record
        pairs = zip(own.options[::2], own.options[1::2], strict=True)
        options = [word for pair in pairs if pair[0] != "--torch" for word in pair]
        asked = other.options[other.options.index("--torch") + 1]
        torch = asked if asked == "system" else str(other.torch).partition("+")[0]
        try:
            mixed = self.provide(changed(own, options=[*options, "--torch", torch]))
        except CompatError:
            return "fails otherwise"
        is_as_asked = (mixed.record.triton, mixed.record.torch) == (own.triton, other.torch)
        return self.run(mixed) if is_as_asked else "fails otherwise"

    def _with_ptxas(self, ptxas: str) -> Outcome:
        """Run the file on the bad release with this ptxas.

        A release refuses a version of ptxas that it does not know, so the second try has a wrapper that gives the
        version of the release's own.
        """
        outcome = self._with_file(ptxas)
        if outcome != "fails otherwise" or not (own := _assemblers(self.bad)):
            return outcome
        with tempfile.TemporaryDirectory(prefix="triton-compat-") as folder:
            wrapper = Path(folder, "ptxas")
            wrapper.write_text(_WRAPPER.format(own=shlex.quote(own[0]), other=shlex.quote(ptxas)))
            wrapper.chmod(0o700)
            return self._with_file(str(wrapper))

    def _with_file(self, path: str) -> Outcome:
        return self.run(replace(self.bad, variables=self.bad.variables | dict.fromkeys(_PTXAS_VARIABLES, path)))


def _assemblers(built: Built) -> list[str]:
    """Return the path of each ptxas that the build brings. Of two, its choice for a card varies with the release."""
    found = subprocess.run([built.python, "-c", _PTXAS, built.triton_module], capture_output=True, text=True)
    return found.stdout.splitlines()
