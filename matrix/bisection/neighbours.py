"""Compiles the case's kernels alone on the two neighbouring builds, and says where their IR first differs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from triton_compat.core.errors import CompatError
from triton_compat.core.model import Kernel, Result
from triton_compat.harness.protocol.launches import Launch, Try
from triton_compat.matrix.bisection.bisection import BuildResult, Neighbours
from triton_compat.matrix.bisection.ir import STAGES, Divergence, first_difference
from triton_compat.matrix.environments import Store, home
from triton_compat.matrix.execution.concurrency import run_until_interrupted
from triton_compat.matrix.launches.servers import Servers
from triton_compat.matrix.rerun import load_launch
from triton_compat.matrix.settings import Settings
from triton_compat.matrix.targets import Platform, target

# Two minor releases are months apart, so their IR nearly always differs in many places. The first few are shown.
_MOST_LINES = 40
_WIDEST_LINE = 200


class _Compiled(NamedTuple):
    ir: dict[str, str]  # the text of each stage that the compiler finished
    failed: bool


def describe_ir(found: Neighbours, folder: Path, settings: Settings) -> Iterator[str]:
    """Yield a line on each kernel that may be at fault, and then the difference in the earliest stage."""
    good, bad = found.good_and_bad
    assert good.result is not None and bad.result is not None
    if bad.result.mode == "interpret":
        yield "The interpreter makes no IR to compare."
        return
    if not (suspects := _suspects(bad.result)):
        yield "No kernel was reached, so there is no IR to compare."
        return
    servers, platform = Servers(settings, "bisect", folder, folder), Platform("compile", target(bad.result.target))
    launches: dict[str, tuple[Launch, Launch]] = {}
    for name, (launch, kernel) in suspects.items():
        try:
            theirs = _counterpart(good.result, kernel) or launch
            launches[name] = load_launch(folder, theirs), load_launch(folder, launch)
        except CompatError as error:
            yield f"{name}: the IR could not be compared: {error}"
    on_good, on_bad = (
        _compile([pair[side] for pair in launches.values()], build, servers, platform, folder)
        for side, build in enumerate((good, bad))
    )
    differences = []
    for name, of_good, of_bad in zip(launches, on_good, on_bad, strict=True):
        if not of_good.ir or not (of_bad.ir or of_bad.failed):
            yield f"{name}: the IR could not be compared, because the kernel does not compile outside its test."
            continue
        ir = {good.name: of_good.ir, bad.name: of_bad.ir}
        difference = first_difference({each.name: ir[each.name] for each in (found.before, found.after)})
        yield f"{name}: {_summary(difference, bad.name, of_bad, platform)}"
        if difference and difference.lines:
            differences.append(difference)
    if differences:
        lines = min(differences, key=lambda each: STAGES.index(each.stage)).lines
        yield from (f"  {line.expandtabs(4)[:_WIDEST_LINE]}" for line in lines[:_MOST_LINES])
        if len(lines) > _MOST_LINES:
            yield f"  ... and {len(lines) - _MOST_LINES} more lines"


def _suspects(bad: Result) -> dict[str, tuple[str, Kernel | None]]:
    """Return the stored launch of the kernel that failed, by its name. Wrong numbers may come from any kernel."""
    failure = bad.failure
    blamed = [k for k in bad.kernels if failure and (k.name, k.config) == (failure.kernel, failure.config)]
    if failure and failure.kernel and failure.launch and bad.verdict != "wrong":
        return {failure.kernel: (failure.launch, blamed[0] if blamed else None)}
    one_of_each: dict[str, tuple[str, Kernel | None]] = {}
    for kernel in blamed + bad.kernels:
        if kernel.launch and not kernel.skipped:
            one_of_each.setdefault(kernel.name, (kernel.launch, kernel))
    return one_of_each


def _counterpart(good: Result, kernel: Kernel | None) -> str | None:
    """Return the good build's own launch of this kernel, since a library may choose its source by Triton's version."""
    wanted = kernel and (kernel.name, kernel.config, kernel.signature)
    return next((each.launch for each in good.kernels if (each.name, each.config, each.signature) == wanted), None)


def _compile(
    launches: Sequence[Launch], build: BuildResult, servers: Servers, platform: Platform, folder: Path
) -> list[_Compiled]:
    """Try each launch without a GPU, and read the stages that it adds to a cache which began empty."""
    cache = folder / "caches" / build.environment.id
    compiled: list[_Compiled] = []

    async def try_each() -> None:
        try:
            await server.start()  # which compiles a kernel of its own
            for launch in launches:
                earlier = set(cache.rglob("*"))
                result = (await server.ask(Try(launch))).result
                files = (each for each in set(cache.rglob("*")) - earlier if each.suffix[1:] in STAGES)
                ir = {each.suffix[1:]: each.read_text(errors="replace") for each in files}
                compiled.append(_Compiled(ir, result.standing == "fails"))
        finally:
            await server.close()

    with Store(home()).provide(build.column) as built:
        server = servers.helper(replace(built, triton_cache=cache), platform)
        run_until_interrupted(try_each())
    return compiled


def _summary(difference: Divergence | None, bad_name: str, bad: _Compiled, platform: Platform) -> str:
    if difference is None:
        return f"the IR is the same at every stage that was reached, up to {max(bad.ir, key=STAGES.index)}."
    if difference.stopped:
        return f"the first IR stage that differs is {difference.stage}, which {difference.stopped} does not finish."
    stages = (*STAGES[:3], "amdgcn" if platform.target.maker == "amd" else "ptx")
    unfinished = next((stage for stage in stages if stage not in bad.ir), None)
    stops = f" {bad_name} then fails to make {unfinished}." if unfinished else ""
    return f"the first IR stage that differs is {difference.stage}.{stops}"
