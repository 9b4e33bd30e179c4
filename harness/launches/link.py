"""This is a program's end of the exchange about its launches. `matrix/launches/connection.py` is the other end.

Each message is a JSON line with a name and a value. The program offers a launch, and is asked for a copy of its data if
it is to be tried. It waits while they are in use, and the copy is then freed, so that whatever the other releases need
of the GPU's memory is never missing when the program asks for it. Meanwhile it may be asked to keep the other workers
of a run off the card, for the timing of the launch.

The last answer names the inputs that were all zeros, as in a warm-up. The launch is offered again when one of them is
not. A launch into a CUDA graph has no data yet, so it is offered after the graph has been replayed.
"""

from __future__ import annotations

import json
import os
import signal
import socket
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from triton_compat.harness.adapters import gpu
from triton_compat.harness.adapters.capture import watcher
from triton_compat.harness.adapters.patching import Function, wrap
from triton_compat.harness.launches import buffers, tables
from triton_compat.harness.launches.boot import lose
from triton_compat.harness.protocol import events
from triton_compat.harness.protocol.job import Mode
from triton_compat.harness.protocol.launches import CASE, NO_MEMORY, SOCKET, Launch, Offer
from triton_compat.harness.protocol.locks import Use


class Location(NamedTuple):
    """A location says where a storage lies. Holding its tensor would keep the program from using that memory again."""

    address: int
    size: int
    device: int
    storage: StorageWeakRef


class Link:
    """Listens to the watcher, and offers each launch. Nothing that goes wrong in here reaches the program."""

    def __init__(self, folder: str, mode: Mode) -> None:
        self.names: set[str] = set()  # of the kernels that were seen
        self._folder, self._mode = folder, mode
        self._stream: Any
        self._captured: list[tuple[Launch, list[Location]]] = []  # launched into the graph that is being made
        self._forget()
        os.register_at_fork(after_in_child=self._forget)
        if mode == "gpu":
            self._watch_graphs()

    def report_limit(self, event: events.Event) -> None:
        if isinstance(event, events.Limit):
            self._tell("limit", event)

    def asked_about_the_card(self, place: str) -> None:
        self._tell("card", place)

    def foresee(self, launch: Launch) -> None:
        self._tell("foreseen", launch)

    def begin(self, launch: Launch, tensors: list[Any]) -> None:
        self.names.add(launch.name)
        self._follow_tables(launch, tensors)
        self._offer(launch, locations_of(tensors))

    def again(self, launch: Launch, tensors: list[Any]) -> None:
        self._offer(launch, locations_of(tensors), again=True)

    def end(self, launch: Launch) -> None:
        if self._stream is not None:
            self._tell("launched", events.Launched.of(launch))

    def _follow_tables(self, launch: Launch, tensors: list[Any]) -> None:
        if self._mode != "compile" and not launch.ahead and not self._is_capturing():
            with suppress(Exception):  # it then has no table, and cannot be tried
                tables.follow(launch, tensors)

    def _offer(
        self, launch: Launch, locations: list[Location], *, again: bool = False, after_graph: bool = False
    ) -> None:
        on_gpu, capturing = self._mode == "gpu", self._is_capturing()
        if capturing:
            self._captured.append((launch, locations))
            watcher.awaited.setdefault(id(launch), (launch, []))
            if again:
                return
        elif on_gpu:
            gpu.await_stream()  # a fault of earlier work is the program's to meet
        with self._lock, ExitStack() as held:
            try:
                if again and self._is_still_blank(launch, locations):
                    return
                held.enter_context(_alarm_paused())
                device = buffers.device_id(gpu.current_device()) if on_gpu else None
                unfit = "it was only launched into a CUDA graph that was not replayed" if capturing else None
                stale = after_graph and any(
                    "int" in storage.dtype and location.storage.expired()
                    for storage, location in zip(launch.storages, locations)
                )
                offer = Offer(launch, device, unfit or self._unfit(locations), again, after_graph, stale)
                answer = self._exchange(self._with_case(offer), locations, held)
                if not capturing:
                    self._await_other_data(launch, answer)
            except BaseException as error:
                self._give_up(error)

    def _is_still_blank(self, launch: Launch, locations: list[Location]) -> bool:
        _, numbers = watcher.awaited.get(id(launch), (launch, []))
        blank, on_gpu = [locations[number] for number in numbers], self._mode == "gpu"
        return bool(blank) and all(buffers.begins_blank(each.address, each.size, on_gpu=on_gpu) for each in blank)

    def _exchange(self, offer: Offer, locations: list[Location], held: ExitStack) -> list[int]:
        """Make the offer, do what is asked until it is answered, and return the numbers of the blank storages."""
        with self._waiting("none"):
            answer = self._ask("launch", offer)
            if isinstance(answer, str):
                with self._waiting("shared"):
                    answer = self._ask("data", _copies(locations, None if self._mode == "gpu" else answer, held))
                    while isinstance(answer, dict):
                        with self._waiting(answer["use"]):
                            answer = self._ask("taken", None)
                    held.close()
        return list(answer)

    def _await_other_data(self, launch: Launch, blank: list[int]) -> None:
        if blank and not any(storage.addresses for storage in launch.storages):
            watcher.awaited[id(launch)] = launch, blank
        else:
            watcher.awaited.pop(id(launch), None)

    def _with_case(self, offer: Offer) -> Offer:
        """Return the offer with the case of `run` that this process is part of."""
        return replace(offer, case=os.environ.get(CASE, ""))

    def _waiting(self, use: Use) -> AbstractContextManager[None]:
        return nullcontext()

    def _lose(self, why: str) -> None:
        lose(self._folder, why)

    def _is_capturing(self) -> bool:
        return self._mode == "gpu" and gpu.is_capturing()

    def _unfit(self, locations: list[Location]) -> str | None:
        if self._mode == "gpu" and any(each.device != gpu.current_device() for each in locations):
            return "one of its tensors is not on the GPU that it runs on"
        return None

    def _watch_graphs(self) -> None:
        """Offer the launches that were captured into a CUDA graph again, after the graph has been replayed."""
        graphs: weakref.WeakKeyDictionary[Any, list[tuple[Launch, list[Location]]]] = weakref.WeakKeyDictionary()
        replays: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        counts: weakref.WeakKeyDictionary[Any, watcher.Counts] = weakref.WeakKeyDictionary()

        def capture_begin(original: Function, graph: Any, /, *args: Any, **kwargs: Any) -> None:
            original(graph, *args, **kwargs)
            counts[graph] = watcher.captured = {}

        def capture_end(original: Function, graph: Any) -> None:
            watcher.captured = None
            graphs[graph], replays[graph], self._captured = self._captured, 0, []
            original(graph)

        def replay(original: Function, graph: Any) -> None:
            original(graph)
            watcher.replayed(counts.get(graph, {}))
            if graphs.get(graph):
                replays[graph] += 1
                graphs[graph] = [each for each in graphs[graph] if id(each[0]) in watcher.awaited]
                for launch, locations in graphs[graph] if watcher.is_looked_at(replays[graph]) else ():
                    self._offer(launch, locations, again=True, after_graph=True)

        wrap(torch.cuda.CUDAGraph, "capture_begin", capture_begin)
        wrap(torch.cuda.CUDAGraph, "capture_end", capture_end)
        wrap(torch.cuda.CUDAGraph, "replay", replay)

    def _tell(self, name: str, value: object) -> None:
        with self._lock:
            try:
                self._send(name, value)
            except BaseException as error:
                self._give_up(error)

    def _ask(self, name: str, value: object) -> Any:
        return json.loads(self._send(name, value).readline())

    def _send(self, name: str, value: object) -> Any:
        if self._stream is None:
            with socket.socket(socket.AF_UNIX) as end:
                end.settimeout(None)  # the program may have set a default
                directory = os.open(self._folder, os.O_RDONLY)  # a socket's path must be short
                try:
                    end.connect(f"/proc/self/fd/{directory}/{SOCKET}")
                finally:
                    os.close(directory)
                self._stream = end.makefile("rwb")
            self._send("python", sys.executable)
        self._stream.write(json.dumps([name, value], default=vars).encode() + b"\n")
        self._stream.flush()
        return self._stream

    def _give_up(self, error: BaseException) -> None:
        """Close the connection after an error. The exchange that it broke off cannot go on, but a new one can.

        The exception of a signal is the program's, and is raised again.
        """
        stream, self._stream = self._stream, None
        with suppress(OSError):
            if stream is not None:
                stream.close()
        if not isinstance(error, Exception):
            raise error
        self._lose(f"A launch could not be reported: {error!r}")

    def _forget(self) -> None:
        self._stream = None
        self._lock = threading.RLock()


def locations_of(tensors: list[Any]) -> list[Location]:
    with torch._C.DisableTorchFunction():
        storages = [(each.untyped_storage(), each.get_device()) for each in tensors]
    return [Location(each.data_ptr(), each.nbytes(), device, StorageWeakRef(each)) for each, device in storages]


def _copies(locations: list[Location], folder: str | None, held: ExitStack) -> object:
    """Return copies of the storages, or the reason why there can be none."""
    ordered = sorted(locations, key=lambda each: each.address)
    if any(one.address + one.size > following.address for one, following in zip(ordered, ordered[1:])):
        return "the storages of its tensors overlap"
    with ExitStack() as made:
        try:
            copies = buffers.lend([(each.address, each.size) for each in locations], folder, made)
        except buffers.OutOfMemory:
            return NO_MEMORY
        except (buffers.CudaError, OSError) as error:
            return f"its data could not be copied ({error})"
        held.push(made.pop_all())
    return copies


@contextmanager
def _alarm_paused() -> Iterator[None]:
    """Pause the program's own time limit, such as pytest-timeout's, so that it does not count the wait."""
    left = signal.setitimer(signal.ITIMER_REAL, 0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *left)
