"""Tells which autotune configurations are to blame for outputs that `compare` found wrong while it forced each in turn.

While one kernel's configuration is forced, the case's other kernels run too. So a wrong output speaks against that
configuration only if another one of the same kernel makes the output right, or if the case has no other kernel.
"""

from __future__ import annotations

from triton_compat.harness.protocol import events
from triton_compat.matrix.verdicts.facts import Facts


def incriminating(facts: Facts) -> list[events.Numbers]:
    """Return the failed checks that speak against the configuration which was forced in them."""
    checks = facts.all(events.Numbers)
    mended = {(check.name, _function(check.kernel)) for check in checks if check.kernel and check.within}
    is_alone = len({_function(each.kernel) for each in facts.all(events.Kernel)}) == 1
    return [
        check
        for check in checks
        if check.kernel and not check.within and (is_alone or (check.name, _function(check.kernel)) in mended)
    ]


def culprit(facts: Facts) -> events.KernelId | None:
    """Return a wrong configuration of the one kernel that accounts for every wrong output, if there is one."""
    found = incriminating(facts)
    kernels = {_function(check.kernel) for check in found if check.kernel}
    wrong = {check.name for check in facts.all(events.Numbers) if not check.within}
    return found[0].kernel if len(kernels) == 1 and wrong == {check.name for check in found} else None


def _function(kernel: events.KernelId) -> object:
    return kernel.name, kernel.source and kernel.source.file
