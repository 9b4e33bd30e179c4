"""Gives each autotune configuration a verdict, while the release's own autotuner decides what the case meets.

The autotuner prunes, skips and chooses as it would for a user. Before it times its first configuration, each gets a dry
run, which stops at the compiler, and `probes` compiles what is left in forks. Only the timer is ours, and the moment at
which a fatal configuration fails the case: after its siblings have been tried, so that they keep their verdicts.

A release skips a configuration that is out of resources. From 3.0 it also skips one that fails a `tl.static_assert`,
and from 3.3 one that ptxas refuses. Triton 2.0.0 raises a `TypeError` when only some configurations are out of
resources, and gives configurations that differ only in warps or stages the first one's binary.
"""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from triton_compat.harness import recorder
from triton_compat.harness.adapters import hooks, sources, tracking
from triton_compat.harness.adapters.autotuning import probes, timers
from triton_compat.harness.adapters.generations import Generation
from triton_compat.harness.adapters.patching import Function, wrap
from triton_compat.harness.adapters.tracking import Specialisation, TunedConfig
from triton_compat.harness.protocol import events
from triton_compat.harness.protocol.job import Job


class _CompilerAborted(BaseException):
    """Ends a case as the abort would have. No `except Exception` may catch it."""


@dataclass
class _Tuning:
    """One autotuner's work on one tuning key. Configurations are known by `id`, as some releases' compare equal."""

    configs: list[Any]  # the sample comes first
    sampled: int
    keys_before: set[Any]
    tried: int = 0
    outcomes: dict[int, probes.Outcome] = field(default_factory=dict)
    usable: list[tuple[events.KernelId, Any]] = field(default_factory=list)
    postponed: list[Function] = field(default_factory=list)  # each meets a fatal configuration's failure


def tuned() -> list[TunedConfig]:
    """Return the usable configurations that autotuners have tried so far in this case."""
    return list(tracking.case.tuned.values())


@contextmanager
def forced(config: TunedConfig) -> Iterator[None]:
    """Have the autotuner remember `config` as the best, for the tuning keys under which it was usable."""
    chosen = [(tuner, key, tuner.cache.get(key)) for tuner, key, _ in config.choices]
    for tuner, key, choice in config.choices:
        tuner.cache[key] = choice
    try:
        yield
    finally:
        for tuner, key, choice in chosen:
            if choice is None:
                tuner.cache.pop(key, None)
            else:
                tuner.cache[key] = choice


def observe(generation: Generation, job: Job) -> None:
    observer = _AutotunerHooks(generation, job)
    autotuner = observer.module.Autotuner
    wrap(autotuner, "run", observer.run)
    wrap(autotuner, "prune_configs", observer.prune)
    wrap(autotuner, "_bench", observer.bench)
    if hasattr(autotuner, "check_disk_cache"):
        autotuner.check_disk_cache = _ignore_saved_results
    if job.mode != "gpu":  # tests call these themselves, too
        testing = generation.find("testing")
        for name in {"do_bench", "do_bench_cudagraph"} & set(vars(testing)):
            setattr(testing, name, timers.in_place_of(getattr(testing, name)))


def _ignore_saved_results(tuner: Any, key: Any, configs: list[Any], benchmark: Function) -> bool:
    """Tune afresh under `cache_results=True`, since a saved choice would leave the others without a verdict."""
    benchmark()
    return False


def _sample_first(name: str, configs: list[Any], size: int) -> list[Any]:
    """Move a sample to the front. It goes by position, since a configuration's defaults differ between releases."""
    ranked = sorted(range(len(configs)), key=lambda position: hashlib.sha256(f"{name} {position}".encode()).digest())
    return [configs[position] for position in (*sorted(ranked[:size]), *ranked[size:])]


class _AutotunerHooks:
    def __init__(self, generation: Generation, job: Job) -> None:
        self.job = job
        self.generation = generation
        self.module = generation.find("runtime.autotuner")
        do_bench = generation.find("testing:do_bench")
        self.timer = timers.brief(do_bench) if job.mode == "gpu" else timers.constant(do_bench)
        self.losing_timer = timers.losing(do_bench)
        self.tunings: dict[int, _Tuning | None] = {}  # for each running autotuner

    def run(self, run: Function, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        function = sources.innermost(tuner)
        tracking.case.tuning.append(function)
        self.tunings[id(tuner)] = None
        try:
            return run(tuner, *args, **kwargs)
        except Exception:
            with recorder.stage("launch"):  # names the stage only of what has none: the autotuner's own failure
                raise
        finally:
            tracking.case.tuning.pop()
            if (tuning := self.tunings.pop(id(tuner), None)) is not None:
                self._remember(tuner, tuning)

    def prune(self, prune: Function, tuner: Any, /, *args: Any, **kwargs: Any) -> Any:
        configs = prune(tuner, *args, **kwargs)
        function = sources.innermost(tuner)
        if id(tuner) not in self.tunings or function is None:  # `warmup` prunes too, and tunes nothing
            return configs
        name, configs = function.__name__, list(configs)
        size = min(len(configs), self.job.configs or len(configs))
        if size < len(configs):
            configs = _sample_first(name, configs, size)
            kind = "sampled" if self.job.mode == "compile" else "note"
            tracking.limit(kind, f"a sample of {size} of the {len(configs)} configurations of {name} was tried")
        recorder.emit(events.Tuning(name, size, len(configs)))
        tracking.case.tuners[id(tuner)] = tuner
        self.tunings[id(tuner)] = _Tuning(configs, size, set(tuner.cache))
        return configs

    def bench(self, bench: Function, tuner: Any, /, *args: Any, config: Any, **kwargs: Any) -> Any:
        def measure(config: Any, timer: Function = self.timer) -> Any:
            with timers.used_by(tuner, self.module, timer):
                return bench(tuner, *args, config=config, **kwargs)

        tuning = self.tunings.get(id(tuner))
        if tuning is None:  # a subclass that prunes by itself
            return self._try(config, measure, _Tuning([config], 1, set()))
        if tuning.tried == 0 and tuning.sampled > 1:
            tuning.outcomes = self._probe(sources.innermost(tuner), tuning.configs[: tuning.sampled], measure)
        tuning.tried += 1
        # Going on past a sample with nothing usable in it keeps the sample from failing a case that holds.
        if tuning.tried <= tuning.sampled or not (tuning.usable or tuning.postponed):
            timing = self._try(config, measure, tuning)
        else:
            timing = measure(config, self.losing_timer)
        if tuning.tried == len(tuning.configs):
            for meet_failure in tuning.postponed:
                meet_failure()
        return timing

    def _probe(self, function: Any, configs: list[Any], measure: Function) -> dict[int, probes.Outcome]:
        if self.job.mode == "interpret":
            return {}
        if self.generation.ignores_options:
            configs = list({repr(config.kwargs): config for config in reversed(configs)}.values())[::-1]
        work: dict[int, tuple[Specialisation, Function]] = {}
        refused: dict[int, probes.Outcome] = {}
        for config in configs:
            try:
                with hooks.dry_run(function):
                    measure(config)
            except hooks.DryRunEnded as ended:
                if ended.pending is not None:
                    work[id(config)] = ended.pending
            except Exception:
                refused[id(config)] = "raised"
        with tracking.ours("compiling configurations in processes of their own"):
            return {**refused, **probes.compile_apart(work, self.job.cores)}

    def _try(self, config: Any, measure: Function, tuning: _Tuning) -> Any:
        outcome = tuning.outcomes.get(id(config))
        if outcome == "died":
            tuning.postponed.append(_abort if self.job.mode == "gpu" else lambda: measure(config))
            return measure(config, self.losing_timer)

        tracking.case.last_launched = tracking.case.last_failed = None
        try:
            timing = measure(config)
        except Exception as error:
            if outcome != "raised":  # a launch failed, and may have left the device unusable
                raise
            tuning.postponed.append(_raiser(error))
            return measure(config, self.losing_timer)
        if tracking.case.last_failed is not None:
            tracking.report_skipped(tracking.case.last_failed.id)
        elif tracking.case.last_launched is not None:
            tuning.usable.append((tracking.case.last_launched.id, config))
        return timing

    def _remember(self, tuner: Any, tuning: _Tuning) -> None:
        for key in set(tuner.cache) - tuning.keys_before:
            for kernel, config in tuning.usable:
                tracking.case.tuned.setdefault(repr(kernel), TunedConfig(kernel)).choices.append((tuner, key, config))


def _abort() -> None:
    """End the case as a crash without repeating the abort, which on a GPU would cost a worker its seconds of start."""
    death = next(kernel.died for kernel in tracking.case.reported.values() if kernel.died)
    print(death.stderr, file=sys.__stderr__, flush=True)
    recorder.emit(events.Aborted())
    raise _CompilerAborted("the compiler ended the process that tried this configuration")


def _raiser(error: Exception) -> Function:
    def raise_it() -> None:
        raise error

    return raise_it
