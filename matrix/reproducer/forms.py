"""Makes the texts that a reproducer may have. A run of each shows which is the shortest that fails."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from packaging.version import Version

from triton_compat.core.model import Environment
from triton_compat.harness.protocol.launches import Launch, element_type
from triton_compat.matrix import targets
from triton_compat.matrix.environments.store.recipes import tools_for
from triton_compat.matrix.reproducer import script
from triton_compat.matrix.reproducer.saved import SavedData
from triton_compat.matrix.reproducer.subject import Subject

_REPEATS = 500  # of a race; the comparison saw it in at most 64 runs, and this leaves room for chance
_TENSOR = re.compile(r"make_tensor\(torch\.(\w+), (.*?)(, offset=\d+)?\)")


class _Compiling(NamedTuple):
    imports: list[str]
    source: list[str]  # the arguments of `ASTSource`, after the kernel
    options: str


def texts(launch: Launch, data: SavedData | None, subject: Subject, environment: Environment) -> Iterator[str]:
    """Yield the texts for this environment, the shortest first. The last makes a real launch.

    They depend on the environment because `triton.compile` has other arguments in each release.
    """
    target = subject.result.target
    if data is not None:
        yield _with_data(data, subject, environment)
        return
    for form in _compiling(launch, environment, target) if subject.failure.stage not in ("load", "launch") else ():
        yield script.render(launch, environment, target, "compile.py.jinja", form=form)
    yield script.render(launch, environment, target)


def _with_data(data: SavedData, subject: Subject, environment: Environment) -> str:
    launch, finding, interpreted = data.launch, data.finding, subject.result.mode == "interpret"
    names, views = launch.array_names, iter(launch.views)

    def from_file(_: re.Match[str]) -> str:
        view = next(views)
        dtype, shape, strides = map(ast.unparse, ast.parse(view.layout, mode="eval").body.args)  # type: ignore[attr-defined]
        if view.storage is None:
            return f"torch.empty({shape}, dtype={dtype}, device=DEVICE)"
        return f"tensor({json.dumps(names[view.storage])}, {view.start}, {dtype}, {shape}, {strides})"

    made = re.compile(r"make_tensor\([\w.]+, \([^)]*\), \([^)]*\)(, offset=\d+)?\)")
    output = names.index(f"argument {finding.argument}") if finding else 0
    trusted = f"Triton {data.trusted.triton}" if data.trusted else "another number of warps"
    return script.render(
        replace(launch, variables=launch.variables | ({"TRITON_INTERPRET": "1"} if interpreted else {})),
        environment,
        subject.result.target,
        "numbers.py.jinja",
        [each for each in tools_for(str(environment.triton), interpreted) if each.startswith("numpy")][-1:],
        values={name: made.sub(from_file, value) for name, value in launch.values.items()},
        interpreted=interpreted,
        finding=finding,
        output=finding and names[output],
        dtype=finding and launch.storages[output].dtype,
        limit=finding and 2 * finding.explained,  # a wrong launch is at least twice as far again
        trusted=trusted if len(data.files) > 1 else None,
        repeats=_REPEATS,
    )


def _compiling(launch: Launch, environment: Environment, name: str) -> Iterator[_Compiling]:
    """Yield the calls of `triton.compile` that stand for the launch.

    The first says nothing of alignment, which suits many releases. The second says what a launch would say of it.
    """
    release, target, given = Version(str(environment.triton)).release[:2], targets.target(name), launch.values
    types = {each: _type_of(given.get(each, ""), each in launch.constants) for each in launch.parameters}
    types |= {each: kind for each, kind in launch.types.items() if each in types}
    if release < (2, 2) or None in types.values():
        return
    fixed = {each: given[each] for each, kind in types.items() if kind == "constexpr"}
    source = [json.dumps(types)]
    if fixed:
        source.append("{" + ", ".join(f'"{key}": {value}' for key, value in fixed.items()) + "}")
    backend = ("hip", name) if target.maker == "amd" else ("cuda", target.capability)
    imports = ["from triton.backends.compiler import GPUTarget"] if release >= (3, 0) else []
    options = f"target=GPUTarget{(*backend, target.warp_size)}" if imports else f"target={backend}"
    if rest := ", ".join(f'"{key}": {value}' for key, value in given.items() if key not in types):
        options += f", options={{{rest}}}"
    options = options.replace("'", '"')
    yield _Compiling(imports, source, options)
    aligned = [place for place, each in enumerate(types) if each not in fixed and _is_aligned(given[each])]
    if release >= (3, 3):
        hints = f'{{(place,): [["tt.divisibility", 16]] for place in {aligned}}}'
    elif release == (3, 2):
        imports = ["from triton.backends.compiler import AttrsDescriptor, GPUTarget"]
        hints = f"AttrsDescriptor.from_hints(dict.fromkeys({aligned}, 16))"
    else:
        hints = f"triton.compiler.AttrsDescriptor(divisible_by_16={aligned})"
    if aligned:
        yield _Compiling(imports, [*source, f"attrs={hints}"], options)


def _type_of(value: str, is_constant: bool) -> str | None:
    """Return the type of an argument in a signature, or None for what only a launch can pass, such as a descriptor."""
    if not value or (is_constant and "make_tensor" in value):
        return None
    if is_constant or value in ("1", "None"):
        return "constexpr"
    if found := _TENSOR.fullmatch(value):
        return f"*{element_type(found[1])}"
    if re.fullmatch(r"-?\d+", value):
        return "i32" if abs(int(value)) < 2**31 else "i64"
    return "i1" if value in ("True", "False") else "fp32" if re.fullmatch(r"[-\d.e+]+", value) else None


def _is_aligned(value: str) -> bool:
    return int(value) % 16 == 0 if value.isdigit() else value.startswith("make_tensor") and "offset=" not in value
