"""Reads the launches that a results folder holds, and their data if `--keep-data` kept them."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from triton_compat.core.errors import CompatError, UsageError
from triton_compat.core.model import Environment, Result, Results
from triton_compat.core.ordering import environments_in_order
from triton_compat.core.wording import listed
from triton_compat.harness.protocol.launches import Buffer, Launch, offsets_of
from triton_compat.matrix.launches.comparing import Data
from triton_compat.matrix.verdicts.recorded import load_launches
from triton_compat.reports.analysis import completeness
from triton_compat.reports.folder import load

REST = "the rest of the program"  # the case that stands for launches which may have gone unseen


@dataclass
class Stored:
    launch: Launch
    data: list[Buffer] | None

    @property
    def source(self) -> Data | str:
        """Return its data as a comparison asks for them, or the reason why there are none."""
        kept = self.data
        return "its data were not kept" if kept is None else lambda _: asyncio.sleep(0, kept)


@dataclass
class Recording:
    launches: list[Stored]
    unseen: list[str] = field(default_factory=list)  # why the program may have launches that are not here
    unfinished: list[str] = field(default_factory=list)  # why its run did not come to its end
    code: str | None = None
    cases_left_out: int = 0


def read(folder: Path) -> Recording:
    """Read a folder's launches. Those of each case come from the newest environment in which it went best."""
    results = load(folder)
    if not any(run.records_launches for run in results.runs):
        raise UsageError(
            f"{folder} was written before triton-compat kept launches. Make it again with `run` or `check`."
        )
    environments = {each.id: each for each in environments_in_order(results)}
    order = list(environments)
    of_case: dict[str, list[Result]] = defaultdict(list)
    for result in results.results:
        of_case[result.case].append(result)
    kernels_are_cases = results.command_runs
    found: dict[str, Stored] = {}
    open_cases = []
    for case, cells in of_case.items():
        best = max(cells, key=lambda cell: (bool(cell.recorded), *_rank(cell), order.index(cell.environment)))
        whole = best.run in kernels_are_cases or best.standing == "holds" or best.sampled
        if not (whole and best.recorded) and not all(cell.idle for cell in cells):
            open_cases.append(case)
        for launch in load_launches(folder, best.recorded):
            launch.triton = launch.triton or spec_of(environments[best.environment])
            launch.target = launch.target or best.target
            found.setdefault(launch.id, Stored(launch, _data(folder, best, launch)))
    if not found:
        raise CompatError(f"{folder} holds no launch: its program launched no kernel, or its files are gone")
    return Recording(
        list(found.values()),
        _unseen(results, open_cases),
        completeness.doubts(results),
        results.runs[-1].code,
        max(run.cases_left_out for run in results.runs),
    )


def spec_of(environment: Environment) -> str:
    """Return an environment's build of Triton, as --triton takes it."""
    return f"{environment.distribution}=={environment.triton}"


def _rank(cell: Result) -> tuple[bool, bool, bool]:
    return cell.standing == "holds" or cell.sampled, cell.mode == "gpu", cell.mode == "compile"


def _unseen(results: Results, cases: list[str]) -> list[str]:
    notes = [note for cell in results.results if cell.case == REST for note in cell.notes]
    if others := [case for case in cases if case != REST]:
        notes.append(f"These had failed or had no answer, so they may have other launches: {listed(others, 5)}")
    return list(dict.fromkeys(notes))


def _data(folder: Path, cell: Result, launch: Launch) -> list[Buffer] | None:
    """Return the launch's kept storages, which lie one after another in one file."""
    sizes = [storage.size for storage in launch.storages]
    if launch.id not in cell.data:
        return None if sizes else []
    path = (folder / cell.data[launch.id]).absolute()
    offsets = offsets_of(sizes)
    if path.stat().st_size != offsets[-1]:
        return None
    return [Buffer(size, file=str(path), offset=offset) for size, offset in zip(sizes, offsets, strict=False)]
