"""Tries smaller drafts side by side, and keeps the first that still fails."""

from __future__ import annotations

import ast
import asyncio
import itertools
from collections.abc import Callable, Iterator, Sequence

from triton_compat.matrix.shrinking import cuts, exact, trees
from triton_compat.matrix.shrinking.draft import Draft
from triton_compat.matrix.shrinking.exact import Step
from triton_compat.matrix.shrinking.predicate import Predicate

Steps = Callable[[Draft], Iterator[Step]]

# These need no check of the program's rightness, so they also serve a kernel that the interpreter cannot run.
_EXACT: Sequence[Steps] = (exact.dead_branches, exact.plain_names, exact.constants, exact.helpers, exact.variables)
# Those that remove much come early. Variables are written out last, since that leaves fewer places to cut at.
_COARSE: Sequence[Steps] = (
    cuts.grid, exact.dead_branches, exact.plain_names, cuts.effects, cuts.early_ends, exact.constants, exact.helpers,
    exact.parameters, exact.tuples, cuts.runs_of_statements, cuts.compounds, cuts.arguments_of_calls, cuts.assignments,
    cuts.statements,
)  # fmt: skip
_FINE: Sequence[Steps] = (cuts.numbers, exact.scalars, cuts.parts, cuts.options, exact.variables)


class Shrinker:
    """Keeps a draft that has failed in `best` at all times, so that it can be cancelled at any of them."""

    def __init__(self, draft: Draft, predicate: Predicate, tell: Callable[[Draft, int], None]) -> None:
        self.best = draft
        self._predicate, self._tell = predicate, tell
        self._tried: set[str] = set()
        self._described: Draft | None = None
        self._keep_unused = predicate.in_the_front_end

    async def run(self) -> None:
        """Take steps until none is left that keeps the failure. The first draft must fail as it is."""
        tidied = self._made(lambda own, in_copy: None)
        if tidied is not None and not await self._try([tidied]):
            self._keep_unused = True
        if not await self._predicate.allows_cuts(whole := self.best):
            await self._repeat(cuts.grid)  # the interpreter may only have been too slow for all its programs
            if self.best is whole or not await self._predicate.allows_cuts(self.best):
                self.best = whole
                return await self._rounds(_EXACT)
        await self._rounds(_COARSE)
        await self._rounds([*_FINE, *_COARSE])

    async def trim(self) -> None:
        """Shorten the tensors, once the kernel is as small as it gets."""
        if (ends := await self._predicate.ends(self.best)) and (draft := self._made(cuts.tensors(self.best, ends))):
            await self._try([draft])

    async def _rounds(self, kinds: Sequence[Steps]) -> None:
        before = None
        while before is not self.best:
            before = self.best
            for kind in kinds:
                await self._repeat(kind)

    async def _repeat(self, kind: Steps) -> None:
        """Take all steps of one kind.

        After a success the steps are listed anew. Those before it have just failed, and are passed over.
        """
        if self._described is not self.best:
            self._described = self.best
            self.best.learn(await self._predicate.describe(self.best))
        place = 0
        while True:
            made = ((at, self._made(step)) for at, step in enumerate(kind(self.best)) if at >= place)
            drafts = ((at, draft) for at, draft in made if draft is not None)
            while batch := dict(itertools.islice(drafts, self._predicate.width)):
                if await self._try([*batch.values()]):
                    place = next(at for at, draft in batch.items() if draft is self.best)
                    break
            else:
                return

    def _made(self, step: Step) -> Draft | None:
        """Return the draft that the step makes, if it is smaller and has not been tried."""
        draft = self.best.copy()
        step(draft, dict(zip(ast.walk(self.best.tree), ast.walk(draft.tree), strict=True)).__getitem__)
        trees.tidy(draft, keep_unused=self._keep_unused)
        if draft.size >= self.best.size or (key := draft.launch().id) in self._tried:
            return None
        self._tried.add(key)
        return draft

    async def _try(self, drafts: Sequence[Draft]) -> bool:
        outcomes = await asyncio.gather(*map(self._predicate.fails, drafts))
        failing = list(itertools.compress(drafts, outcomes))
        self.best = min(failing, key=lambda each: each.size, default=self.best)
        self._tell(self.best, len(self._tried))
        return bool(failing)
