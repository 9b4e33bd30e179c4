"""Reads TOML, keeping the spelling of its floats."""

import sys
from pathlib import Path
from typing import Any

from triton_compat.core.errors import UsageError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


class TomlFloat(float):
    """This float remembers how it was written, so that an error can tell the version 2.10 from 2.1."""

    def __init__(self, written: str) -> None:
        self.written = written


def read_toml(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"), parse_float=TomlFloat)
    except UnicodeDecodeError:
        raise UsageError(f"{file} is not UTF-8, as TOML must be. Save it again in that encoding") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{file} is not valid TOML: {error}") from None
