"""Reads the GPU architectures in `architectures.toml`, and the names that people give them."""

import re
from importlib.resources import files
from typing import Literal

import msgspec


class Card(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    multiprocessors: int
    memory_gib: int
    cache_mib: int


class Architecture(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    shared_bytes: int
    threads: int
    typical: Card
    cards: tuple[str, ...]
    blocks: int = 32
    tensor_memory_columns: int = 0
    warp_size: int = 32
    oldest_triton: str = "2.0.0"
    oldest_cuda: str = "11.0"


ARCHITECTURES = msgspec.toml.decode(
    (files("triton_compat.core") / "architectures.toml").read_bytes(), type=dict[str, Architecture]
)
_NVIDIA = re.compile(r"(?:sm|compute)?[_ -]?(\d+)\.?(\d)[af]?(?:\+ptx)?")
_AMD = re.compile(r"gfx[_ -]?(\w+)(?::\w+[+-])*")  # ROCm appends features, as in gfx942:sramecc+:xnack-
# A Triton may know these names though the table does not. sm_90 is the only one of its generation.
_POSSIBLE = re.compile(r"sm_([5-8]|[1-9]\d)\d|gfx(9|[1-9]\d)\d[\da-f]")
# These letters follow a number in the names of cards, as in A10G and 4070Ti. Any others are taken for part of the
# number, so that a mistyped A100, such as A10O, is no A10.
_SUFFIXES = "a|ada|d|g|gre|m|nvl|pcie|s|super|sxm|ti|x|xt|xtx"
_PART = re.compile(rf"[a-z]+|[0-9]+(?=(?:{_SUFFIXES})(?![a-z]))|[0-9]+[a-z]*")


def maker(name: str) -> Literal["nvidia", "amd"]:
    return "amd" if name.startswith("gfx") else "nvidia"


def capability(name: str) -> int:
    """Return ten times the major version plus the minor one, as torch reports them. That is 94 for gfx942."""
    return int(name[3:-1] if maker(name) == "amd" else name[3:])


def architecture(name: str) -> Architecture:
    return ARCHITECTURES[nearest(name)]


def nearest(name: str) -> str:
    """Return the table's closest architecture: the same, or else one of its generation, and rather an earlier one."""

    def distance(known: str) -> tuple[object, ...]:
        step = capability(known) - capability(name)
        return known != name, capability(known) // 10 != capability(name) // 10, step > 0, abs(step)

    return min((known for known in ARCHITECTURES if maker(known) == maker(name)), key=distance)


def named(word: str) -> str | None:
    """Return the one architecture that `word` means, by its name, its compute capability or one of its cards."""
    name = _spelt_out(word)
    if name in ARCHITECTURES or (_POSSIBLE.fullmatch(name or "") and not word.isdecimal()):  # 780 may mean a card
        return name
    found = {name for name, known in ARCHITECTURES.items() if any(_mentions(word, card) for card in known.cards)}
    return found.pop() if len(found) == 1 else None


def advice(word: str) -> str:
    """Return advice for a word that names no architecture.

    No similar name is offered, since a kernel may compile for sm_120 and fail for sm_121.
    """
    mistyped = re.fullmatch(r"sm_9\d", _spelt_out(word) or "")
    suggestion = "Did you mean 'sm_90'? " if mistyped else ""
    return f"{suggestion}Give one such as {', '.join(ARCHITECTURES)}; or one card's full name, such as 'RTX 6000 Ada'"


def _spelt_out(word: str) -> str | None:
    if number := _NVIDIA.fullmatch(word.lower()):
        return f"sm_{number[1]}{number[2]}"
    amd = _AMD.fullmatch(word.lower())
    return amd and f"gfx{amd[1]}"


def _mentions(word: str, card: str) -> bool:
    """Tell whether `word` names the card. Spaces and dashes do not count, and RTX, GTX or RX may be left out."""
    text, wanted = re.sub(r"^( (nvidia|geforce|amd|radeon))+", "", _parts(word)), _parts(card)
    return wanted in text or text.startswith(re.sub(r"^ (rtx|gtx|rx) ", " ", wanted))


def _parts(name: str) -> str:
    return f" {' '.join(_PART.findall(name.lower()))} "
