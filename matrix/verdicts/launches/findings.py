"""What there is to say of one launch in each cell that made it."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from triton_compat.core.model import Finding, Outcome, config_text
from triton_compat.core.ordering import age
from triton_compat.core.wording import percent
from triton_compat.harness.protocol.events import Replay
from triton_compat.matrix.verdicts.launches import gaps, sides, witnesses
from triton_compat.matrix.verdicts.launches.gaps import Gap
from triton_compat.matrix.verdicts.launches.sides import Ruling, Trust
from triton_compat.matrix.verdicts.launches.witnesses import Witness
from triton_compat.reports.analysis.drift import is_anchor

ALONE = "there is nothing to compare it with"


class Hearing:
    """Of one launch, among the cells of one case."""

    def __init__(self, group: list[Witness], key: str, trust: Trust) -> None:
        self.present = [each for each in group if key in each.own]
        self._key, self._trust = key, trust
        self._gap = functools.cache(lambda one, other: witnesses.gap(one, other, key))
        self._defeats = {each: list(self._losses(each)) for each in self.present}

    def finding(self, witness: Witness) -> Finding | None:
        """None if it was compared, and all is well."""
        replay = witness.own[self._key]
        if replay.obstacle:
            return self._unjudged(witness, Gap("unknown", why=replay.obstacle))
        alike = [other for other in self._others(witness) if self._gap(witness, other).kind == "none"]
        for loser in (witness, *alike):  # another with the same outputs may have been compared on better inputs
            for winner, ruling in self._defeats[loser]:
                if not self._defeats[winner] and winner is not witness and not self._gap(witness, winner).agrees:
                    return self._apart("wrong", witness, winner, self._gap(loser, winner), ruling.words(winner.name))
        return self._against_itself(witness) or self._against_the_rest(witness)

    def is_suspect(self, witness: Witness) -> bool:
        """Whether replays on shared inputs, with variants, would settle more than is known."""
        found = [self._gap(witness, other) for other in self.present if other is not witness]
        unsettled = any(gap.kind == "large" or gap.why == gaps.OTHER_INPUTS for gap in found)
        return unsettled or self._against_itself(witness) is not None

    @property
    def has_a_reference(self) -> bool:
        """Whether a reference tells the right side from the wrong, so that variants could add nothing."""
        verdicts = {each.verdict for each in self.present}
        checked = all(each.own[self._key].referenced for each in self.present)
        return checked and "passed" in verdicts and verdicts <= {"passed", "wrong", "flaky"}

    def _others(self, witness: Witness) -> list[Witness]:
        return [other for other in self.present if other is not witness]

    def _side(self, witness: Witness, against: Witness) -> list[Witness]:
        others = [other for other in self._others(witness) if other is not against]
        return [witness, *(o for o in others if self._gap(witness, o).agrees and not self._gap(against, o).agrees)]

    def _ruling(self, witness: Witness, other: Witness) -> Ruling | None:
        return sides.rule(self._side(witness, other), self._side(other, witness), self._key, self._trust)

    def _losses(self, witness: Witness) -> Iterator[tuple[Witness, Ruling]]:
        """To whom, with this run's newest first: that is the one to name, and to take outputs from."""
        for other in sorted(self._others(witness), key=lambda each: not each.in_baseline)[::-1]:
            if self._gap(witness, other).kind == "large":
                ruling = self._ruling(witness, other)
                if ruling and not ruling.for_first:
                    yield other, ruling

    def _against_the_rest(self, witness: Witness) -> Finding | None:
        others = self._others(witness)
        for other in others:
            if (gap := self._gap(witness, other)).kind != "large":
                continue
            ruling = self._ruling(witness, other)
            if ruling is None or self._defeats[witness]:
                return self._apart("drifted", witness, other, gap, "Nothing says which of the two is right")
            if not ruling.on_evidence and all(each.in_baseline for each in self._side(other, witness)):
                return self._apart("drifted", witness, other, gap, ruling.words(witness.name))
        anchor = self._anchor(witness)
        if anchor is not None and (gap := self._gap(witness, anchor)).kind == "small":
            edited = witness.own[self._key].source != anchor.own[self._key].source
            return self._apart("drifted", witness, anchor, gap, "Its source is not the same" if edited else "")
        found = [self._gap(witness, other) for other in others]
        if any(gap.kind != "unknown" for gap in found) or (not found and witness.opinions(self._key)):
            return None
        return self._unjudged(witness, found[-1] if found else Gap("unknown", why=ALONE))

    def _anchor(self, witness: Witness) -> Witness | None:
        """As for outputs: `--anchor`, else the oldest that is not wrong. The anchor itself meets the baseline."""
        wanted = self._trust.anchor
        ranked = sorted(
            (each for each in self.present if not self._defeats[each] and not each.own[self._key].obstacle),
            key=lambda each: (not (wanted and is_anchor(each.environment, wanted)), age(each.environment)),
        )
        if ranked and ranked[0] is witness:
            ranked = [each for each in ranked if each.in_baseline]
            ranked.sort(key=lambda each: each.environment.id != witness.environment.id)
        return ranked[0] if ranked else None

    def _against_itself(self, witness: Witness) -> Finding | None:
        replay, opinions = witness.best(self._key), witness.opinions(self._key)
        against = [each for each in opinions if gaps.between(replay, each).kind == "large"]
        if not against or (witness.own[self._key].referenced and witness.verdict == "passed"):
            return None
        backing = _warps([replay, *(each for each in opinions if gaps.between(replay, each).agrees)])
        rival = max(against, key=lambda one: _warps([each for each in against if gaps.between(one, each).agrees]))
        opposing = _warps([each for each in against if gaps.between(rival, each).agrees])
        vouched = any(
            self._gap(witness, other).agrees and sides.is_consistent(other, self._key)
            for other in self._others(witness)
        )
        outcome: Outcome
        if vouched or backing > opposing:
            outcome, why = "warning", "The launch that the test made has other results on its side"
        elif opposing > backing:
            outcome, why = "wrong", f"That is trusted because {opposing} other numbers of warps agree on it"
        else:
            outcome, why = "drifted", "Either one is miscompiled, or the kernel needs its options"
        options = {
            name: value for name, value in rival.kernel.config.items() if replay.kernel.config.get(name) != value
        }
        gap = gaps.between(replay, rival)
        return self._finding(outcome, witness, gap, _account(gap, f"with {config_text(options)}", why), None)

    def _apart(self, outcome: Outcome, witness: Witness, other: Witness, gap: Gap, why: str) -> Finding:
        return self._finding(outcome, witness, gap, _account(gap, f"on {other.name}", why), other.id)

    def _unjudged(self, witness: Witness, gap: Gap) -> Finding:
        return self._finding("unjudged", witness, gap, gap.why, None)

    def _finding(self, outcome: Outcome, witness: Witness, gap: Gap, text: str, against: str | None) -> Finding:
        kernel = witness.own[self._key].kernel
        figures = (float(f"{figure:.2g}") for figure in (gap.distance, gap.explained))
        return Finding(outcome, self._key, kernel.name, kernel.config, text, gap.argument, against, *figures)


def _warps(replays: list[Replay]) -> int:
    """Launches that differ in stages alone have the same layouts, and so share most faults."""
    return len({replay.kernel.config.get("num_warps") for replay in replays})


def _account(gap: Gap, where: str, why: str) -> str:
    explained = f"rounding and noise explain {percent(gap.explained)}" if gap.explained else "no rounding explains it"
    return f"differs by {percent(gap.distance)} from what it is {where}, and {explained}" + (f". {why}" if why else "")
