"""The details below the answer say why cells fail or are unknown, what changed, and what to try."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from rich.text import Text

from triton_compat.core.model import SEVERITY, Results
from triton_compat.core.ordering import environments_in_order, targets_in_order
from triton_compat.core.wording import counted, first_line, listed
from triton_compat.reports.analysis import baseline, completeness, summary
from triton_compat.reports.analysis.names import missing, place
from triton_compat.reports.analysis.siblings import working_sibling
from triton_compat.reports.pin import Pin
from triton_compat.reports.render import labels, measured, speed
from triton_compat.reports.render.terminal.text import FAILURE, Names, plain, styled

LAST_RANK = 7  # A detail of a later rank does not help to decide, even where there is room for it.
_HINT_RANK = 3  # The reader learns of three causes before learning what to try for the first.
_MOST_UNLISTED = 3  # The causes that fit on a screen name about this many failing kernels.
_LONGEST_MESSAGE = 196  # With its indent, this is two rows of the screen.


@dataclass(frozen=True, eq=False)
class Detail:
    """A detail is some lines that are shown together, or else counted.

    Lower ranks get room first, and rank 0 is always shown. The first detail of each kind that may change the reader's
    decision has rank 0, and the ranks of a kind rise the faster, the less its later details add.
    """

    noun: str  # what it is counted as
    rank: int
    lines: list[Text]
    under: Detail | None = None  # the detail without which it makes no sense


def details(results: Results, pinned: Pin, names: Names) -> Iterator[Detail]:
    """Yield all details, in the order in which they are printed."""
    yield from _changes(results, names)
    yield from _causes(results, names)
    yield from _missing_names(results, names)
    for index, (count, verdict, reason) in enumerate(labels.why_unknown(results)):
        lead = styled(verdict, f"{counted(count, 'cell')} {verdict}: ")
        yield Detail("reason", 3 * index, [lead + plain(first_line(reason, _LONGEST_MESSAGE - len(lead)))])
    yield from _movements("drift", measured.drifts(results), names)
    yield from _times(results)
    yield from _movements("slowdown", measured.slowdowns(results), names)
    for index, jump in enumerate(results.jumps):
        yield Detail("changed kernel", 3 + index, [plain(jump, "yellow")])
    if remarks := [text for name, text in labels.remarks(results).items() if name != "drifted"]:
        yield Detail("note", 3, [plain(f"{'; '.join(remarks)}.")])
    if results.results and not completeness.is_lone_shard(results):
        told = results.required.notes if results.required else []
        yield from (Detail("hint", 2, [plain(line, "cyan")]) for line in pinned.advice if line not in told)


def _changes(results: Results, names: Names) -> Iterator[Detail]:
    if results.comparison is None:
        return
    for index, each in enumerate(each for each in baseline.noteworthy(results.comparison) if each.change != "fixed"):
        was = f"{each.before} on {each.against}, " if each.before else ""
        now = f"{each.after} on {names[each.environment]}"
        yield Detail("change", index, [styled(each.change) + plain(f" {each.case}, {each.target}: {was}now {now}")])
    for index, lost in enumerate(baseline.dropped(results)):
        yield Detail("change", 2 * index, [styled("missing") + plain(f" {lost.kind} {lost.name} {lost.account}")])


def _causes(results: Results, names: Names) -> Iterator[Detail]:
    """Yield the causes. Those that an upgrade meets come first: of the newest environment, and then the gravest."""
    targets, advised, by_age = targets_in_order(results), set[str](), environments_in_order(results)
    groups = sorted(
        summary.failure_groups(results),
        key=lambda group: (-by_age.index(group.environments[-1]), -SEVERITY[group.verdict]),
    )
    kernels = labels.failed_kernels(result for group in groups for result in group.results)
    if len(kernels) > _MOST_UNLISTED:
        yield Detail("list", 0, [plain(f"{len(kernels):,} kernels fail somewhere: {listed(kernels, 6)}.", FAILURE)])
    for index, group in enumerate(groups):
        failing = [target for target in targets if any(result.target == target for result in group.results)]
        only = f" for {listed(failing, 4)}" if failing != targets else ""
        title = plain(f"{counted(len(group.results), 'cell')}{only}: {labels.cause_of(group).title}", FAILURE)
        message = first_line(group.failure.message, _LONGEST_MESSAGE)
        is_the_kernel = all(case.endswith(f"::{group.failure.kernel}") for case in group.cases)  # as under `check`
        cases = "" if is_the_kernel else f"in {listed(group.cases, 1)}"
        facts = filter(None, [message, labels.whereabouts(group), cases])
        lines = [Text.assemble(title, " ", plain(labels.history(group, names))), *(plain(f"    {it}") for it in facts)]
        yield (cause := Detail("cause", index, lines))
        if index <= LAST_RANK:  # The search for a working configuration reads every cell.
            yield from _hint(working_sibling(group.results[0], results), cause, advised)
            yield from _hint(labels.advice(group.results[0]), cause, advised)


def _missing_names(results: Results, names: Names) -> Iterator[Detail]:
    advised = set[str]()
    for index, each in enumerate(missing(results)):
        lacking = listed((names[environment.id] for environment in each.environments), 6)
        title = f"{each.name} is missing from {lacking}, and is used on {counted(len(each.uses), 'line')}."
        yield (name := Detail("missing name", 2 * index, [plain(title, "yellow")]))
        for rank, use in enumerate(each.uses, name.rank + 1):
            yield Detail("use", rank, [plain(f"    {place(use)}")], name)
        yield from _hint(each.advice, name, advised)


def _hint(advice: str | None, under: Detail, advised: set[str]) -> Iterator[Detail]:
    """Yield the advice, unless an earlier detail has had the same."""
    if advice and advice not in advised:
        advised.add(advice)
        yield Detail("hint", under.rank + _HINT_RANK, [plain(f"    {advice}", "cyan")], under)


def _times(results: Results) -> Iterator[Detail]:
    """Yield each environment's total and its kernels. Only the total that rose the most is always shown."""
    accounts = speed.accounts(results)
    worst_first = sorted(accounts, key=lambda each: -each.speed.rise / (each.speed.before or 1))
    for account in accounts:
        behind = worst_first.index(account)
        yield (total := Detail("total time", behind + 2 if behind else 0, [plain(account.headline)]))
        # Losses and gains are ranked apart, so that a gain is shown even where the losses would fill the screen.
        ranks = {True: total.rank + 2, False: total.rank + 3}
        for kernel, text in account.kernels:
            slower = kernel.rise > 0
            line = plain(f"    {kernel.kernel} {text}", "yellow" if slower else "green")
            yield Detail("changed kernel", ranks[slower], [line], total)
            ranks[slower] += 2


def _movements(noun: str, movements: list[measured.Movement], names: Names) -> Iterator[Detail]:
    for index, each in enumerate(movements):
        line = plain(f"{each.result.case} on {names[each.result.environment]}: {each.text}.", "yellow")
        yield Detail(noun, 3 * index, [line])
