"""`triton-compat envs` builds, lists and removes environments."""

from __future__ import annotations

import argparse
import os
import re
import shlex
import time
from contextlib import suppress
from dataclasses import replace

from triton_compat.cli.options import OPTIONS, add_run_options, settings_from
from triton_compat.cli.run import print_plan
from triton_compat.core.architectures import capability, maker
from triton_compat.core.errors import COMPLETE, INCOMPLETE, UsageError
from triton_compat.core.secrets import SECRETS
from triton_compat.core.wording import counted
from triton_compat.harness.protocol.job import Mode
from triton_compat.matrix import environments
from triton_compat.matrix.cache import journal
from triton_compat.matrix.config.values import architecture, positive
from triton_compat.matrix.environments import Store, home
from triton_compat.matrix.gpus import Gpu, visible_gpus
from triton_compat.matrix.settings import Settings
from triton_compat.matrix.targets import choose_mode

DAY = 24 * 60 * 60
# Only the options that bear on environments are listed in --help. `build` also accepts the other options of `run`,
# so that a script can give both commands the same arguments.
_FOR_BUILD = (
    "script", "library", "triton", "torch", "python", "with", "with-requirements", "env", "nightly-index", "mode",
    "matrix", "fill", "dry-run", "verbose",
)  # fmt: skip


def configure(parser: argparse.ArgumentParser) -> None:
    actions = "build makes what `run` would use, and runs nothing; prune removes all that no run is using"
    parser.add_argument("action", choices=["build", "list", "prune"], help=actions)
    parser.add_argument("paths", nargs="*", metavar="PATH", help="for build: the tests, as `run` is given them")
    parser.add_argument("--older-than", metavar="DAYS", help="only environments that have not been used for this long")
    parser.add_argument("--gpu", action="append", metavar="CARD", help="another machine's card, such as A100; repeats")
    parser.add_argument("--driver", metavar="VERSION", help="that machine's NVIDIA driver, such as 570")
    add_run_options(parser, hidden=OPTIONS.keys() - _FOR_BUILD)
    parser.epilog = "build accepts the other options of `run` too, so that the same arguments serve both."


def main(arguments: argparse.Namespace) -> int:
    store = Store(home())
    if arguments.action == "build":
        return _build(store, arguments)
    # `prune --triton 3.2.0` must not remove every environment.
    given = [getattr(arguments, name) for name in ("gpu", "driver", *(key.field for key in OPTIONS.values()))]
    if arguments.paths or any(value is not None for value in given):
        raise UsageError(f"envs {arguments.action} takes only --older-than")
    cutoff = time.time() - DAY * positive(arguments.older_than, None) if arguments.older_than else float("inf")
    (_list if arguments.action == "list" else _prune)(store, cutoff)
    return COMPLETE


def _build(store: Store, arguments: argparse.Namespace) -> int:
    if arguments.older_than:
        raise UsageError("--older-than is for list and prune")
    settings = settings_from(arguments, arguments.paths)
    mode, gpus = _machine(settings, arguments.gpu, arguments.driver)
    plan, code = environments.plan(settings, mode, gpus[0] if gpus else None), COMPLETE
    cards = " and ".join(dict.fromkeys(each.arch for gpu in gpus for each in gpu.kinds))
    _say(f"Mode {mode}" + (f", on {cards} with driver {gpus[0].driver}." if gpus else "."), *plan.notes)
    if settings.dry_run:
        print_plan(plan)
        return COMPLETE
    exact = []
    for column in plan.columns:
        try:
            with store.provide(column) as built:
                _say(*built.notes, f"{column.label}: built, with torch {built.record.torch}.")
                exact.append(shlex.join(built.record.options[:2]))
        except environments.BuildError as error:
            _say(str(error))
            code = INCOMPLETE
    if exact:
        _say(f"On a machine with no network, ask for exactly these: {' '.join(dict.fromkeys(exact))}")
    return code


def _machine(settings: Settings, cards: list[str] | None, driver: str | None) -> tuple[Mode, list[Gpu]]:
    """Return the mode and GPUs of the described machine, or else of this one. They decide which torch can be used."""
    if cards is None and driver is None:
        if settings.mode == "gpu" and not visible_gpus():
            raise UsageError("this machine has no GPU, so describe the one to build for: --gpu A100 --driver 570")
        return choose_mode(settings)
    if cards is None or driver is None or not re.fullmatch(r"[1-9]\d\d+(\.\d+)*", driver):
        raise UsageError("give both the card and the driver's version, as nvidia-smi shows it: --gpu A100 --driver 570")
    names = {architecture(card, None): card for card in cards}
    if {*map(maker, names)} != {"nvidia"} or settings.mode not in ("auto", "gpu"):
        raise UsageError("--gpu is for gpu mode, on an NVIDIA card. The other modes need no --gpu")
    first, *others = (Gpu(str(at), name, capability(arch), driver) for at, (arch, name) in enumerate(names.items()))
    return "gpu", [replace(first, beside=tuple(others))]


def _say(*lines: str) -> None:
    for line in lines:
        print(SECRETS.hide_output(line), flush=True)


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
    print(f"{counted(count, 'environment')}. The store takes {_gigabytes(store):.2f} GB in {store.folder}")


def _prune(store: Store, cutoff: float) -> None:
    before = _gigabytes(store)
    old = [each for each in store.environments() if each.last_used < cutoff or not each.manifest]
    removed = sum(environment.remove() for environment in old)
    needed = {name for each in store.environments() if (manifest := each.manifest) for name in manifest.uses}
    for layer in store.layers():
        if layer.folder.name not in needed:
            layer.remove()
    journal.prune(cutoff)
    print(f"Removed {counted(removed, 'environment')}, {max(0, before - _gigabytes(store)):.2f} GB.")
    if removed < len(old):
        print(f"Kept {counted(len(old) - removed, 'environment')} that a run is using.")


def _gigabytes(store: Store) -> float:
    """Return the size of the store. A file with several links counts once."""
    sizes = {}
    for layer in (*store.layers(), *store.environments()):
        for folder, _, names in os.walk(layer.folder):
            for name in names:
                with suppress(FileNotFoundError):  # a run may be at work here
                    status = os.lstat(os.path.join(folder, name))
                    sizes[status.st_ino] = status.st_size
    return sum(sizes.values()) / 1e9
