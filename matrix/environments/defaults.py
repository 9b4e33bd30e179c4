"""Reads `defaults.toml`, which explains each of these values."""

from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from triton_compat.matrix.config.toml import read_toml

_DATA = read_toml(Path(__file__).with_name("defaults.toml"))

TRITON: list[str] = _DATA["triton"]
TORCH: str = _DATA["torch"]
PYTHON: str = _DATA["python"]
NIGHTLY_INDEXES: list[str] = _DATA["nightly-index"]
NIGHTLY_NAMES: list[str] = _DATA["nightly-names"]
TRITON_NAMES = frozenset([*NIGHTLY_NAMES, *_DATA["other-names"]])
UNDER_TEST = TRITON_NAMES | {"torch"}
COME_WITH_TORCH = frozenset(_DATA["come-with-torch"])
BUILD_ONLY = frozenset(_DATA["build-only"])
TORCH_INDEX: str = _DATA["torch-index"]
TORCH_FLAVOURS = [(Version(each["cuda"]), SpecifierSet(each["torch"])) for each in _DATA["torch-flavours"]]
TORCH_FLOORS: list[tuple[SpecifierSet, SpecifierSet, int]] = [
    (SpecifierSet(each["cuda"]), SpecifierSet(each["torch"]), each["capability"]) for each in _DATA["torch-floors"]
]
JETSONS = frozenset(_DATA["jetsons"])
CUDA_13_PTXAS: list[tuple[str, int]] = _DATA["cuda-13-ptxas"]
NEEDS_CUDA_12 = Version(_DATA["needs-cuda-12"])
DRIVERS = {int(cuda): int(driver) for cuda, driver in _DATA["drivers"].items()}
TOOLS: dict[str, list[str]] = _DATA["tools"]
