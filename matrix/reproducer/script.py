"""Writes the reproducer's text from a launch that a worker recorded."""

import json
import re
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import jinja2
from packaging.version import Version

from triton_compat.core.model import Environment
from triton_compat.harness.protocol.launches import Launch
from triton_compat.matrix import targets
from triton_compat.matrix.project import REPRODUCER_MARK

_WIDEST_LINE = 120


def render(
    launch: Launch,
    environment: Environment,
    target: str,
    template: str = "script.py.jinja",
    needs: Sequence[str] = (),
    **more: object,
) -> str:
    """Fill in a template, which `needs` these packages beside torch and Triton. Values in `more` outrank others."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    templates.filters["toml"] = json.dumps
    before_triton_3 = str(environment.triton).startswith(("1.", "2.", "3.0.0."))  # the last are early nightlies
    drivers = ["generations/without_gpu3.py"]
    drivers += ["generations/without_gpu2.py"] if before_triton_3 else []
    drivers += ["backends/amd/unlinked.py"] if targets.target(target).maker == "amd" else []
    known = {
        "signature": REPRODUCER_MARK,
        "runs": not launch.ahead,
        "is_published": environment.kind == "release",
        "launch": replace(launch, definitions=list(map(_wrapped, launch.definitions))),
        "values": launch.values,
        "grid": tuple(launch.grid or [1]),
        "target": targets.target(target),
        "python": ".".join(str(environment.python).split(".")[:2]),
        "requirements": [*_requirements(environment), *needs],
        "capability": divmod(targets.target(target).capability, 10),
        "driver": "\n".join(map(_harness_code, drivers)),
        "before_triton_3": before_triton_3,
    }
    return templates.get_template(template).render(known | more)


def _wrapped(definition: str) -> str:
    """Break a long list of parameters into several lines."""

    def broken(found: re.Match[str]) -> str:
        lines = textwrap.wrap(found[2].replace(": ", ":\0"), _WIDEST_LINE - 4, break_long_words=False)
        return "\n    ".join([f"{found[1]}(", *lines]).replace("\0", " ") + "\n):"

    return re.sub(rf"^(def \w+)\(([\w.,:= ]{{{_WIDEST_LINE - 20},}})\):$", broken, definition, flags=re.MULTILINE)


def _harness_code(name: str) -> str:
    """Return the code of a module with which compile mode replaces the driver, without its docstring."""
    text = (files("triton_compat.harness") / "adapters" / name).read_text(encoding="utf-8")
    return text.partition("\n\n")[2].replace("\n\n\n", "\n\n")


def _requirements(environment: Environment) -> list[str]:
    # A local version such as +cpu names a build that only torch's own index has, and any build will do.
    torch = Version(str(environment.torch))
    requirements = [f"torch=={torch.public}", f"{environment.distribution}=={environment.triton}"]
    # Triton imported setuptools long before it declared it, and only a recent torch always brings it.
    is_undeclared = Version(str(environment.triton)).release < (3, 3) and torch.release < (2, 11)
    return [*requirements, "setuptools"] if is_undeclared else requirements
