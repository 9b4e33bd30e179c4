"""Makes errors that suggest what was meant."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

from triton_compat.core.errors import UsageError


def closest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_lower = {choice.lower(): choice for choice in known}
    matches = difflib.get_close_matches(word.lower(), by_lower, n=1, cutoff=cutoff)
    return by_lower[matches[0]] if matches else None


def unknown(what: str, word: str, known: Iterable[str], guess: str | None = None) -> UsageError:
    choices = list(dict.fromkeys(known))
    guess = guess or closest(word, choices)
    suggestion = f" Did you mean {guess!r}?" if guess else ""
    return UsageError(f"unknown {what} {word!r}.{suggestion} Choose from: {', '.join(choices)}")
