"""Fills in a run's table: a result for every case that any batch knows, in every environment and platform."""

from __future__ import annotations

import os
from collections.abc import Callable, Container, Iterator, Sequence

from msgspec.structs import replace

from triton_compat.core.model import Cell, Environment, Result
from triton_compat.harness.protocol.filenames import spelt
from triton_compat.matrix.execution.batch import Batch
from triton_compat.matrix.execution.shards import Share
from triton_compat.matrix.verdicts.collection import EVERY_CASE
from triton_compat.matrix.verdicts.revision import with_own_needs
from triton_compat.matrix.verdicts.writer import Writer, shorten
from triton_compat.reports.merge import spread


def all_cells(
    batches: Sequence[Batch],
    environments: Sequence[Environment],
    writers_for: Callable[[Environment], list[Writer]],
    share: Share,
    scripts: Container[str],
    complete: bool,
) -> list[Result]:
    """Return the whole table. A cell that was not observed is `untested`."""
    lists = [batch.case_list for batch in batches if batch.case_list]
    known = [case for each in lists for case in each.cases if case in share]
    known += [result.case for each in lists for result in each.uncollected if result.case != EVERY_CASE]
    cases = list(dict.fromkeys(known))
    tests = [case for case in cases if case not in scripts]
    found = [result for batch in batches for result in batch.results.values()]
    found += [result for batch in batches for result in _uncollected(batch, tests)]
    by_cell = {result.cell: result for result in spread(found, cases, scripts)}
    rows = {cell.case for cell in by_cell}.union(*(each.cases for each in lists))
    cases = [case for case in dict.fromkeys([*cases, *(cell.case for cell in by_cell)]) if case in rows]
    cells = []
    for environment in environments:
        absent = "pytest did not find this case here" if complete else "The run was interrupted"
        reason = "The environment could not be used" if environment.error else absent
        for writer in writers_for(environment):
            cells += [by_cell.get(Cell(case, *writer.place)) or writer.unobserved(case, reason) for case in cases]
    return with_own_needs(cells)


def _uncollected(batch: Batch, tests: list[str]) -> Iterator[Result]:
    for result in batch.case_list.uncollected if batch.case_list else ():
        whole = tests or [spelt(shorten(entry, os.getcwd())) for entry in batch.suite.select]
        for name in whole if result.case == EVERY_CASE else [result.case]:
            yield replace(result, case=name, run=batch.writer.run, environment=batch.writer.environment)
