"""Finds the commit that a `git+` URL's branch or tag stands at now."""

from __future__ import annotations

import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from triton_compat.core.secrets.finding import without_login
from triton_compat.matrix.environments import files
from triton_compat.matrix.environments.index.wheels import NoAnswer, Unavailable

_URL = re.compile(r"git\+(\w+://[^/]*/[^#]*?)(?:@([^@#]*))?(#.*)?")


class GitUrl(NamedTuple):
    repository: str
    reference: str  # a branch, a tag or a commit; empty for the default branch
    fragment: str

    @property
    def is_commit(self) -> bool:
        """Tell whether the reference is a whole commit. A shorter one may be a branch, such as `20260501`."""
        return bool(re.fullmatch("[0-9a-f]{40}", self.reference))

    @property
    def memo(self) -> Path:
        """Return the file that holds the commit which was last built for this URL."""
        return files.home() / "choices" / f"git-{files.digest(without_login(self.at(self.reference)))}.json"

    def at(self, commit: str) -> str:
        return f"git+{self.repository}@{commit}{self.fragment}"

    def commit_now(self, seconds: float) -> str:
        """Ask the repository which commit the reference is. As in uv, a branch goes before a tag of the same name."""
        name = unquote(self.reference) or "HEAD"
        wanted = [f"refs/heads/{name}", f"refs/tags/{name}^{{}}", f"refs/tags/{name}", name]
        try:
            listing = subprocess.run(
                ["git", "ls-remote", "--", self.repository, *wanted],
                env=os.environ | {"GIT_TERMINAL_PROMPT": "0"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=seconds,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            why = f"git cannot be run: {error.strerror}" if isinstance(error, OSError) else "timed out"
            raise NoAnswer(f"{self.repository}: {why}") from None
        if listing.returncode:
            raise NoAnswer(listing.stderr.strip().partition("\n")[0].removeprefix("fatal: "))
        commits = {reference: commit for commit, reference in map(str.split, listing.stdout.splitlines())}
        if found := [commits[each] for each in wanted if each in commits]:
            return found[0]
        if re.fullmatch("[0-9a-f]{7,}", name):
            return name
        raise Unavailable(f"{self.repository} has no branch or tag {name}")


def parse(url: str) -> GitUrl | None:
    found = _URL.fullmatch(url)
    return GitUrl(*found.groups("")) if found else None
