"""`triton-compat envs`: lists and removes environments."""

from __future__ import annotations

import argparse
import os
import time
from collections.abc import Iterable

from triton_compat.core.errors import COMPLETE
from triton_compat.matrix.cache import journal
from triton_compat.matrix.config.values import positive
from triton_compat.matrix.environments import Store, home
from triton_compat.matrix.environments.layers import Layer

DAY = 24 * 60 * 60


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["list", "prune"], help="prune removes all that no run is using")
    parser.add_argument("--older-than", metavar="DAYS", help="only environments that have not been used for this long")


def main(arguments: argparse.Namespace) -> int:
    store = Store(home())
    cutoff = time.time() - DAY * positive(arguments.older_than, None) if arguments.older_than else float("inf")
    (_list if arguments.action == "list" else _prune)(store, cutoff)
    return COMPLETE


def _list(store: Store, cutoff: float) -> None:
    layers = {layer.folder.name: manifest for layer in store.layers() if (manifest := layer.manifest)}
    count = 0
    for environment in store.environments():
        manifest = environment.manifest
        if manifest and environment.last_used < cutoff and all(name in layers for name in manifest.uses):
            used = time.strftime("%Y-%m-%d", time.localtime(environment.last_used))
            print(f"{'; '.join(layers[name].title for name in manifest.uses)} ({manifest.abi}, last used {used})")
            print(f"    {environment.python}")
            count += 1
    print(
        f"{_environments(count)}. The store takes {_size([*store.layers(), *store.environments()])} in {store.folder}"
    )


def _prune(store: Store, cutoff: float) -> None:
    before = _bytes([*store.layers(), *store.environments()])
    old = [each for each in store.environments() if each.last_used < cutoff or not each.manifest]
    removed = sum(environment.remove() for environment in old)
    needed = {name for each in store.environments() if (manifest := each.manifest) for name in manifest.uses}
    for layer in store.layers():
        if layer.folder.name not in needed:
            layer.remove()
    journal.prune(cutoff)
    freed = max(0, before - _bytes([*store.layers(), *store.environments()]))
    print(f"Removed {_environments(removed)}, {freed / 1e9:.2f} GB.")
    if removed < len(old):
        print(f"Kept {_environments(len(old) - removed)} that a run is using.")


def _environments(count: int) -> str:
    return f"{count} environment{'s' * (count != 1)}"


def _size(layers: Iterable[Layer]) -> str:
    return f"{_bytes(layers) / 1e9:.2f} GB"


def _bytes(layers: Iterable[Layer]) -> int:
    """A file with several links counts once."""
    sizes = {}
    for layer in layers:
        for folder, _, names in os.walk(layer.folder):
            for name in names:
                try:
                    status = os.lstat(os.path.join(folder, name))
                except FileNotFoundError:  # a run is at work here
                    continue
                sizes[status.st_ino] = status.st_size
    return sum(sizes.values())
