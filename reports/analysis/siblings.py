"""Finds a configuration of a failing kernel that the same run saw working, which takes no search."""

from __future__ import annotations

from collections.abc import Iterator

from triton_compat.core.binaries import differences
from triton_compat.core.model import Config, Kernel, Result, Results, config_text

_OPTIONS = {"num_warps", "num_stages"}
_ONLY_WHEN_RUN = ("wrong", "flaky", "launch-error")


def working_sibling(failed: Result, results: Results) -> str | None:
    """Describe the nearest configuration that works, if there is one.

    It is another of the autotuner's configurations, or another case's launch that differs only in its options.
    """
    failure = failed.failure
    if failure is None or failure.config is None:
        return None
    config = failure.config
    signatures = {each.signature for each in failed.kernels if (each.name, each.config) == (failure.kernel, config)}
    on_a_gpu = failed.verdict in _ONLY_WHEN_RUN or failure.stage in ("launch", "test", "check")

    def siblings() -> Iterator[tuple[list[str], Kernel]]:
        place = failed.cell[1:]
        for result in (each for each in results.results if (each.environment, each.target, each.mode) == place):
            for kernel in result.kernels:
                works = kernel.verdict == "passed" or (kernel.verdict == "compiled" and not on_a_gpu)
                is_same = (kernel.name, kernel.file) == (failure.kernel, failure.kernel_file)
                if works and is_same and kernel.signature in signatures:
                    names = _differences(kernel.config, config)
                    if names and (set(names) <= _OPTIONS or (result.case == failed.case and kernel.tuned)):
                        yield names, kernel

    found = list({repr(kernel.config): (names, kernel) for names, kernel in siblings()}.values())

    def cost(kernel: Kernel) -> float:
        """Return how much worse a configuration's binary looks than the best of the others."""
        return max(sum(each.cost for each in differences(other, kernel)) for _, other in found)

    nearest = min(found, key=lambda each: (cost(each[1]), len(each[0])), default=None)
    if nearest is None:
        return None
    names, kernel = nearest
    good, bad = (config_text({name: each.get(name, "default") for name in names}) for each in (kernel.config, config))
    return f"In this run, {kernel.name} {kernel.verdict} with {good} in place of {bad}."


def _differences(one: Config, other: Config) -> list[str]:
    return [name for name in {**one, **other} if one.get(name) != other.get(name)]
