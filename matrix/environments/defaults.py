"""The contents of `defaults.toml`."""

from pathlib import Path

from triton_compat.matrix.config.toml import read_toml

_DATA = read_toml(Path(__file__).with_name("defaults.toml"))

TRITON: list[str] = _DATA["triton"]
TORCH: str = _DATA["torch"]
PYTHON: str = _DATA["python"]
NIGHTLY_INDEXES: list[str] = _DATA["nightly-index"]
NIGHTLY_NAMES: list[str] = _DATA["nightly-names"]
TRITON_NAMES = frozenset([*NIGHTLY_NAMES, *_DATA["other-names"]])
UNDER_TEST = TRITON_NAMES | {"torch"}
BUILD_ONLY = frozenset(_DATA["build-only"])
OLDEST_RELEASE: dict[int, str] = {int(capability): name for capability, name in _DATA["oldest-release"].items()}
TOOLS: dict[str, list[str]] = _DATA["tools"]
