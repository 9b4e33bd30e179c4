"""Carries out one `replay`: it tries the launches of a results folder, without their program."""

from __future__ import annotations

import functools
import os
import shlex
import tempfile
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from triton_compat.core.errors import CompatError, UsageError
from triton_compat.core.model import Results
from triton_compat.core.wording import listed
from triton_compat.harness.protocol.filenames import spelt
from triton_compat.harness.protocol.launches import Offer
from triton_compat.matrix import environments
from triton_compat.matrix.execution.concurrency import in_thread, run_until_interrupted
from triton_compat.matrix.launches import columns, stored
from triton_compat.matrix.launches.columns import version_in
from triton_compat.matrix.launches.stored import Stored
from triton_compat.matrix.launches.tryout import Tell, Tryout
from triton_compat.matrix.settings import Settings
from triton_compat.matrix.targets import Platform, choose_mode, platforms, target


class Replay:
    def __init__(self, settings: Settings, folder: Path, tell: Tell) -> None:
        self._recording = stored.read(folder)
        launches = self._recording.launches
        if not any(each.data for each in launches):
            if settings.mode in ("gpu", "interpret"):
                raise UsageError(f"{folder} has no data to run its kernels on. `check --keep-data` keeps them")
            settings = replace(settings, mode="compile")
        self.mode, self.gpus = choose_mode(settings)
        if self.mode != "gpu" and not settings.arch:
            settings = replace(settings, arch=tuple(dict.fromkeys(each.launch.target for each in launches)))
        self._settings, self._folder, self._tell = settings, folder, tell
        self._platforms = platforms(settings, self.mode, self.gpus)
        self._origins = sorted({each.launch.triton for each in launches}, key=version_in)
        self._complete = False

    def run(self) -> Results:
        own = [] if self.mode == "compile" else self._origins  # the others' results are compared with theirs
        gpu = self.gpus[0] if self.gpus else None
        plan = columns.plan(self._settings, self.mode, gpu, own, self._origins[-1])
        for note in plan.notes:
            self._tell(note)
        with tempfile.TemporaryDirectory(prefix="triton-compat-", ignore_cleanup_errors=True) as scratch:
            self._tryout = Tryout(self._settings, self._platforms, Path(scratch), self._tell)
            with suppress(KeyboardInterrupt):
                run_until_interrupted(self._run(plan))
        command = shlex.join(["replay", spelt(os.path.relpath(self._folder))])
        results = self._tryout.results(None, self._recording.unseen, command, self._complete)
        run, recording = results.runs[0], self._recording
        run.notes, run.releases = plan.notes, plan.releases
        run.code, run.cases_left_out = recording.code, recording.cases_left_out
        run.unfinished = [f"When these launches were recorded: {reason}" for reason in recording.unfinished]
        launches = (each.launch for each in recording.launches)
        where = listed(dict.fromkeys(f"{each.target} with Triton {version_in(each.triton)}" for each in launches))
        run.cautions.append(
            f"These are the launches that the program chose on {where}. Elsewhere it may choose others."
        )
        return results

    async def _run(self, plan: environments.Plan) -> None:
        tryout = self._tryout
        tryout.program_failed = bool(self._recording.unfinished)
        tryout.launches = {each.launch.id: each.launch for each in self._recording.launches}
        try:
            await tryout.build(plan.columns)
            await tryout.warm_up()
            for each in self._recording.launches if tryout.live else ():
                anchor = tryout.named_anchor() or tryout.origin_of(each.launch)
                await tryout.run(Offer(each.launch, None, None), each.source, anchor)
            await tryout.compile_all()
            await self._prove()
            self._complete = True
        finally:
            await tryout.close()

    async def _prove(self) -> None:
        """Compile each launch that fails everywhere as it was recorded, to show whether its record is sound."""
        doubted = {launch.id for launch in self._tryout.unproven()}
        groups: dict[tuple[str, str], list[Stored]] = defaultdict(list)
        for each in self._recording.launches:
            if each.launch.id in doubted:
                groups[each.launch.triton, each.launch.target].append(each)
        for (spec, name), own in groups.items():
            settings = replace(columns.without_packages(self._settings), triton=(spec,), fill=False)
            with suppress(CompatError):  # then the failures stay without an answer
                plan = await in_thread(functools.partial(environments.plan, settings, "compile", None))
                built = await self._tryout.provide(plan.columns[0])
                await self._tryout.compile([each.launch for each in own], built, Platform("compile", target(name)))
