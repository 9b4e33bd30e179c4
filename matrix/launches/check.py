"""Carries out one `check`: it runs the command, takes the offers of its processes, and has each launch tried."""

from __future__ import annotations

import asyncio
import os
import shlex
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from triton_compat.core.errors import CompatError, UsageError
from triton_compat.core.model import Result, Results
from triton_compat.core.secrets import SECRETS
from triton_compat.core.wording import listed
from triton_compat.harness.protocol.filenames import spelt
from triton_compat.harness.protocol.job import Job
from triton_compat.harness.protocol.launches import Launch, Offer
from triton_compat.matrix import environments, names, project
from triton_compat.matrix.environments import Built, files, home
from triton_compat.matrix.execution import code
from triton_compat.matrix.execution.concurrency import in_thread, run_until_interrupted
from triton_compat.matrix.execution.limits import usable_cores
from triton_compat.matrix.execution.worker import without_a_gpu
from triton_compat.matrix.launches import against, around, columns, stored
from triton_compat.matrix.launches.command import Command, Ending
from triton_compat.matrix.launches.connection import Connection
from triton_compat.matrix.launches.places import case_of, files_of
from triton_compat.matrix.launches.tryout import OldVersion, Tell, Tryout
from triton_compat.matrix.settings import Settings
from triton_compat.matrix.targets import choose_mode, platforms
from triton_compat.matrix.verdicts.recorded import with_short_paths
from triton_compat.matrix.verdicts.writer import shorten

_STOPPED = "The command was stopped before its end, so a kernel that comes later was not tested."
_AROUND = "`check` tries kernels, and not the Python around them. `triton-compat run` covers the rest."


class Check:
    def __init__(self, settings: Settings, words: Sequence[str], tell: Tell) -> None:
        if settings.mode == "auto" and os.environ.get("TRITON_INTERPRET") == "1":
            settings = replace(settings, mode="interpret")
        self.mode, self.gpus = choose_mode(settings)
        if self.mode == "compile" and (settings.against or settings.keep_data):
            option = "--against" if settings.against else "--keep-data"
            raise UsageError(f"{option} needs kernels that run: use a GPU, or add --mode interpret")
        if settings.against and settings.against.resolve() == settings.out.resolve():
            raise UsageError(f"the results would replace the old version in {settings.against}: give another --out")
        self._settings, self._words, self._tell = settings, words, tell
        self._platforms = platforms(settings, self.mode, self.gpus)
        self._old = stored.read(settings.against).launches if settings.against else []
        self._root = project.root_of(Path.cwd())
        self._installed: columns.Installed | None = None
        self._plan = environments.Plan([], [], [])
        self._refusal: CompatError | None = None  # raised by a plan that had to wait for the command
        self._files: set[str] = set()
        self._unseen: list[str] = []
        self._processes: list[Connection] = []
        self._ending: Ending | None = None
        self._names = names.Checked()
        self._complete = False

    def run(self) -> Results:
        """Run the check, and return its results. After an interruption, they have what was done."""
        digest = code.digest_of([self._root.resolve()])
        scratch = tempfile.TemporaryDirectory(prefix="triton-compat-", ignore_cleanup_errors=True)
        with scratch, suppress(KeyboardInterrupt):
            run_until_interrupted(self._run(Path(scratch.name)))
        if self._refusal is not None:
            raise self._refusal
        if self._ending is None:
            raise KeyboardInterrupt
        own, first = self._own_build(), self._tryout.live or self._platforms[0]
        recorded = (own.record.id, first.target.name, first.mode) if own else None
        unseen = list(dict.fromkeys([*self._ending.unseen, *self._unseen]))
        results = self._tryout.results(
            recorded, unseen, spelt(shlex.join(map(SECRETS.hide_argument, self._words))), self._complete
        )
        results.results = self._with_doubts(results.results, first.target.name)
        run = results.runs[0]
        run.notes, run.releases, run.code = [*self._plan.notes, *self._names.notes], self._plan.releases, digest
        run.missing_names, run.requirement = self._names.missing, project.declared_requirement(self._root)
        run.unfinished += [failure] if (failure := self._ending.failure) else []
        run.cautions += [*self._cautions(first.target.name), _AROUND]
        return results

    async def _run(self, scratch: Path) -> None:
        self._tryout = Tryout(self._settings, self._platforms, scratch, self._tell)
        self._scratch, self._preparing = scratch, asyncio.Lock()
        self._pythons: dict[str, columns.Installed | None] = {}
        warming = None
        try:
            if python := columns.likely_python(self._words):
                await self._prepare(python)
            if self._installed is None and self._settings.triton:  # a mistyped release is found before the command runs
                await in_thread(lambda: environments.plan(Settings(triton=self._settings.triton), "compile", None))
            warming = asyncio.ensure_future(self._tryout.warm_up())
            target, other_cards = self._platforms[0].target, len(self._platforms) > 1
            job = Job(self.mode, target, other_cards=other_cards, foresees=self._tryout.foresees)
            self._command = Command(self._words, scratch / "command", job, self._settings.stop_after)
            self._ending = await self._command.run(self._variables(), self._take_offers)
            if failure := self._ending.failure:
                self._tryout.program_failed = True
                self._tell(failure)
            warming.cancel()
            await asyncio.gather(warming, return_exceptions=True)
            scanning = asyncio.ensure_future(in_thread(self._scan))
            await self._tryout.compile_all()
            self._names = await scanning
            self._complete = True
        finally:
            if warming is not None:
                warming.cancel()
            await self._tryout.close()

    def _variables(self) -> dict[str, str]:
        """Return the command's variables. The stand-ins for a GPU must leave nothing in the user's own caches."""
        if self.mode == "gpu":
            return {}
        cache = home() / "commands" / files.digest(self._installed, self._words[0])
        return without_a_gpu(self.mode, cache) | {"TORCHINDUCTOR_COMPILE_THREADS": "1"}

    async def _prepare(self, python: str) -> columns.Installed | None:
        """Return what `python` has installed. Until a kernel has been launched, also build the columns for that."""
        async with self._preparing:
            if python not in self._pythons:
                self._pythons[python] = await in_thread(lambda: columns.installed_in(python))
            found = self._pythons[python]
            if found is not None and found != self._installed and not self._tryout.launches:
                settings = replace(self._settings, torch=self._settings.torch or ("system",), python=(python,))
                specs = [found.spec, *(each.launch.triton for each in self._old)]
                gpu = self.gpus[0] if self.gpus else None
                self._plan = await in_thread(lambda: columns.plan(settings, self.mode, gpu, specs, found.spec))
                for note in self._plan.notes:
                    self._tell(note)
                await self._tryout.build(self._plan.columns)
                self._installed = found
            return found

    async def _take_offers(self, process: Connection) -> None:
        self._processes.append(process)
        process.foresee = self._tryout.foresee
        async for offer in process.offers(self._unseen):
            with self._command.waiting(is_new=offer.launch.id not in self._tryout.launches):
                if await self._is_ours(process.python):
                    await self._take(offer, process)
                else:
                    what = "another Triton or torch than the first, or one that is no installed package"
                    self._unseen.append(f"{offer.launch.name} was launched by a Python with {what}")

    async def _is_ours(self, python: str) -> bool:
        try:
            found = None if self._refusal else await self._prepare(python)
        except CompatError as error:
            self._refusal, found = error, None
        return found is not None and found == self._installed

    async def _take(self, offer: Offer, process: Connection) -> None:
        tryout, key = self._tryout, offer.launch.id
        assert self._installed is not None
        if key not in tryout.launches:
            launch = tryout.launches[key] = with_short_paths(offer.launch, self._shorten)
            # Until its process says otherwise, the launch is taken to have ended that process.
            launch.calls, launch.trials, launch.failed = 0, 0, True
            self._files |= files_of(offer.launch)
        process.follow(launch := tryout.launches[key])
        unfit = offer.unfit or self._unfit(launch, offer.device)
        launch.triton, launch.target = self._installed.spec, (tryout.live or self._platforms[0]).target.name
        if tryout.live is not None:
            anchor, old = tryout.named_anchor() or self._own_build(), self._old_version(launch)
            process.blank = await tryout.run(replace(offer, unfit=unfit), unfit or process.data, anchor, old)

    def _unfit(self, launch: Launch, device: str | None) -> str | None:
        """Say why a launch cannot be run, if it cannot.

        Kernels run on one kind of card. It is the newest, unless the program's first launch is on another.
        """
        tryout = self._tryout
        card = next((each for each in self._platforms if any(gpu.index == device for gpu in each.gpus)), tryout.live)
        if len(tryout.launches) == 1 and not launch.calls:
            tryout.live = card
        if card is not tryout.live:
            return "the program launched it on another kind of card than its first kernel"
        if launch.ahead:
            return "the program only had it compiled, and may have launched the binary by itself"
        return "it could not be recorded" if launch.gaps else None

    def _old_version(self, launch: Launch) -> OldVersion | str | None:
        if not self._old:
            return None
        for spec in dict.fromkeys(each.launch.triton for each in self._old):
            recorded = [each.launch for each in self._old if each.launch.triton == spec]
            if (built := self._build_of(spec)) and (found := against.old_version(launch, recorded)):
                return OldVersion(built, *found)
        return f"{self._settings.against} has no launch of {launch.name} with such tensors on a release that works here"

    def _build_of(self, spec: str) -> Built | None:
        builds = (each for each in self._tryout.built if each.record.error is None)
        return next((each for each in builds if stored.spec_of(each.record) == spec), None)

    def _own_build(self) -> Built | None:
        return self._build_of(self._installed.spec) if self._installed else None

    def _shorten(self, file: str) -> str:
        return spelt(shorten(os.path.abspath(file), str(self._root)))

    def _scan(self) -> names.Checked:
        """Look for names that a release lacks, in the files that define or launch the kernels."""
        sources = {Path(os.path.abspath(file)): Path(file).read_bytes() for file in self._files if os.path.isfile(file)}
        usable = [each for each in self._tryout.built if each.record.error is None]
        checked = names.check(Path("/"), sources, usable, usable_cores()) if sources else names.Checked()
        checked.missing = [
            msgspec.structs.replace(
                each, source=msgspec.structs.replace(each.source, file=self._shorten(f"/{each.source.file}"))
            )
            for each in checked.missing
        ]
        return checked

    def _with_doubts(self, cells: list[Result], target: str) -> list[Result]:
        """Apply the rules of `around.py` to the cells. `target` is the card that the program ran for."""
        launches, own = self._tryout.launches.values(), self._own_build()
        cells = around.with_missing_names(cells, launches, self._names.missing, own)
        cells = around.with_alternatives(cells, launches, {self._shorten(it): Path(it) for it in self._files}, own)
        place = next(filter(None, (each.asked_about_the_card for each in self._processes)), None)
        return around.with_other_cards(cells, target, place) if place else cells

    def _cautions(self, target: str) -> list[str]:
        assert self._ending is not None
        lines = [_STOPPED] if self._ending.stopped else []
        if len(self._platforms) > 1:
            lines.append(f"The program ran for {target}, so the other cards got the launches that it chose there.")
        launched = {launch.name for launch in self._tryout.launches.values()}
        if gone := sorted({case_of(each.launch) for each in self._old if each.launch.name not in launched}):
            lines.append(f"The command did not launch these kernels of {self._settings.against}: {listed(gone)}.")
        return lines
