"""Runs the cases that the run asks for.

A command is a JSON line with the fields of `CaseCommand`. The replies are lines of words: `ready`, `began FOLDER PID`
and `ended FOLDER STATUS`. A CUDA context does not survive a fork, so in gpu mode the cases run here, one after another.

Without a GPU, each case that runs at the same time has a slot, which is a fork of this process. A slot forks a process
that sets up the case's first shared fixture, that one forks another for the second, and the last forks the case. The
processes that hold fixtures stay for the slot's next case. No case runs in them, so none can change them.
"""

from __future__ import annotations

import faulthandler
import gc
import json
import os
import select
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from triton_compat.harness import recorder
from triton_compat.harness.forks import Channel, Child
from triton_compat.harness.plugin import modules, observer
from triton_compat.harness.plugin.fixtures import SharedFixtures
from triton_compat.harness.process import children
from triton_compat.harness.protocol import events
from triton_compat.harness.protocol.job import CaseCommand, Job


class Dispatcher:
    def __init__(self, job: Job, home: Path, fixtures: SharedFixtures, commands: int, replies: int) -> None:
        self._job = job
        self._home = home
        self._fixtures = fixtures
        self._commands = commands
        self._replies = replies
        self._slots: dict[int, Child] = {}
        self._holder: Child | None = None  # the child that holds the next fixture
        self._holding: list[int] = []  # the fixtures that it has
        self._leaving: list[Child] = []  # children that are tearing down theirs

    def serve(self, run: Callable[[str], None]) -> NoReturn:
        self._run = run
        recorder.flush()
        observer.release_gpu()
        gc.freeze()  # a child's collector would otherwise copy every page that it visits
        self._reply("ready")
        unread = b""
        while True:
            channels = [slot.channel for slot in self._slots.values()]
            ready = select.select([self._commands, *map(Channel.fileno, channels)], [], [])[0]
            for channel in channels:
                if channel.fileno() in ready:
                    self._reply("ended", *(channel.receive() or os._exit(1)))  # a slot that was killed ends the worker
            if self._commands in ready:
                received = os.read(self._commands, 65536) or os._exit(0)
                *lines, unread = (unread + received).split(b"\n")
                for line in lines:
                    self._start(CaseCommand(*json.loads(line)))

    def _start(self, command: CaseCommand) -> None:
        if self._job.mode == "gpu":
            self._run_here(command)
        elif command.case is None:
            self._leaving += self._slots.values()
            self._slots.clear()
            self._dismiss_children()
        else:
            if command.slot not in self._slots:
                self._slots[command.slot] = Child(self._be_slot)
            return self._slots[command.slot].channel.send(command)
        self._reply("ended", command.folder, 0)

    def _run_here(self, command: CaseCommand) -> None:
        recorder.begin(self._home)
        self._fixtures.release_unneeded(command.case)
        if command.case is not None:
            self._finish(command)

    def _be_slot(self, channel: Channel) -> None:
        os.close(self._commands)
        self._slots.clear()
        while (command := channel.receive()) is not None:
            channel.send([command.folder, self._hand_on(command)])
        self._dismiss_children()

    def _hand_on(self, command: CaseCommand) -> int:
        """Have a descendant run the case, and return its exit status."""
        needed = self._fixtures.of(command.case)[: self._fixtures.held + 1]
        self._leaving = [child for child in self._leaving if child.alive]
        if self._holder is not None and self._holder.alive and self._holding == needed:
            self._holder.channel.send(command)
        else:
            self._dismiss_holder()
            self._holder, self._holding = Child(lambda channel: self._be_case_or_holder(channel, command)), needed
        status, stays = self._holder.reply() or (self._holder.wait(), False)
        if not stays:
            self._dismiss_holder()
        return status

    def _be_case_or_holder(self, channel: Channel, command: CaseCommand) -> None:
        self._holder, self._leaving = None, []
        with self._working_on(command):
            holds = command.keep > self._fixtures.held and self._fixtures.set_up_next(command.case)
        if not holds:
            channel.close()
            return self._finish(command)
        children.keep_for_later_cases(self._home)
        recorder.begin(self._home)
        gc.freeze()
        while True:
            status, stays = self._hand_on(command), self._fixtures.unchanged()
            channel.send([status, stays])
            if not stays or (command := channel.receive()) is None:
                break
        self._dismiss_children()
        self._fixtures.release(self._fixtures.held - 1)

    def _dismiss_holder(self) -> None:
        if self._holder is not None:
            self._holder.channel.close()
            self._leaving.append(self._holder)
        self._holder = None

    def _dismiss_children(self) -> None:
        self._dismiss_holder()
        for child in self._leaving:
            child.channel.close()
        while self._leaving:
            self._leaving.pop().wait()

    def _finish(self, command: CaseCommand) -> None:
        """Run the case in this process."""
        assert command.case is not None
        with self._working_on(command):
            if self._job.mode != "gpu":
                os.close(self._replies)
            self._fixtures.set_up_all(command.case, command.keep)
            self._run(command.case)
        children.notice_survivors()
        modules.tell_new()
        recorder.emit(events.Finished(unusable=not observer.release_gpu()))

    @contextmanager
    def _working_on(self, command: CaseCommand) -> Iterator[None]:
        pid, folder = os.getpid(), self._home / command.folder
        self._reply("began", command.folder, pid)
        try:
            recorder.begin(folder)
            if not self._job.tries:
                children.report_to(folder)
            recorder.case = command.case or ""  # the launches of a shared fixture count for the case that sets it up
            faulthandler.enable(2, all_threads=False)  # pytest has pointed it at the worker's own log
            yield
            recorder.flush()
        except BaseException:  # pytest lets KeyboardInterrupt and `pytest.exit` through
            recorder.end_with_traceback()
        if os.getpid() != pid:  # the test forked, and this is its child
            os._exit(0)

    def _reply(self, *words: object) -> None:
        os.write(self._replies, f"{' '.join(map(str, words))}\n".encode())
