"""Says a change in words, and as the edit of the user's source that it stands for."""

from __future__ import annotations

import ast
import difflib
import json
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.util import decode_source
from itertools import chain
from pathlib import Path

from triton_compat.core.model import config_text
from triton_compat.harness.protocol.changes import Change, LaunchSite
from triton_compat.harness.protocol.rewriting import IN_THE_TEXT, Splice, end, function_in, spliced, splices_for, start


@dataclass(frozen=True)
class Edit:
    """Holds the changes to one launch or decorator. `diff` is empty if the source is too indirect to be rewritten."""

    file: str
    line: int
    sentences: list[str]
    diff: list[str]


def in_words(changes: Sequence[Change], launches: Sequence[LaunchSite]) -> list[str]:
    """Say each change as a phrase, with its place. Changes that go into one list or dictionary share theirs."""
    phrases = (
        _sentence(each, changes, launches) + (f" [{place(each.file, each.line)}]" if each.file else "")
        for each in changes
    )
    return list(dict.fromkeys(phrases))


def place(file: str, line: int) -> str:
    return f"{os.path.relpath(file) if Path(file).is_relative_to(Path.cwd()) else file}:{line}"


def _sentence(change: Change, changes: Sequence[Change], launches: Sequence[LaunchSite]) -> str:
    assignment = f"{change.name}={change.value}"
    if change.kind == "flex":
        options = {each.name: each.value for each in changes if each.kind == "flex"}
        return f"call flex_attention with kernel_options={json.dumps(options)}"
    if change.kind == "general":
        names = [each.name for each in changes if (each.kind, each.kernel) == ("general", change.kernel)]
        return f"give {change.kernel} do_not_specialize={json.dumps(names)}"
    if change.kind == "hint":
        return f"give the tl.range of {change.kernel} {assignment}"
    if change.kind == "switch":
        return f"set the environment variable {assignment}"
    if change.kind == "argument":
        return f"launch {change.kernel} with {assignment}{' at most' if change.at_most else ''}"
    if change.kind == "constant":
        return f"make {change.name}, which is always 1, a constexpr of {change.kernel}"
    if change.kind == "configurations":
        return f"give every autotune configuration of {change.kernel} {assignment}"
    configurations = _launch_of(change, launches).configurations
    if change.name:
        which = " or ".join(f"{change.name}={value}" for value in _dropped_values(change, configurations))
    else:
        which = " or ".join(f"({config_text({**configurations[position]})})" for position in change.dropped)
    share = f"{len(change.dropped)} of {len(configurations)}"
    return f"drop the autotune configurations of {change.kernel} that have {which} ({share})"


def edits(changes: Sequence[Change], launches: Sequence[LaunchSite]) -> list[Edit]:
    places: dict[tuple[str, int], list[Change]] = defaultdict(list)
    for change in changes:
        places[change.file, change.line].append(change)
    return [_edit(*where, own, launches) for where, own in places.items()]


def _edit(file: str, line: int, changes: list[Change], launches: Sequence[LaunchSite]) -> Edit:
    sentences = list(dict.fromkeys(_sentence(change, changes, launches) for change in changes))
    try:
        source = decode_source(Path(file).read_bytes())
        function = function_in(source, line)
    except (OSError, SyntaxError, ValueError):  # a switch has no file, and nor has generated code
        return Edit(file, line, sentences, [])
    in_text, others = ([each for each in changes if (each.kind in IN_THE_TEXT) == side] for side in (True, False))
    each_changes = [_splices(change, _launch_of(change, launches), source) for change in others]
    is_whole = all(each_changes) and all(function and splices_for(function, [change]) for change in in_text)
    if not is_whole or (len(others) > 1 and any(change.kind == "drop" for change in others)):
        return Edit(file, line, sentences, [])
    found = [*chain(*each_changes), *(splices_for(function, in_text) if function else ())]
    before, after = source.split("\n"), spliced(source, found).split("\n")
    diff = [each for each in list(difflib.unified_diff(before, after, n=0, lineterm=""))[2:] if each[0] != "@"]
    return Edit(file, min(splice.start[0] for splice in found), sentences, diff)


def _launch_of(change: Change, launches: Sequence[LaunchSite]) -> LaunchSite:
    where = (change.file, change.line)
    own = (each for each in launches if where in ((each.file, each.line), (each.kernel_file, each.kernel_line)))
    return next(each for each in own if each.kernel == change.kernel)


def _dropped_values(change: Change, configurations: list[dict[str, int]]) -> list[int]:
    return sorted({configurations[position][change.name] for position in change.dropped})


def _splices(change: Change, launch: LaunchSite, source: str) -> list[Splice]:
    if change.kind == "argument":
        calls = [
            node
            for node in ast.walk(ast.parse(source))
            if isinstance(node, ast.Call)
            and isinstance(node.func, ast.Subscript)
            and node.lineno <= change.line <= end(node)[0]
        ]
        return _pass(calls[0], change, launch.parameters, change.name in launch.given) if len(calls) == 1 else []
    configs = _configs(function_in(source, change.line))
    if configs is None:
        return []
    return _drop(configs, change, launch) if change.kind == "drop" else _set_in_each(configs, change)


def _pass(call: ast.Call, change: Change, parameters: Sequence[str], was_passed: bool) -> list[Splice]:
    """Give a call the argument. One that came through `*` or `**` cannot be rewritten here."""
    named = {keyword.arg: keyword.value for keyword in call.keywords}
    if not any(isinstance(argument, ast.Starred) for argument in call.args):
        named.update(zip(parameters, call.args, strict=False))
    if given := named.get(change.name):
        if change.at_most and not isinstance(given, ast.Constant):
            return [Splice(start(given), start(given), "min("), Splice(end(given), end(given), f", {change.value})")]
        return [Splice(start(given), end(given), str(change.value))]
    if was_passed:
        return []
    keyword = f"{change.name}={change.value}"
    if call.keywords:
        last = max(map(end, call.keywords))
        return [Splice(last, last, f", {keyword}")]
    if call.args:
        return [Splice(end(call.args[-1]), end(call.args[-1]), f", {keyword}")]
    return []


def _configs(function: ast.FunctionDef | None) -> ast.expr | None:
    """Return the expression that the kernel's `@autotune` takes its configurations from."""
    for decorator in function.decorator_list if function else ():
        if isinstance(decorator, ast.Call) and ast.unparse(decorator.func).endswith("autotune"):
            given = [keyword.value for keyword in decorator.keywords if keyword.arg == "configs"] + decorator.args
            return next(iter(given), None)
    return None


def _drop(configs: ast.expr, change: Change, launch: LaunchSite) -> list[Splice]:
    if isinstance(configs, ast.List) and len(configs.elts) == len(launch.configurations):
        return list(_without(configs, change.dropped))
    if not change.name:
        return []
    values = _dropped_values(change, launch.configurations)
    if isinstance(configs, ast.ListComp) and isinstance(variable := _value_in(configs.elt, change.name), ast.Name):
        for loop in configs.generators:
            if ast.unparse(loop.target) == variable.id and isinstance(loop.iter, ast.List | ast.Tuple):
                items = [item.value for item in loop.iter.elts if isinstance(item, ast.Constant)]
                if len(items) == len(loop.iter.elts):
                    kept = [item for item in items if item not in values]
                    text = repr(kept if isinstance(loop.iter, ast.List) else tuple(kept))
                    return [Splice(start(loop.iter), end(loop.iter), text)]
    field = f"c.{change.name}" if change.name in ("num_warps", "num_stages") else f'c.kwargs["{change.name}"]'
    test = f"!= {values[0]}" if len(values) == 1 else f"not in {tuple(values)}"
    opening, closing = ("(", ")") if isinstance(configs, ast.IfExp) else ("", "")
    return [
        Splice(start(configs), start(configs), f"[c for c in {opening}"),
        Splice(end(configs), end(configs), f"{closing} if {field} {test}]"),
    ]


def _without(items: ast.List, dropped: Sequence[int]) -> Iterator[Splice]:
    """Remove items from a list, each with the comma after it or, past the last that stays, the one before it."""
    last_kept = max(set(range(len(items.elts))) - set(dropped))
    for position in dropped:
        if position < last_kept:
            yield Splice(start(items.elts[position]), start(items.elts[position + 1]), "")
        else:
            yield Splice(end(items.elts[position - 1]), end(items.elts[position]), "")


def _set_in_each(configs: ast.expr, change: Change) -> list[Splice]:
    items = (
        configs.elts if isinstance(configs, ast.List) else [configs.elt] if isinstance(configs, ast.ListComp) else []
    )
    splices = []
    for item in items:
        if (value := _value_in(item, change.name)) is not None:
            splices.append(Splice(start(value), end(value), str(change.value)))
        elif change.name.startswith("num_") and _is_plain_config(item):
            assert isinstance(item, ast.Call)
            splices += _pass(item, change, (), was_passed=False)
        else:
            return []
    return splices


def _is_plain_config(item: ast.expr) -> bool:
    is_config = isinstance(item, ast.Call) and ast.unparse(item.func).endswith("Config")
    return isinstance(item, ast.Call) and is_config and len(item.args) <= 1 and all(each.arg for each in item.keywords)


def _value_in(item: ast.expr, name: str) -> ast.expr | None:
    """Find the value of an option or of a block in a call such as `Config({"BLOCK": 64}, num_warps=4)`."""
    if not isinstance(item, ast.Call) or not _is_plain_config(item):
        return None
    values = {keyword.arg: keyword.value for keyword in item.keywords}
    blocks = item.args[0] if item.args else values.get("kwargs")
    if isinstance(blocks, ast.Dict):
        pairs = zip(blocks.keys, blocks.values, strict=True)
        values.update((str(key.value), value) for key, value in pairs if isinstance(key, ast.Constant))
    return values.get(name)
