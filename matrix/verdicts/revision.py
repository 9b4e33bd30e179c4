"""The verdict that takes two results of one cell to tell: `flaky`."""

from msgspec.structs import replace

from triton_compat.core.model import SEVERITY, Result


def after_repeat(first: Result, second: Result) -> Result:
    if first.verdict == second.verdict:
        return second
    worse = max(first, second, key=lambda result: SEVERITY[result.verdict])
    worse = replace(worse, notes=[*worse.notes, f"It was {first.verdict}, and {second.verdict} when run again"])
    if {first.standing, second.standing} == {"holds", "fails"}:
        return replace(worse, verdict="flaky", sometimes=worse.sometimes or worse.verdict)
    return worse
