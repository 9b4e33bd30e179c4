"""Runs a few cases again once all have ended, to settle what the replays of their launches left open."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from triton_compat.core.model import Cell, Result, Results
from triton_compat.matrix.execution.batch import Batch
from triton_compat.matrix.execution.concurrency import together
from triton_compat.matrix.execution.context import Context
from triton_compat.matrix.verdicts.launches import judging, saving

_MOST_CASES = 20

Guard = Callable[[Batch, Awaitable[None]], Coroutine[Any, Any, None]]


async def confirm(context: Context, batches: Sequence[Batch], results: Results, folder: Path, guard: Guard) -> None:
    """`results` holds the batches' own results, which this changes in place."""
    cells = {result.cell: result for result in results.results}

    async def run_again(wanted: Sequence[Cell], **changes: Any) -> list[Result]:
        aside = context.aside(replace(context.settings, **changes))
        seconds = [
            batch.again(aside, cases)
            for batch in batches
            if (cases := {cell.case for cell in wanted if cell[1:] == batch.writer.place} & batch.results.keys())
        ]
        await together(guard(batch, batch.run()) for batch in seconds)
        return [result for batch in seconds for result in batch.results.values()]

    spoilt = [cell for cell, result in cells.items() if result.failure and result.failure.stage == "replay"]
    for result in await run_again(spoilt, compare_launches=False):
        failure = cells[result.cell].failure
        assert failure is not None
        result.notes.append(f"No launch was compared, because a replay of {failure.kernel} failed: {failure.message}")
        for batch in batches:
            if result.cell[1:] == batch.writer.place and result.case in batch.results:
                batch.results[result.case] = result

    suspects = judging.suspects(results, folder)
    cases = list(dict.fromkeys(cell.case for cell in suspects))[:_MOST_CASES]
    wanted = [cell for cell in suspects if cell.case in cases]
    launches = tuple((cell.case, key, vary) for cell in wanted for key, vary in suspects[cell].items())
    for result in await run_again(wanted, suspects=launches):
        _add_shared(cells[result.cell], result, folder)
    if wanted:
        _drop_spare_tensors(results, folder)


def _add_shared(first: Result, second: Result, folder: Path) -> None:
    if first.launches and second.launches:
        shared = [replay for replay in saving.load(folder, second.launches.saved) if replay.shared]
        first.launches.saved = saving.save([*saving.load(folder, first.launches.saved), *shared], folder)
        first.launches.tensors = second.launches.tensors


def _drop_spare_tensors(results: Results, folder: Path) -> None:
    """Only a cell's first wrong launch needs them, on both sides, since another `--anchor` may swap those."""
    blamed = judging.first_wrong(results, folder)
    for result in results.results:
        if result.launches:
            result.launches.tensors = [each for each in result.launches.tensors if (result.case, each.key) in blamed]
