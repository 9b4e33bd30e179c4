"""What goes into each layer of an environment. A recipe's name changes whenever its contents should."""

from __future__ import annotations

import dataclasses
import platform
import re
import shutil
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from triton_compat.matrix.config.specs import OVER, Extra
from triton_compat.matrix.credentials import redact
from triton_compat.matrix.environments import defaults, files
from triton_compat.matrix.environments.closure import Closure
from triton_compat.matrix.environments.columns import Choice, Column, Package
from triton_compat.matrix.environments.distributions import installed, parse_requirements
from triton_compat.matrix.environments.installer import Installer, InstallError
from triton_compat.matrix.environments.interpreters import Interpreter
from triton_compat.matrix.environments.layers import Layer, Manifest

_PACKAGING_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "requirements*.txt", "requirements/*.txt")
_WRITING_IN_PROJECT = threading.Lock()  # setuptools puts its .egg-info there


@dataclass(frozen=True)
class Recipe:
    name: str
    build: Callable[[Installer], Manifest]


def triton(choice: Choice) -> Recipe:
    top, interpreter = choice.triton[0], choice.interpreter
    title = OVER.join(f"{package.name} {package.version}".strip() for package in choice.triton)

    def build(installer: Installer) -> Manifest:
        if top.origin == "system":
            _link(interpreter, installer.layer, lambda entry: _is_triton(entry, [top.name]))
            return Manifest(title, interpreter.abi)
        installer.create()
        for package in reversed(choice.triton):
            _install(package, installer)
        alone = top.public if len(choice.triton) == 1 else None
        return Manifest(title, interpreter.abi, alone, module=_module_in(installer.layer, title))

    return Recipe(_name(title, interpreter, [_identity(package, interpreter) for package in choice.triton]), build)


def torch(choice: Choice) -> Recipe:
    package, interpreter = choice.torch, choice.interpreter
    title = f"torch {package.version}"
    tools = [line for group in ("always", "old-triton", "interpreter") for line in defaults.TOOLS[group]]
    tools += _for_old(package)

    def build(installer: Installer) -> Manifest:
        if package.origin == "system":
            _link(interpreter, installer.layer, lambda entry: not _is_triton(entry, defaults.TRITON_NAMES))
            return Manifest(title, interpreter.abi)
        installer.create()
        _install(package, installer)
        closure = Closure([], interpreter.markers, defaults.TRITON_NAMES)
        closure.install(parse_requirements(["torch", *tools]), installer)
        # This also leaves the bytecode of just those modules that every worker loads.
        installer.run([str(installer.layer.python), "-c", "import numpy, pytest, torch"])
        return Manifest(title, interpreter.abi, package.public)

    return Recipe(_name(title, interpreter, _identity(package, interpreter), tools), build)


def extras(column: Column, below: Layer) -> Recipe:
    """The packages of --with. They depend on the torch alone, so every Triton shares them."""
    interpreter = column.choice.interpreter
    forks = sorted({package.name for package in column.choice.triton} - defaults.TRITON_NAMES)
    closure = Closure(below.sites, interpreter.markers, defaults.UNDER_TEST.union(forks))

    def build(installer: Installer) -> Manifest:
        installer = dataclasses.replace(installer, below=below.sites)
        installer.create()
        roots = [line for line in _for_old(column.choice.torch) if line.startswith("numpy")]
        roots += [extra.text for extra in column.extras if not extra.path]
        roots += [_install_local(extra, extra.path, installer) for extra in column.extras if extra.path]
        closure.install(parse_requirements(roots), installer)
        _drop_impostors(installer.layer, closure)
        return Manifest("with " + " ".join(redact(extra.text) for extra in column.extras), interpreter.abi)

    return Recipe(
        _name("with", interpreter, below.folder.name, forks, sorted(map(_extra_identity, column.extras))), build
    )


def missing(column: Column, triton_layer: Layer, below: Sequence[Layer]) -> Recipe | None:
    """What this Triton or a worker needs and the layers `below` lack, which is usually nothing."""
    interpreter, own = column.choice.interpreter, installed(triton_layer.sites)
    top = own[column.choice.triton[0].name]
    roots = parse_requirements(_for_triton(top.version, column.interprets))
    roots += [requirement for distribution in own.values() for requirement in distribution.requirements]
    ignored = defaults.UNDER_TEST | defaults.BUILD_ONLY | set(own)
    closure = Closure([site for layer in below for site in layer.sites], interpreter.markers, ignored)
    unmet = sorted(str(demand.requirement) for demands in closure.unmet(roots).values() for demand in demands)

    def build(installer: Installer) -> Manifest:
        installer.create()
        closure.install(roots, installer)
        return Manifest(redact(" ".join(unmet)), interpreter.abi)

    return Recipe(_name("tools", interpreter, [layer.folder.name for layer in below], unmet), build) if unmet else None


def _name(title: str, interpreter: Interpreter, *contents: object) -> str:
    readable = re.sub(r"[^\w.+]+", "-", title, flags=re.ASCII)[:80]
    return f"{readable}-{interpreter.abi}-{files.digest(platform.machine(), contents)}"


def _identity(package: Package, interpreter: Interpreter) -> object:
    if package.origin == "system":
        return [(site, sorted(entry.name for entry in _entries(site))) for site in interpreter.sites]
    return package.name, package.version, package.content


def _extra_identity(extra: Extra) -> str:
    if extra.path is None:
        return redact(extra.text)
    packaging = sorted(file for pattern in _PACKAGING_FILES for file in extra.path.glob(pattern))
    # An editable install lists the top-level packages that there were when it was made.
    packages = sorted(extra.path.glob("*/__init__.py"))
    contents = [file.read_bytes() for file in packaging] if packaging else files.stamp(extra.path)
    return files.digest(extra.path, extra.extras, contents, packages)


def _for_old(torch: Package) -> list[str]:
    return defaults.TOOLS["old-torch"] if Version(torch.version).release < (2, 3) else []


def _for_triton(version: str, interprets: bool) -> list[str]:
    release = Version(version).release
    applies = {
        "always": True,
        "old-triton": release < (3, 3),
        "interpreter": interprets and release < (3, 7),
        "old-interpreter": interprets and (3,) <= release < (3, 2),
    }
    return [line for group, needed in applies.items() if needed for line in defaults.TOOLS[group]]


def _install(package: Package, installer: Installer) -> None:
    if package.origin == "wheel":
        installer.install([package.location], refresh=package.name)
    elif package.origin == "url":
        installer.install([f"{package.name} @ {package.location}"], refresh=package.name)
    else:
        # `==3.7.0` would also take a 3.7.0+git1a2b3c4.
        installer.install([f"{package.name}==={package.version}"], index=package.location or None, refresh=package.name)


def _install_local(extra: Extra, path: Path, installer: Installer) -> str:
    """Returns a requirement on what was installed. A folder is linked, so that edits count."""
    before = installed(installer.layer.sites)
    with _WRITING_IN_PROJECT:
        installer.install(["--editable", f"{path}/"] if path.is_dir() else [str(path)])  # `a[b]` would mean an extra
    for name, distribution in installed(installer.layer.sites).items():
        origin = distribution.folder / "direct_url.json"
        if name not in before or (origin.exists() and f'"{path.as_uri()}"' in origin.read_text()):
            return f"{name}[{','.join(extra.extras)}]"
    raise InstallError(f"{extra.text} installed no distribution of its own")


def _drop_impostors(layer: Layer, closure: Closure) -> None:
    """Removes a Triton or torch that came as a file, or under a name that we do not know."""
    for name, distribution in installed(layer.sites).items():
        taken = [package for package in ("triton", "torch") if f"{package}/__init__.py" in distribution.files]
        if taken or name in closure.ignored:
            for folder in [distribution.folder, *(distribution.folder.with_name(package) for package in taken)]:
                shutil.rmtree(folder, ignore_errors=True)


def _module_in(layer: Layer, title: str) -> str:
    """The name that this Triton is imported under."""
    names = [folder.name for site in layer.sites for folder in sorted(site.iterdir()) if any(folder.glob("language*"))]
    if not names:
        raise InstallError(f"{title} is not a Triton: none of its packages has a module `language`")
    return "triton" if "triton" in names else names[0]


def _is_triton(entry: str, distributions: Iterable[str]) -> bool:
    """Whether an entry of site-packages is the package `triton`, or belongs to one of these distributions of it."""
    name = "|".join(distributions).replace("-", "[-_]")
    return bool(re.fullmatch(rf"triton|(__editable__\.|__editable___)?({name})(\.libs|\.egg-link|[-_]\d.*)", entry))


def _entries(site: str) -> list[Path]:
    return [entry for entry in Path(site).glob("*") if entry.name != "__pycache__"]


def _link(interpreter: Interpreter, layer: Layer, wanted: Callable[[str], bool]) -> None:
    """Shows some of the interpreter's own packages, and copies none."""
    for position, site in enumerate(interpreter.sites):
        view = layer.folder / "lib" / f"{position:02}" / "site-packages"
        view.mkdir(parents=True)
        for entry in _entries(site):
            if wanted(entry.name):
                (view / entry.name).symlink_to(entry)
