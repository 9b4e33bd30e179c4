"""Makes the trials of a kernel of `check` or `replay`. There is no program to run, so its launches are changed."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from triton_compat.core.errors import UsageError
from triton_compat.core.model import Result, Results
from triton_compat.harness.protocol import rewriting
from triton_compat.harness.protocol.changes import OPTIONS, Change, LaunchSite, specialised
from triton_compat.harness.protocol.launches import Launch, Offer, Place
from triton_compat.matrix.environments import Column
from triton_compat.matrix.launches import stored
from triton_compat.matrix.launches.places import case_of
from triton_compat.matrix.launches.stored import Stored
from triton_compat.matrix.launches.tryout import Tryout
from triton_compat.matrix.settings import Settings
from triton_compat.matrix.targets import choose_mode, platforms

_FLAGS = ("False", "True")


def launches_of(cells: Sequence[Result], folder: Path) -> tuple[Stored, ...]:
    cases = {cell.case for cell in cells}
    return tuple(each for each in stored.read(folder).launches if case_of(each.launch) in cases)


def require_changeable(launches: Sequence[Stored], *, with_data: bool) -> None:
    for each in launches:
        name = each.launch.name
        if each.launch.tuning or each.launch.site is None:
            raise UsageError(
                f"an autotuner or torch.compile chooses the options of {name}, so workaround needs the results of"
                " `run`, on a test or a script that launches it"
            )
        if with_data and each.data is None:
            raise UsageError(f"this shows only when {name} runs. Check the command again with --keep-data")


async def results(
    settings: Settings, columns: Sequence[Column], launches: Sequence[Stored], changes: Sequence[Change], scratch: Path
) -> Results:
    """Try the changed launches in the columns, and return the results of the first. The last one is trusted."""
    tryout = Tryout(settings, platforms(settings, *choose_mode(settings))[:1], scratch, lambda line: None)
    # The folder has shown that these records are sound, so a failure to compile counts.
    changed = [replace(_changed(each.launch, changes), failed=tryout.live is None) for each in launches]
    tryout.launches = {launch.id: launch for launch in changed}
    try:
        await tryout.build(columns)
        for launch, each in zip(changed, launches, strict=True) if tryout.live and tryout.built else ():
            await tryout.run(Offer(launch, None, None), each.source, tryout.built[-1])
        await tryout.compile_all()
    finally:
        await tryout.close()
    found = tryout.results(None, [], "workaround", complete=True)
    found.results = [each for each in found.results if each.environment == found.environments[0].id]
    return found


def sites(launches: Sequence[Stored], changes: Sequence[Change]) -> list[LaunchSite]:
    """Describe the launches as a worker would. Their grids are recorded ones, so none follows a block."""
    found = []
    for original in (each.launch for each in launches if not each.launch.tuning):
        launch = _changed(original, changes)
        if launch.site and (defined := launch.defined_at):
            integers = {name: int(value) for name, value in launch.values.items() if value.isdigit()}
            values = integers | {name: text == "True" for name, text in launch.values.items() if text in _FLAGS}
            passed = {name: values[name] for name in (*OPTIONS, *launch.constants) if name in values}
            where = launch.site.file, launch.site.line, defined.file, defined.line
            site = LaunchSite(launch.name, *where, launch.parameters, passed, given=list(original.values))
            site.specialised = specialised(
                {it: integers[it] for it in launch.parameters if it in integers.keys() - passed}
            )
            for text in launch.definitions:
                if (place := _place(text, launch)) and (function := rewriting.function_in(text)):
                    site.hints += rewriting.without_hints(function, place.file, place.line)
                    site.ones += [
                        it for it in rewriting.integer_types(function) if place == defined and integers.get(it) == 1
                    ]
            found.append(site)
    return found


def _changed(launch: Launch, changes: Sequence[Change]) -> Launch:
    """Return the launch with the changes. It loses its own value of any variable that a switch sets."""

    def edited(text: str) -> str:
        own = [each for each in changes if Place(each.file, each.line) == _place(text, launch)]
        return rewriting.rewritten(text, own) if own else text

    place = launch.site and (launch.name, launch.site.file, launch.site.line)
    values = launch.values
    for change in (each for each in changes if (each.kernel, each.file, each.line) == place):
        given = values.get(change.name, "")
        if (value := change.applied_to(int(given) if given.isdigit() else None)) is not None:
            values[change.name] = str(value)
    arguments = [values.pop(name) for name in launch.parameters[: len(launch.arguments)]]
    switches = {each.name for each in changes if each.kind == "switch"}
    variables = {name: value for name, value in launch.variables.items() if name not in switches}
    definitions = list(map(edited, launch.definitions))
    return replace(launch, arguments=arguments, keywords=values, variables=variables, definitions=definitions)


def _place(definition: str, launch: Launch) -> Place | None:
    name = re.search(r"^def (\w+)", definition, re.MULTILINE)
    return launch.places.get(name[1]) if name else None
