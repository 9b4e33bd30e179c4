"""Writes the reproducer's text from a launch that a worker recorded."""

import json
from importlib.resources import files
from pathlib import Path

import jinja2
import msgspec
from packaging.version import Version

from triton_compat.core.errors import CompatError
from triton_compat.core.model import Environment
from triton_compat.harness.protocol.launches import Launch
from triton_compat.matrix import targets
from triton_compat.matrix.project import REPRODUCER_MARK


def load_launch(folder: Path, name: str) -> Launch:
    try:
        launch = msgspec.json.decode((folder / name).read_bytes(), type=Launch)
    except (OSError, msgspec.DecodeError) as error:
        raise CompatError(f"cannot read the kernel's record {folder / name}: {error}") from error
    if launch.kernel is None:
        raise CompatError("; ".join(launch.gaps))
    return launch


def render(
    launch: Launch, environment: Environment, target: str, template: str = "script.py.jinja", **more: object
) -> str:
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
    return templates.get_template(template).render(
        signature=REPRODUCER_MARK,
        is_published=environment.kind == "release",
        launch=launch,
        grid=tuple(launch.grid or [1]),
        target=targets.target(target),
        python=".".join(str(environment.python).split(".")[:2]),
        requirements=_requirements(environment),
        capability=divmod(targets.target(target).capability, 10),
        driver="\n".join(map(_harness_code, drivers)),
        before_triton_3=before_triton_3,
        **more,
    )


def _harness_code(name: str) -> str:
    """All but the docstring of a module with which compile mode replaces the driver."""
    text = (files("triton_compat.harness") / "adapters" / name).read_text(encoding="utf-8")
    return text.partition("\n\n")[2].replace("\n\n\n", "\n\n")


def _requirements(environment: Environment) -> list[str]:
    # A local version such as +cpu names a build that only torch's own index has, and any build will do.
    torch = Version(str(environment.torch))
    requirements = [f"torch=={torch.public}", f"{environment.distribution}=={environment.triton}"]
    # Triton imported setuptools long before it declared it, and only a recent torch always brings it.
    is_undeclared = Version(str(environment.triton)).release < (3, 3) and torch.release < (2, 11)
    return [*requirements, "setuptools"] if is_undeclared else requirements
