"""Runs a reproducer where it should fail and where it should not, and changes one thing at a time to name the layer."""

from __future__ import annotations

import shlex
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from msgspec.structs import replace as changed

from triton_compat.core.errors import CompatError
from triton_compat.core.model import Environment, Failure
from triton_compat.harness.protocol.launches import Launch
from triton_compat.matrix.environments import Built
from triton_compat.matrix.gpus import Gpu
from triton_compat.matrix.reproducer import forms
from triton_compat.matrix.reproducer.running import ScriptRun, run_script
from triton_compat.matrix.reproducer.saved import SavedData
from triton_compat.matrix.reproducer.subject import WHEN_KEPT, Subject

_WRONG = "wrong numbers."  # how the script's own complaint begins
_PTXAS = """import pathlib, sys, importlib.util
(home,) = importlib.util.find_spec(sys.argv[1]).submodule_search_locations
print(*pathlib.Path(home).glob("**/bin/ptxas"), sep="\\n")"""
_PTXAS_VARIABLES = ("TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH")
_WRAPPER = '#!/bin/sh\n[ "$1" = --version ] && exec {own} --version\nexec {other} "$@"\n'


@dataclass
class Proof:
    text: str  # of the file
    same: bool = False  # it shows the failure, and holds on the trusted release if it has one
    sentences: list[str] = field(default_factory=list)  # each says what a run of it showed
    detail: str = ""  # what it showed instead
    mlir: str | None = None  # Triton's own reproducer


@dataclass(frozen=True)
class Prover:
    subject: Subject
    bad: Built
    gpu: Gpu | None
    timeout: float
    provide: Callable[[Environment], Built]

    def prove(self, launch: Launch, data: SavedData | None, good: Environment | None) -> Proof:
        """Find the first text that shows the failure, and run it on the good release. If none does, keep the last."""
        for text in forms.texts(launch, data, self.subject, self.subject.environment):
            if self._is_the_same(run := self._run(text, self.bad, data), data):
                break
        else:
            return self._disproved(text, run)
        what = "the wrong numbers" if data and data.finding else "the same failure"
        proof = Proof(text, True, [f"{self._where(text)}, the file shows {what}."], mlir=run.mlir)
        if good is not None:
            holds = self._run(text, self.provide(good), data).status == 0
            if holds:
                proof.sentences.append(f"It passes on Triton {good.triton}.")
                proof.sentences += self._layers(text, data, good) if data and self.gpu else []
            elif data is not None:
                proof.same = False
                proof.sentences.append(f"But it fails on Triton {good.triton} too.")
            elif any(self._passes(each, good) for each in forms.texts(launch, None, self.subject, good)):
                proof.sentences.append(
                    f"The kernel compiles on Triton {good.triton}, which has to be called otherwise."
                )
        return proof

    def _layers(self, text: str, data: SavedData, good: Environment) -> Iterator[str]:
        """Say whether torch, ptxas or Triton is at fault, by taking the good release's torch and then its ptxas.

        The file gives torch nothing to compute, but torch's build brings a CUDA runtime of its own.
        """
        own = self.subject.environment
        if good.torch != own.torch:
            pairs = zip(own.options[::2], own.options[1::2], strict=True)
            options = [word for pair in pairs if pair[0] != "--torch" for word in pair]
            try:
                mixed = self.provide(changed(own, options=[*options, "--torch", str(good.torch).partition("+")[0]]))
            except CompatError:
                yield f"The layer is not known: Triton {own.triton} could not be tried with torch {good.torch}."
                return
            if self._run(text, mixed, data).status == 0:
                yield f"It also passes on Triton {own.triton} with torch {good.torch}, so the fault is torch's."
                return
        run = self._with_other_ptxas(text, data, self.provide(good))
        if run is None:
            yield f"The fault is Triton's or ptxas's: {own.triton} does not work with the ptxas of {good.triton}."
        elif run.status == 0:
            yield f"It passes on {own.triton} too with the ptxas of {good.triton}, so the fault is likely ptxas's."
        else:
            yield f"It still fails with the torch and the ptxas of {good.triton}, so the fault is Triton's."

    def _with_other_ptxas(self, text: str, data: SavedData | None, good: Built) -> ScriptRun | None:
        """Run the file on the bad release with the good one's ptxas. Return None if it then fails in another way.

        A release refuses a version of ptxas that it does not know, so the second try has a wrapper that gives the
        version of the release's own.
        """
        own, other = _ptxas(self.bad), _ptxas(good)
        with tempfile.TemporaryDirectory(prefix="triton-compat-") as folder:
            wrapper = Path(folder, "ptxas")
            wrapper.write_text(_WRAPPER.format(own=shlex.quote(own), other=shlex.quote(other)))
            wrapper.chmod(0o700)
            for path in (other, str(wrapper)) if own and other else ():
                variables = self.bad.variables | dict.fromkeys(_PTXAS_VARIABLES, path)
                run = self._run(text, replace(self.bad, variables=variables), data)
                if run.status == 0 or self._is_the_same(run, data):
                    return run
        return None

    def _is_the_same(self, run: ScriptRun, data: SavedData | None) -> bool:
        shown = self._shown_by(run)
        if shown is None:
            return False
        return _WRONG in shown.message if data and data.finding else shown.group == self.subject.failure.group

    def _shown_by(self, run: ScriptRun) -> Failure | None:
        return run.failure(self.subject.verdict, self.subject.failure.stage, self.subject.failure.kernel)

    def _passes(self, text: str, environment: Environment) -> bool:
        return self._run(text, self.provide(environment), None).status == 0

    def _run(self, text: str, built: Built, data: SavedData | None) -> ScriptRun:
        gpu = self.gpu.index if self.gpu else None
        return run_script(text, built, gpu=gpu, timeout=self.timeout, beside=data.files if data else {})

    def _where(self, text: str) -> str:
        place = f"on {self.gpu.name}" if self.gpu and "It needs no GPU." not in text else "and no GPU"
        return f"With only torch {self.bad.record.torch} and Triton {self.bad.record.triton}, {place}"

    def _disproved(self, text: str, run: ScriptRun) -> Proof:
        if shown := self._shown_by(run):
            return Proof(text, False, [f"{self._where(text)}, the file fails in another way."], shown.message)
        return Proof(text, False, [f"{self._where(text)}, the file does not fail.", self._why_not(text, run)])

    def _why_not(self, text: str, run: ScriptRun) -> str:
        subject = self.subject
        if ".inputs.npz" in text:
            return "It has the launch's data, so the failure depends on chance or on something around the launch."
        if subject.verdict in ("wrong", "flaky"):
            return f"It has neither the test's inputs nor its reference, so it cannot show wrong numbers. {WHEN_KEPT}"
        if subject.result.mode == "interpret":
            return "It compiles the kernel, and the failure was the interpreter's."
        if not run.launched and subject.failure.stage in ("load", "launch"):
            return f"The failure came after compiling, and needs a GPU of architecture {subject.result.target}."
        return "The failure depends on something that it lacks, such as the tensors' contents or an earlier launch."


def _ptxas(built: Built) -> str:
    """Return the path of the build's ptxas, or an empty string if it brings none."""
    found = subprocess.run([built.python, "-c", _PTXAS, built.triton_module], capture_output=True, text=True)
    return built.variables.get(_PTXAS_VARIABLES[0]) or found.stdout.strip().partition("\n")[0]
