"""Writes up one case for `results.json`: its verdict, its diagnosis, its kernels and its numbers."""

from __future__ import annotations

import linecache
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from triton_compat.core import causes, model
from triton_compat.core.causes.location import GENERATED
from triton_compat.harness.protocol import events
from triton_compat.matrix.gpus import Gpu
from triton_compat.matrix.targets import Platform
from triton_compat.matrix.verdicts import forced, recorded, summaries, verdict
from triton_compat.matrix.verdicts.facts import Facts
from triton_compat.reports.attachments import attach

_DECIDED_BY_LIMITS = ("compiled", "partial", "out-of-resources", "launch-error")
_INSTALLED = re.compile(r".*/(?:site-packages|dist-packages|triton_compat)/")
_NOT_THE_USERS = re.compile(
    r"-packages/(?:triton|triton_pre_mlir|torch|numpy|_pytest|pluggy)/|/triton_compat/harness/"
    rf"|/lib/python[\d.]+/(?!\w+-packages/)|^<|{GENERATED}"
)
_OUR_FRAME = re.compile(r'^  File "[^"\n]*/(?:_pytest|pluggy|triton_compat/harness)/.*\n(?:    .*\n)*', re.MULTILINE)
_FRAME_FILE = re.compile(r'(?<=^  File ")/[^"\n]+', re.MULTILINE)


@dataclass(frozen=True)
class Writer:
    """Writes up the cases of one environment and platform."""

    run: str
    environment: str
    platform: Platform
    folder: Path  # where attachments go
    keep_launches: bool = False  # of every kernel, not only of one that failed

    @property
    def place(self) -> tuple[str, str, model.Mode]:
        """Return the parts of a cell other than its case."""
        return self.environment, self.platform.target.name, self.platform.mode

    def blank(self, case: str, outcome: model.Verdict, *notes: str) -> model.Result:
        return model.Result(case, self.run, *self.place, outcome, notes=list(notes), idle=False)

    def unobserved(self, case: str, reason: str) -> model.Result:
        return self.blank(case, "untested", reason)

    def observed(self, case: str, facts: Facts, root: str, gpu: Gpu | None) -> model.Result:
        decision = verdict.decide(facts, self.platform.mode)
        if self.platform.doubt and decision.verdict in _DECIDED_BY_LIMITS:
            facts = replace(facts, events=[events.Limit("guessed", self.platform.doubt), *facts.events])
            decision = verdict.decide(facts, self.platform.mode)
        result = self.decided(case, decision, facts, root)
        checks = facts.all(events.Numbers)
        result.kernels = self.kernels(result, facts, root)
        result.outputs = [self._output(check, facts.folder) for check in checks]
        result.timings = [model.Timing(time.name, time.seconds, time.noise) for time in facts.all(events.Timing)]
        launches = recorded.launches_in(facts, lambda file: shorten(file, root))
        result.recorded = recorded.save_launches(self.folder, launches)
        result.launch_list = [summaries.as_observed(each, self.platform.mode) for each in launches]
        result.gpu = gpu.name if gpu else None
        result.sampled = verdict.only_sampled(result, facts)
        result.idle = verdict.is_idle(result, facts)
        result.seconds = round(facts.seconds, 3)
        if stopped := facts.last(events.Stopped):
            result.stopped = True
            result.notes.append(f"The script was stopped after {stopped.seconds:g} seconds with no new kernel")
        if passed_over := sum(kernel.skipped for kernel in result.kernels):
            tuned = sum(kernel.tuned for kernel in result.kernels)
            result.notes.append(f"The autotuner skips {passed_over} of {tuned} configurations, which fail")
        return result

    def decided(self, case: str, decision: verdict.Decision, facts: Facts, root: str) -> model.Result:
        result = self.blank(case, decision.verdict, *decision.notes)
        if decision.fault is not None:
            refined, result.failure = self._diagnose(decision.fault, facts, root)
            result.verdict = refined if decision.verdict == decision.fault.verdict else decision.verdict
            if result.verdict == "partial":
                result.notes.append(f"On a path that a GPU may never take, it then failed: {result.failure.message}")
            cause = causes.CAUSES[result.failure.cause]
            if result.verdict == "untested" and cause.verdict == "untested":
                result.notes.insert(0, f"{cause.title}: {result.failure.message}")
            elif result.verdict == "untested":
                result.machine_fault = result.failure.message
                result.notes.insert(0, f"This machine failed, not the release: {result.failure.message}")
        if log := facts.log():
            result.log = attach(self.folder, "logs", _tidy(log, root).encode(), ".txt")
        return result

    def kernels(self, case: model.Result, facts: Facts, root: str) -> list[model.Kernel]:
        return [self._kernel(kernel, case, facts, root) for kernel in verdict.kernels_of(facts)]

    def _kernel(self, event: events.Kernel, case: model.Result, facts: Facts, root: str) -> model.Kernel:
        named = event.kernel
        kernel = model.Kernel(named.name, named.config, "untested", event.shared_bytes, named.signature)
        kernel.file = _file_of(named, root)
        blamed = case.failure is not None and _blames(case.failure, kernel)
        kernel.tuned, kernel.skipped = event.tuned, event.skipped and not blamed
        kernel.registers, kernel.spills, kernel.compile_seconds = event.registers, event.spills, event.compile_seconds
        kernel.code = model.Code(**vars(event.code)) if event.code else None
        kernel.ran = event.reached == "launched" if self.platform.mode == "gpu" else None
        own = verdict.identity(named)
        if self.keep_launches:
            kernel.launch = self._launch(facts, named, root)
        checks = [check.within for check in facts.all(events.Numbers) if verdict.identity(check.kernel) == own]
        if fault := verdict.kernel_fault(event):
            kernel.verdict, kernel.failure = self._diagnose(fault, facts, root)
        elif case.verdict in ("crash", "timeout") and blamed:
            kernel.verdict, kernel.failure = case.verdict, case.failure
        elif checks and all(checks):
            kernel.verdict = "passed"
        elif checks and any(verdict.identity(check.kernel) == own for check in forced.incriminating(facts)):
            kernel.verdict = "wrong"
        elif event.reached == "launched" and case.verdict == "passed" and not event.tuned:
            kernel.verdict = "passed"
        elif event.reached != "nothing" and self.platform.mode != "interpret":
            kernel.verdict = "compiled"  # a configuration that ran only to be timed had no numbers checked
        return kernel

    def _output(self, check: events.Numbers, case_folder: Path) -> model.Output:
        output = msgspec.convert({**check.measures, "name": check.name, "within": check.within}, model.Output)
        if check.kernel is not None:
            output.config = f"{check.kernel.name}({model.config_text(check.kernel.config)})"
        if check.saved is not None:
            saved = case_folder / check.saved
            output.saved = attach(self.folder, "outputs", saved.read_bytes(), saved.suffix)
        return output

    def _diagnose(self, fault: verdict.Fault, facts: Facts, root: str) -> tuple[model.Verdict, model.Failure]:
        """Return the verdict that the cause implies, and the failure. CUDA reports faults late, and limits vaguely."""
        raised = fault.raised
        named = raised.kernel or forced.culprit(facts)
        evidence = self._evidence(fault, named, facts)
        failure = causes.diagnose(evidence)
        failure.source = _source(evidence, raised, root, facts)
        if named is not None:
            failure.kernel, failure.config, failure.kernel_file = named.name, named.config, _file_of(named, root)
        if named or fault.verdict == "wrong":
            failure.launch = self._launch(facts, named, root)
        if fault.verdict in ("compile-error", "launch-error", "error"):
            return causes.CAUSES[failure.cause].verdict or fault.verdict, failure
        return fault.verdict, failure

    def _evidence(self, fault: verdict.Fault, named: events.KernelId | None, facts: Facts) -> causes.Evidence:
        raised, kernels = fault.raised, verdict.kernels_of(facts)
        evidence = causes.Evidence(fault.verdict, raised.stage, raised.chain, raised.stderr, fault.status)
        evidence = replace(evidence, target=self.platform.target.name, origin=raised.origin)
        if fault.verdict in ("wrong", "flaky"):
            blamed = raised.kernel if raised.stage == "launch" else kernels and kernels[0].kernel
            return replace(evidence, kernel=blamed.name if blamed else None)
        event = next((each for each in kernels if verdict.identity(each.kernel) == verdict.identity(named)), None)
        if event is None:
            return evidence
        warps = event.kernel.config.get("num_warps")
        # Inductor's exception only quotes the compiler's, of which the kernel has the whole.
        own = event.raised.chain if event.raised and raised.chain and event.raised.stage == raised.stage else []
        return replace(
            evidence,
            chain=[*raised.chain, *(link for link in own if link not in raised.chain)],
            kernel=event.kernel.name,
            shared_bytes=event.shared_bytes,
            shared_limit=self.platform.target.shared_bytes,
            warps=warps if isinstance(warps, int) else None,
            registers=event.registers if self.platform.target.maker == "nvidia" else None,
            warp_size=self.platform.target.warp_size,
        )

    def _launch(self, facts: Facts, kernel: events.KernelId | None, root: str) -> str | None:
        """Save the launch of that kernel, or the last launch if none is named, and return the name of its file."""
        for capture in reversed(facts.all(events.Capture)):
            if kernel is None or verdict.identity(capture.kernel) == verdict.identity(kernel):
                return recorded.save_launch(self.folder, capture.launch, lambda file: shorten(file, root))
        return None


def shorten(file: str, root: str) -> str:
    """Return a path that says nothing of this machine."""
    if _INSTALLED.match(file):
        return _INSTALLED.sub("", file)
    return os.path.relpath(file, root) if Path(file).is_relative_to(root) else os.path.basename(file)


def _tidy(log: str, root: str) -> str:
    """Return the log without the frames of pytest and of our hooks, and with short paths in the others."""
    return _FRAME_FILE.sub(lambda found: shorten(found[0], root), _OUR_FRAME.sub("", log))


def _blames(failure: model.Failure, kernel: model.Kernel) -> bool:
    return (failure.kernel, failure.kernel_file, failure.config) == (kernel.name, kernel.file, kernel.config)


def _file_of(kernel: events.KernelId, root: str) -> str:
    return model.GENERATED if verdict.is_generated(kernel) or not kernel.source else shorten(kernel.source.file, root)


def _source(evidence: causes.Evidence, raised: events.Raised, root: str, facts: Facts) -> model.Source | None:
    """Return the line that the compiler points at, or else the user's line that launches the kernel, or its `def`."""
    defined = raised.kernel.source if raised.kernel else None
    own = [each for each in verdict.kernels_of(facts) if each.kernel == raised.kernel]
    functions = [(defined.file, own[0].kernel.name), *own[0].uses] if defined and own else []
    pointed = [events.Source(*place) for place in causes.pointed_at(evidence, functions)]
    inductor_launches = any("/torch/_inductor/" in frame.file for frame in raised.frames)
    candidates = [*pointed, defined if inductor_launches else None, *reversed(raised.frames), defined]
    found = next((source for source in candidates if source and not _NOT_THE_USERS.search(source.file)), None)
    if found is None:
        return None
    text = found.text or linecache.getline(found.file, found.line)
    return model.Source(shorten(found.file, root), found.line, text.strip())
