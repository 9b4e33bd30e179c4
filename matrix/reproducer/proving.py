"""Runs a reproducer where it should fail and where it should not."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from triton_compat.core.model import Environment, Failure
from triton_compat.core.ordering import describe
from triton_compat.harness.protocol.launches import Launch
from triton_compat.matrix.environments import Built
from triton_compat.matrix.gpus import Gpu
from triton_compat.matrix.reproducer import forms
from triton_compat.matrix.reproducer.running import ScriptRun, run_script
from triton_compat.matrix.reproducer.saved import SavedData
from triton_compat.matrix.reproducer.subject import WHEN_KEPT, Subject
from triton_compat.matrix.reproducer.swaps import Outcome, Swaps

_WRONG = "wrong numbers."  # how the script's own complaint begins


@dataclass
class Proof:
    text: str  # of the file
    same: bool = False  # it shows the failure, and holds on the trusted release if it has one
    sentences: list[str] = field(default_factory=list)  # each says what a run of it showed
    detail: str = ""  # what it showed instead
    message: str = ""  # of the failure that it shows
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
        proof.message = shown.message if (shown := self._shown_by(run)) else ""
        if good is not None:
            holds = self._run(text, self.provide(good), data).status == 0
            if holds:
                proof.sentences.append(f"It passes on {self._named(good)}.")
                proof.sentences += [self._part_at_fault(text, data, good)] if data else []
            elif data is not None:
                proof.same = False
                proof.sentences.append(f"But it fails on {self._named(good)} too.")
            elif any(self._passes(each, good) for each in forms.texts(launch, None, self.subject, good)):
                proof.sentences.append(
                    f"The kernel compiles on Triton {good.triton}, which has to be called otherwise."
                )
        return proof

    def _part_at_fault(self, text: str, data: SavedData, good: Environment) -> str:
        def outcome(built: Built) -> Outcome:
            run = self._run(text, built, data)
            return "passes" if run.status == 0 else "fails" if self._is_the_same(run, data) else "fails otherwise"

        return Swaps(self.bad, self.provide(good), outcome, self.provide, is_compiled=self.gpu is not None).conclusion()

    def _named(self, good: Environment) -> str:
        """Return the good environment's Triton, with whatever else tells it from the bad one."""
        return f"Triton {good.triton if good.series == self.bad.record.series else describe(good)}"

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
