"""Runs uv to fill a layer."""

from __future__ import annotations

import logging
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version
from uv import find_uv_bin

from triton_compat.core.secrets.finding import without_login
from triton_compat.matrix.environments.index.interpreters import Interpreter
from triton_compat.matrix.environments.index.pip_settings import PipSettings, uv_is_offline
from triton_compat.matrix.environments.layers import Layer
from triton_compat.matrix.environments.packages import installed, parse_requirements

# The pipe on descriptor 0 closes when we end, however we do, and then the whole group is killed.
_GUARDED = 'exec 3<&0 </dev/null; (read -r line <&3; kill -s KILL 0) & "$@" 3<&-'
_NOT_INHERITED = ("PIP_", "PYTHON", "VIRTUAL_ENV", "UV_DEFAULT_INDEX", "UV_SYSTEM_PYTHON", "UV_COMPILE_BYTECODE")
_UV_SOURCES = ("UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS")
_LOG = logging.getLogger(__name__)
_REASON_LINES = 15
_CAUSE = re.compile(r"(?:^\s*(?=[\w.]+(?:Error|Exception): )|\s(?=Because ))(.+)", re.MULTILINE)


class InstallError(Exception):
    """An install failed. The message ends with what the installer printed."""


@dataclass(frozen=True)
class Installer:
    layer: Layer
    interpreter: Interpreter
    pip: PipSettings
    lock: int | None  # the descriptor of the layer's lock, which the processes hold too
    stopped: threading.Event
    below: Sequence[Path] = ()  # packages that need not be installed again

    def create(self) -> None:
        self.run([self.interpreter.base, "-I", "-m", "venv", "--without-pip", str(self.layer.folder)])

    def install(self, arguments: Sequence[str], index: str | None = None) -> list[str]:
        """Run `uv pip install`, and return the packages that it added. With `index`, no other place is consulted."""
        pip = self.pip.only(index) if index else self.pip
        command = [find_uv_bin(), "pip", "install", "--color=never", "--no-sources", f"--python={self.layer.python}"]
        command += [*pip.uv_options(), *["--no-config"] * bool(index), *arguments]
        variables = {**dict.fromkeys(_UV_SOURCES if index else ()), **pip.uv_variables(), "UV_NO_WRAP": "1"}
        try:
            return self.run(command, variables)
        except InstallError as error:
            if not self.below or not re.search("build|subprocess", str(error), re.IGNORECASE):
                raise
            # A setup.py may import torch, and an offline box has no build backend but its own.
            path = os.pathsep.join(map(str, self.below))
            try:
                return self.run([*command, "--no-build-isolation"], {**variables, "PYTHONPATH": path})
            except InstallError:
                raise error from None

    def look_up(self, requirements: Sequence[str], excluded: Iterable[str]) -> list[str]:
        """Return what `resolve` would install today, with versions and commits, and install nothing."""
        return self.resolve(["--dry-run", *["--refresh"] * (not uv_is_offline()), *requirements], excluded)

    def resolve(self, requirements: Sequence[str], excluded: Iterable[str], overrides: Sequence[str] = ()) -> list[str]:
        """Install requirements with their dependencies, except for `excluded` and for what the layers below provide."""
        (self.layer.folder / "overrides.txt").write_text("\n".join(overrides))
        requirements = [*["--overrides=../overrides.txt"] * bool(overrides), *requirements]
        (self.layer.folder / "excluded.txt").write_text("\n".join(sorted(excluded)))
        self._declare_below()
        added = self.install(["--excludes=../excluded.txt", *requirements])  # uv would split a path at its spaces
        for package in self.layer.sites[0].glob("*.dist-info"):
            if not (package / "WHEEL").exists():  # it was only declared, though uv may have added to its RECORD
                shutil.rmtree(package)
        return added

    def _declare_below(self) -> None:
        """Give each package of the layers below a .dist-info here that lists no files, since uv does not see them."""
        for name, package in installed(self.below).items():
            with suppress(InvalidVersion, KeyError, TypeError):  # a system may hold packages that are broken
                folder = self.layer.sites[0] / f"{name.replace('-', '_')}-{Version(package.version)}.dist-info"
                # It came with its own dependencies, but perhaps not with those of its extras.
                optional = [each for each in parse_requirements(package.requires) if "extra" in str(each.marker)]
                metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {package.version}\n"
                folder.mkdir()
                (folder / "METADATA").write_text(metadata + "".join(f"Requires-Dist: {each}\n" for each in optional))
                (folder / "RECORD").touch()

    def run(self, command: Sequence[str], variables: Mapping[str, str | None] | None = None) -> list[str]:
        """Run a command that ends when we do, even after `kill -9`. Return the packages that it says it added."""
        _LOG.info("$ %s", shlex.join(command))
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)}
        with tempfile.TemporaryDirectory(dir=self.layer.folder) as scratch, tempfile.TemporaryFile() as output:
            wanted = {**inherited, "TMPDIR": scratch, **(variables or {})}
            with subprocess.Popen(
                ["/bin/sh", "-c", _GUARDED, "sh", *command],
                cwd=scratch,
                env={name: value for name, value in wanted.items() if value is not None},
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                pass_fds=[] if self.lock is None else [self.lock],
                start_new_session=True,
            ) as process:
                while process.poll() is None:
                    if self.stopped.is_set():
                        raise InstallError("the run was interrupted")
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(0.05)
            output.seek(0)
            printed = output.read().decode(errors="replace")
        if process.returncode:
            raise InstallError(_reason(printed) or f"{Path(command[0]).name} ended with status {process.returncode}")
        if (added := re.findall(r"^ \+ (.+)", without_login(printed), re.MULTILINE)) and "--dry-run" not in command:
            _LOG.info("Installed in %s: %s", self.layer.folder.name, ", ".join(added))
        return added


def _reason(output: str) -> str:
    """Return the end of an installer's output, headed by its conclusion, since summaries show only one line."""
    lines = [line for line in output.strip().splitlines() if not line.startswith("Using Python")]
    return "\n".join([*_CAUSE.findall(output)[-1:], *lines[-_REASON_LINES:]])
