"""Says what goes into each layer of an environment. A recipe's name changes whenever its contents should."""

from __future__ import annotations

import dataclasses
import platform
import re
import shutil
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from triton_compat.core.secrets import SECRETS
from triton_compat.core.secrets.finding import without_login
from triton_compat.matrix.config.specs import FILES_ONLY, OVER, Extra
from triton_compat.matrix.environments import defaults, files
from triton_compat.matrix.environments.index.interpreters import Interpreter
from triton_compat.matrix.environments.index.pip_settings import path_of, uv_is_offline
from triton_compat.matrix.environments.index.wheels import Index, Unavailable
from triton_compat.matrix.environments.layers import Layer, Manifest
from triton_compat.matrix.environments.packages import InstalledPackage, Package, installed, parse_requirements
from triton_compat.matrix.environments.planning.columns import Choice, Column
from triton_compat.matrix.environments.store import unbuilt
from triton_compat.matrix.environments.store.installer import Installer, InstallError
from triton_compat.matrix.environments.store.matching import Matcher

_PACKAGING_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "requirements*.txt", "requirements/*.txt")
_WRITING_IN_PROJECT = threading.Lock()  # setuptools writes its .egg-info into the project's folder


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
        installer.resolve([f"torch==={package.version}", *tools], defaults.TRITON_NAMES)
        # This also leaves the bytecode of just those modules that every worker loads.
        installer.run([str(installer.layer.python), "-c", "import numpy, pytest, torch"])
        return Manifest(title, interpreter.abi, package.public)

    return Recipe(_name(title, interpreter, _identity(package, interpreter), tools), build)


def extras(column: Column, below: Layer, resolved: Sequence[str] = ()) -> Recipe:
    """Return the recipe for the packages of --with. They depend on the torch alone, so all Tritons share them."""
    interpreter = column.choice.interpreter

    def build(installer: Installer) -> Manifest:
        installer = _for_extras(installer, column, below)
        usual, files_only = _requirements(column)
        if usual:
            with _WRITING_IN_PROJECT:
                _install_matching(usual, installer, defaults.UNDER_TEST.union(_forks(column)))
        for line in files_only:
            unbuilt.unpack(line, installer.pip, installer.layer.sites[0])
        _drop_other_copies(installer.layer)
        return Manifest("with " + " ".join(SECRETS.hide(extra.text) for extra in column.extras), interpreter.abi)

    settings = [(name, without_login(value)) for name, value in _settings(column)]
    constraints = [
        files.stamp(path_of(file)) for name, value in settings if name == "constraint" for file in value.split()
    ]
    asked = (settings, constraints, sorted(map(_extra_identity, column.extras)))
    return Recipe(_name("with", interpreter, below.folder.name, _forks(column), asked, *resolved), build)


def look_up(column: Column, below: Layer, installer: Installer) -> list[str]:
    """Return what the layer of `extras` would hold if it were built now. The installer's layer is a scratch one."""
    installer = _for_extras(installer, column, below)
    usual, files_only = _requirements(column)
    with _WRITING_IN_PROJECT:
        lines = installer.look_up(usual, defaults.UNDER_TEST.union(_forks(column))) if usual else []
    return sorted([*lines, *(unbuilt.look_up(line, installer.pip) for line in files_only)])


def _for_extras(installer: Installer, column: Column, below: Layer) -> Installer:
    installer = dataclasses.replace(installer, below=below.sites, pip=installer.pip.adding(_settings(column)))
    installer.create()
    return installer


def _settings(column: Column) -> list[tuple[str, str]]:
    return list(dict.fromkeys(setting for extra in column.extras for setting in extra.settings))


def _install_matching(lines: list[str], installer: Installer, excluded: frozenset[str]) -> None:
    """Install the packages. uv is not told which torch there is, so any that is built for another is then replaced."""
    installer.resolve(lines, excluded)
    sites, interpreter = installer.layer.sites, installer.interpreter
    torch = Version(installed(installer.below)["torch"].version)
    asked = parse_requirements(lines, interpreter.markers)
    try:
        better = Matcher(sites, asked, torch, interpreter).better(Index(installer.pip))
    except Unavailable as error:
        raise InstallError(str(error)) from None
    if better:
        shutil.rmtree(sites[0])
        installer.create()
        installer.resolve(lines, excluded, [f"{name}==={version}" for name, version in better.items()])


def _requirements(column: Column) -> tuple[list[str], list[str]]:
    """Return the requirements for uv, and those of which only the files are taken."""
    roots = [line for line in _for_old(column.choice.torch) if line.startswith("numpy")]
    lines = list(dict.fromkeys([*roots, *map(_requirement, column.extras)]))
    usual = [line for line in lines if not line.startswith(FILES_ONLY)]
    return usual, [line.removeprefix(FILES_ONLY) for line in lines if line not in usual]


def _forks(column: Column) -> list[str]:
    return sorted({package.name for package in column.choice.triton} - defaults.TRITON_NAMES)


def missing(column: Column, triton_layer: Layer, below: Sequence[Layer]) -> Recipe | None:
    """Return the recipe for what this Triton or a worker needs and the layers `below` lack. Usually there is none."""
    interpreter, own = column.choice.interpreter, installed(triton_layer.sites)
    top = own[column.choice.triton[0].name]
    lines = tools_for(top.version, column.interprets)
    lines += [line for each in own.values() for line in each.requires or []]
    excluded = defaults.UNDER_TEST | defaults.BUILD_ONLY | set(own)
    needed = [each for each in parse_requirements(lines, interpreter.markers) if each.name not in excluded]
    sites = [site for layer in below for site in layer.sites]
    present = installed(sites)
    unmet = sorted(str(each) for each in needed if not _meets(present.get(each.name), each))

    def build(installer: Installer) -> Manifest:
        installer.create()
        dataclasses.replace(installer, below=sites).resolve(list(map(str, needed)), excluded)
        return Manifest(without_login(" ".join(unmet)), interpreter.abi)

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
        return without_login(extra.text)
    packaging = sorted(file for pattern in _PACKAGING_FILES for file in extra.path.glob(pattern))
    # An editable install lists the top-level packages that there were when it was made.
    packages = sorted(extra.path.glob("*/__init__.py"))
    contents = [file.read_bytes() for file in packaging] if packaging else files.stamp(extra.path)
    return files.digest(extra.path, extra.extras, contents, packages)


def _for_old(torch: Package) -> list[str]:
    return defaults.TOOLS["old-torch"] if Version(torch.version).release < (2, 3) else []


def tools_for(version: str, interprets: bool) -> list[str]:
    """Return what a worker needs beside torch and this Triton. A later line on a package is the stricter."""
    release = Version(version).release
    applies = {
        "always": True,
        "old-triton": release < (3, 3),
        "interpreter": interprets and release < (3, 7),
        "old-interpreter": interprets and (3,) <= release < (3, 2),
    }
    return [line for group, needed in applies.items() if needed for line in defaults.TOOLS[group]]


def _meets(package: InstalledPackage | None, requirement: Requirement) -> bool:
    if package is None or requirement.url or requirement.extras:
        return False
    return not requirement.specifier or requirement.specifier.contains(package.version, prereleases=True)


def _install(package: Package, installer: Installer) -> None:
    """Install a build without its dependencies. uv's listing of the index is refreshed, since the build may be new."""
    # `==3.7.0` would also take a 3.7.0+git1a2b3c4.
    by_origin = {"wheel": package.location, "url": f"{package.name} @ {package.location}"}
    requirement = by_origin.get(package.origin, f"{package.name}==={package.version}")
    refresh = [] if uv_is_offline() else [f"--refresh-package={package.name}"]
    installer.install(["--no-deps", *refresh, requirement], package.location if package.origin == "nightly" else None)


def _requirement(extra: Extra) -> str:
    """Write an extra for uv. A folder is editable, and a path is a URL, since `a[b]` would name an extra."""
    if extra.path is None:
        return extra.text
    url = extra.path.as_uri() + (f"[{','.join(extra.extras)}]" if extra.extras else "")
    return f"--editable={url}" if extra.path.is_dir() else url


def _drop_other_copies(layer: Layer) -> None:
    """Remove a Triton or torch that came as a file, or under a name that we do not know."""
    for name, distribution in installed(layer.sites).items():
        record = f"\n{distribution.read_text('RECORD')}"
        taken = [package for package in ("triton", "torch") if f"\n{package}/__init__.py," in record]
        if taken or name in defaults.UNDER_TEST:
            for folder in [distribution.folder, *(distribution.folder.with_name(package) for package in taken)]:
                shutil.rmtree(folder, ignore_errors=True)


def _module_in(layer: Layer, title: str) -> str:
    """Return the name under which a layer's Triton is imported. A fork may have its own."""
    names = [folder.name for site in layer.sites for folder in sorted(site.iterdir()) if any(folder.glob("language*"))]
    if not names:
        raise InstallError(f"{title} is not a Triton: none of its packages has a module `language`")
    return "triton" if "triton" in names else names[0]


def _is_triton(entry: str, distributions: Iterable[str]) -> bool:
    """Tell whether an entry of site-packages is the package `triton`, or belongs to one of these distributions."""
    name = "|".join(distributions).replace("-", "[-_]")
    return bool(re.fullmatch(rf"triton|(__editable__\.|__editable___)?({name})(\.libs|\.egg-link|[-_]\d.*)", entry))


def _entries(site: str) -> list[Path]:
    return [entry for entry in Path(site).glob("*") if entry.name != "__pycache__"]


def _link(interpreter: Interpreter, layer: Layer, wanted: Callable[[str], bool]) -> None:
    """Link the wanted entries of the interpreter's own site-packages into the layer. Nothing is copied."""
    for position, site in enumerate(interpreter.sites):
        view = layer.folder / "lib" / f"{position:02}" / "site-packages"
        view.mkdir(parents=True)
        for entry in _entries(site):
            if wanted(entry.name):
                (view / entry.name).symlink_to(entry)
