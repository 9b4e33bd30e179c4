"""Lists every setting. Its key in pyproject.toml is also its option on the command line."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from triton_compat.core.errors import UsageError
from triton_compat.matrix.config import values


@dataclass(frozen=True)
class Key:
    field: str  # its name in `Settings`
    parse: Callable[[object, Path | None], object]
    metavar: str = ""
    help: str = ""  # empty for a setting that has no option
    repeats: bool = False


# fmt: off
KEYS = {
    "paths": Key("paths", values.node_id, repeats=True),
    "pytest-args": Key("pytest_args", values.words),
    "script": Key("scripts", values.command, "'FILE ARGS'", "run a file, -m MODULE or torchrun as one case", True),
    "library": Key("libraries", values.library, "NAME[==VERSION]", "test a published library, or all of them", True),
    "stop-after": Key("stop_after", values.positive, "SECONDS", "stop a script that loops this long on known kernels"),
    "triton": Key("triton", values.triton, "SPEC", "3.1.0, '>=3.0', latest, nightly, NAME==VERSION or a wheel", True),
    "torch": Key("torch", values.torch, "SPEC", "a version, paired (it pins that Triton), nightly or system", True),
    "python": Key("python", values.python, "PYTHON", "a version such as 3.12, or an interpreter's path", True),
    "with": Key("extras", values.extra, "REQUIREMENT", "also install this package, or this project folder", True),
    "with-requirements": Key("requirements", values.requirements, "FILE", "also install what this file lists", True),
    "env": Key("env", values.variables, "'NAME=VALUE ...'", "a column with these variables set; '' for none", True),
    "nightly-index": Key("nightly_index", values.index, "URL", "where nightly builds are looked up", True),
    "wheels": Key("wheels", values.path, "DIR", "a folder of Triton wheels for bisect to search"),
    "arch": Key("arch", values.architecture, "ARCH", "a GPU to compile for, such as sm_90, H100 or MI300X", True),
    "mode": Key("mode", values.mode, "MODE", "auto (the default), gpu, compile or interpret"),
    "matrix": Key("matrix", values.text, "NAME", "a matrix of pyproject.toml, or full: every case on every release"),
    "out": Key("out", values.path, "DIR", "where the report goes (compat-report)"),
    "timeout": Key("timeout", values.positive, "SECONDS", "the limit for a case, anew with each compile (300)"),
    "memory": Key("memory", values.positive, "GIB", "the limit for a case (half of the machine's)"),
    "jobs": Key("jobs", values.count, "N", "how many cases run at once (one a core)"),
    "shard": Key("shard", values.shard, "I/N", "run only part I of N"),
    "configs": Key("configs", values.count, "N", "try a stable sample of N autotune configurations a kernel (all)"),
    "cases": Key("cases", values.count, "N", "run a stable sample of N parametrisations of each test (all)"),
    "seed": Key("seed", values.seed, "N", "the seed of every case (0)"),
    "baseline": Key("baseline", values.path, "DIR", "fail on what is worse than in this results folder"),
    "require": Key("require", values.specifier, "SPECIFIER", "fail unless every case holds on these releases"),
    "max-slowdown": Key("max_slowdown", values.percent, "PERCENT", "fail if the time in kernels rises by more"),
    "allow-unknown": Key("allow_unknown", values.text, "CASE", "let this case stay without an answer", True),
    "anchor": Key("anchor", values.anchor, "VERSION", "measure drift from this build (the oldest that passed)"),
    "compare-launches": Key("compare_launches", values.switch, help="compare what each launch wrote across releases"),
    "keep-data": Key("keep_data", values.switch, help="save each launch's inputs, so that replay can run it"),
    "against": Key("against", values.path, "DIR", "also compare each kernel with its version in this results folder"),
    "exclude": Key("exclude", values.pattern, "GLOB", "scan no file or folder that matches this", True),
    "fill": Key("fill", values.switch, help="also test the releases in between and above, for a shorter pin"),
    "list": Key("list_cases", values.switch, help="print the cases, and run none"),
    "fresh": Key("fresh", values.switch, help="start an interrupted run again, and compile cached failures again"),
    "dry-run": Key("dry_run", values.switch, help="show the environments, and build and run nothing"),
    "verbose": Key("verbose", values.switch, help="say what is installed, and with which command"),
}
# fmt: on

# These separate several plain values in one string, such as "3.1.0, 3.2.0" or "8.0;9.0".
_LISTS = {
    "triton": r"[,\s]+",
    "library": r"[,\s]+",
    "torch": r"[,\s]+",
    "python": r"[,\s]+",
    "arch": r"\s*[,;]\s*|(?<=\d)\s+(?=\d+\.)|(?<=[\daf])\s+(?=sm|gfx)",
}
# A range, a path, a URL and `A over B` keep their commas and spaces. So does `3,1`, which is a mistyped 3.1.
_ONE_VALUE = re.compile(r"[<>=/@]| over |\.whl|^\d+,\d+(,|$)(?<!\d\d)")


def convert(name: str, value: object, where: str, root: Path | None) -> Any:
    """Check and normalise a value of the setting `name`. An error begins with `where`, and paths start at `root`."""
    key = KEYS[name]
    try:
        if not key.repeats:
            return key.parse(value, root)
        items = [part for item in (value if isinstance(value, list) else [value]) for part in _split(name, item)]
        return tuple(dict.fromkeys(key.parse(item, root) for item in items))
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from None


def _split(name: str, item: object) -> list[Any]:
    if name not in _LISTS or not isinstance(item, str) or _ONE_VALUE.search(item):
        return [item]
    return [part for part in re.split(_LISTS[name], item.strip()) if part] or [item]
