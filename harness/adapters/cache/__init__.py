"""Keeps the compiler's cache from changing a verdict. The front end always runs, and its IR is the key to the rest.

Triton's own key is a guess from a kernel's source, which misses some edits and minds others that change nothing. So
`compile` is called twice: first up to the end of the front end, and then with the IR in place of the source in its key.
"""

from __future__ import annotations

import functools
import os
import shutil
import threading
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable

from triton_compat.harness import blame, recorder
from triton_compat.harness.adapters import variables
from triton_compat.harness.adapters.backends import Assembler
from triton_compat.harness.adapters.cache import locations
from triton_compat.harness.adapters.cache.entry import CacheEntry, digest
from triton_compat.harness.adapters.generations import Generation
from triton_compat.harness.adapters.patching import Function, wrap
from triton_compat.harness.protocol.job import Target


class _FrontEndDone(BaseException):
    """Ends the first call of `compile`. No `except Exception` of Triton's may catch it."""


@dataclass
class _Compile:
    """A compile in progress. It expects one call each of `_key`, `_folder` and `_front_end`, in that order."""

    generation: Generation
    locks: ExitStack
    expects: Function | None = None
    made: list[Any] = field(default_factory=list)  # what the front end returned
    ir: str = ""
    folder: str | None = None
    entry: CacheEntry | None = None


_compiles: dict[int, _Compile] = {}  # by thread
_wrap_once = functools.cache(wrap)


def separate(target: Target, assembler: Assembler | None) -> Path:
    """Move the cache to a folder for this target and assembler, which 2.0.0's key lacks. Return the old folder."""
    root = Path(os.environ.get("TRITON_CACHE_DIR") or Path.home() / ".triton" / "cache")
    os.environ["TRITON_CACHE_DIR"] = str(root / f"{target.name}-{digest(assembler)}")
    return root


def compile(generation: Generation, source: Any, compile_it: Callable[[], Any]) -> Any:
    """Return the binary of `compile_it`, which calls Triton's `compile` with `source` as the first argument."""
    variables.follow_ptxas(generation)
    places = generation.cache_parts(source)
    if places is None:  # a file of IR, which Triton itself keys by its text
        return compile_it()
    for place, hook in zip(places, (_key, _folder, _front_end)):
        _wrap_once(*place, hook)
    with ExitStack() as stack:
        current = _compiles[threading.get_ident()] = _Compile(generation, stack, _key)
        stack.callback(_compiles.pop, threading.get_ident(), None)
        with suppress(_FrontEndDone):
            binary = compile_it()
            if current.expects is _key:
                return binary
            if current.folder is not None:  # it is every kernel's, and must stay empty
                shutil.rmtree(current.folder, ignore_errors=True)
            raise blame.Gap("this Triton made a binary without its front end, so the cache cannot tell whose it is")
        module = generation.module_in(current.made[0])
        current.ir, current.expects = str(module), _key
        binary = compile_it()
        # Triton does this too. Otherwise a fork that comes before the context is freed would lack its threads.
        # After a pass has raised, this call would abort.
        getattr(module.context, "disable_multithreading", lambda: None)()
        if current.entry is not None:
            current.entry.seal()
        return binary


def failure_file() -> str | None:
    """Return where the run may keep a failure of the compile in progress.

    With two compiles in progress there is no telling whose a failure is, so none is kept.
    """
    current = _compiles.get(threading.get_ident())
    return current.entry.failure_file if current and current.entry and len(_compiles) == 1 else None


def _expecting(hook: Function, then: Function | None) -> _Compile | None:
    current = _compiles.get(threading.get_ident())
    if current is None or current.expects is not hook:
        return None
    current.expects = then
    return current


def _key(own_key: Function, /, *args: Any, **kwargs: Any) -> str:
    if (current := _expecting(_key, _folder)) is None:
        return own_key(*args, **kwargs)
    # With no IR yet, this is the key of a folder which stays empty.
    key = digest((locations.without(current.ir), variables.steering()))
    return current.generation.rekeyed(key, own_key, *args, **kwargs)


def _folder(make_manager: Function, /, *args: Any, **kwargs: Any) -> Any:
    manager = make_manager(*args, **kwargs)
    current = _expecting(_folder, _front_end)
    if current and getattr(manager, "cache_dir", None):  # TRITON_CACHE_MANAGER's may have none
        current.folder = manager.cache_dir
        if current.made:
            current.entry = current.locks.enter_context(CacheEntry(Path(manager.cache_dir)))
    return manager


def _front_end(make_ir: Function, /, *args: Any, **kwargs: Any) -> Any:
    if (current := _expecting(_front_end, None)) is None:
        return make_ir(*args, **kwargs)
    if not current.made:
        current.made.append(make_ir(*args, **kwargs))
        raise _FrontEndDone
    if current.entry is not None:  # Triton found no binary there
        if recorder.job is not None and not recorder.job.fresh:
            current.entry.replay_failure(current.ir)
        current.entry.begin(current.ir)
    return current.made[0]
