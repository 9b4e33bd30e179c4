"""Takes the secrets that a command knows out of text, and puts them back into arguments.

A whole value becomes a reference such as `<secret:HF_TOKEN>`. That says nothing of the value, stays the same when the
value is changed, and differs between two secrets. An escaped value, or a piece of one, becomes `****`.

A weak secret, such as `postgres` or `3.6.0`, may equal a verdict, a version or a name. So it is hidden only where it
can have come from the user: in arguments, and in what a program printed. Any other is hidden everywhere.
"""

from __future__ import annotations

import base64
import html
import itertools
import json
import os
import re
import shlex
from collections.abc import Iterable, Mapping
from urllib.parse import quote, quote_plus, unquote

from triton_compat.core.errors import UsageError
from triton_compat.core.secrets.finding import HIDDEN, REFERENCE, TOKEN, URL, Secret, in_url, in_value

# So many characters of a secret in a row are hidden too, which covers a value that was cut or wrapped.
PIECE = 8
# A log can be long, so only every fourth position is looked at. Any piece covers `_PROBE` characters from one of those.
_STEP = 4
_PROBE = PIECE - _STEP + 1
# A weak secret is very short, or is made like a word, a number or a version.
_WEAK = re.compile(r"(?=.{0,24}$)(.{0,7}|[A-Z]?[a-z]{1,12}([-_.][a-z]{1,12})*\d{0,3}|\d{1,11}|\d+(\.\d+)+([+.]\w+)*)")


class Secrets:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self._variables = variables
        self._values: dict[str, str] = {}  # by name
        self._shown: dict[str, str] = {}  # what stands for each value, and for each way to write one
        self._pieces: set[str] = set()
        self._probes: set[str] = set()
        found = [each for name, value in sorted(variables.items()) for each in in_value(name, value)]
        self.learn(sorted(found, key=lambda each: variables.get(each.name) != each.value))

    def learn(self, found: Iterable[Secret]) -> None:
        """Remember the secrets, each under its first name. A login or a query that holds a known secret needs none."""
        for name, value in found:
            if self._shown.get(value, HIDDEN) != HIDDEN:
                continue
            holders = [each for each, held in sorted(self._variables.items()) if held.strip() == value]
            if holders and (name in holders or not _WEAK.fullmatch(value)):
                self._add(name if name in holders else holders[0], value)
            elif name.endswith(("LOGIN", "QUERY")) and REFERENCE.search(self.hide(value)):
                continue
            else:
                names = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
                self._add(
                    next(each for each in names if not (each in self._values or self._variables.get(each))), value
                )

    def hide(self, text: str) -> str:
        """Hide the secrets that are not weak. This is safe for any text, ours included."""
        return self._without_values(text, weak=False)

    def hide_argument(self, text: str) -> str:
        """Hide all secrets in what is given to a program. `restore` undoes it."""
        return self._without_values(text, weak=True)

    def hide_case(self, case: str) -> str:
        """Hide the secrets in a case's id. A plain word that its parameters share with one is left, to keep the id."""
        function, bracket, parameters = case.partition("[") if "::" in case else (case, "", "")
        return self.hide(function) + bracket + self._without_pieces(self.hide_argument(parameters), words=False)

    def hide_output(self, text: str) -> str:
        """Hide the secrets in a program's output, which may be cut anywhere or hold tokens that we never saw."""
        text = TOKEN.sub(HIDDEN, self._without_pieces(self.hide_argument(text), words=True))
        return URL.sub(_without_secrets, text) if "://" in text else text

    def restore(self, text: str) -> str:
        """Return `text` with the present value of each secret that it refers to."""
        if HIDDEN in text:
            raise UsageError(f"{HIDDEN} stands for a secret that was not kept. Use `run` again, and give it the value.")
        if (restored := REFERENCE.sub(self._present_value, text)) != text:
            self.learn(in_value("", restored))  # its parts, such as the password of a login
        return restored

    def _present_value(self, reference: re.Match[str]) -> str:
        name = reference[1]
        if not (value := self._variables.get(name, "").strip() or self._values.get(name)):
            raise UsageError(
                f"{reference[0]} stands for a secret, which results never hold."
                f" Set the environment variable {name} to its value, and use this command again."
            )
        self._add(name, value)
        return value

    def _add(self, name: str, value: str) -> None:
        spellings = _spellings(value)
        pieces = {each[at : at + PIECE] for each in spellings for at in range(len(each) - PIECE + 1)}
        pieces = {piece for piece in pieces if len(set(piece)) > 2}  # or every ruled line would match
        self._values[name] = value
        # These are replaced whole, since another thread may be reading them.
        self._shown = dict.fromkeys(spellings, HIDDEN) | self._shown | {value: f"<secret:{name}>"}
        self._pieces = self._pieces | pieces
        self._probes = self._probes | {piece[at : at + _PROBE] for piece in pieces for at in range(_STEP)}

    def _without_values(self, text: str, *, weak: bool) -> str:
        shown = self._shown
        if not (present := [value for value in shown if value in text]):
            return text
        patterns = (_pattern(value, weak) for value in sorted(present, key=len, reverse=True))
        return re.sub("|".join([REFERENCE.pattern, *patterns]), lambda found: shown.get(found[0], found[0]), text)

    def _without_pieces(self, text: str, *, words: bool) -> str:
        """Hide each run of `PIECE` or more characters of a secret. Without `words`, a plain word stays."""
        if not self._probes:
            return text
        hits = [at for at in range(0, len(text), _STEP) if text[at : at + _PROBE] in self._probes]
        starts = (start for at in hits for start in range(max(0, at - _STEP + 1), at + 1))
        references = {at for found in REFERENCE.finditer(text) for at in range(*found.span())} if hits else set()
        spans: list[list[int]] = []
        for start in starts:
            if text[start : start + PIECE] in self._pieces and references.isdisjoint(range(start, start + PIECE)):
                if spans and start <= spans[-1][1]:
                    spans[-1][1] = start + PIECE
                else:
                    spans.append([start, start + PIECE])
        spans = [[start, end] for start, end in spans if words or not _WEAK.fullmatch(text[start:end].strip("-_."))]
        edges = [0, *itertools.chain(*spans), len(text)]
        return HIDDEN.join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))


def _pattern(value: str, weak: bool) -> str:
    """Return a pattern for a value. A weak one matches only in a URL, unless `weak`; a short one only as a word."""
    exact = re.escape(value)
    if not _WEAK.fullmatch(value) or (weak and len(value) > 6):
        return exact
    return rf"(?<!\w){exact}(?!\w)" if weak else rf"(?<=://){exact}(?=@)|(?<=\?){exact}(?!\w)"


def _spellings(value: str) -> set[str]:
    """Return the ways in which programs write a value: escaped, quoted or in base64."""
    spellings = set()
    for text in {value, unquote(value)}:
        data = os.fsencode(text)
        spellings |= {text, repr(text)[1:-1], ascii(text)[1:-1], repr(data)[2:-1], json.dumps(text)[1:-1]}
        spellings |= {quote(data), quote(data, safe=""), quote_plus(data), html.escape(text), html.escape(text, False)}
        spellings.add(shlex.quote(f" {text}")[2:-1])
        # In a header for basic authentication, a user's name of any length comes first.
        for shift in range(3):
            encoded = base64.b64encode(bytes(shift) + data).decode()
            if len(own := encoded[(0, 2, 3)[shift] : (shift + len(data)) * 4 // 3]) >= PIECE:
                spellings.add(own)
    return spellings


def _without_secrets(url: re.Match[str]) -> str:
    text = url[0].rstrip(").,;:")
    end = url[0][len(text) :]
    for _, value in in_url(text):
        text = re.sub(rf"(?<=[/?]){re.escape(value)}(?=[@/?#]|$)", HIDDEN, text)
    return text + end
