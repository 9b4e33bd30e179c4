"""Reads the process tree from /proc, and the limits on a process."""

from __future__ import annotations

import os
import resource
from contextlib import suppress
from typing import NamedTuple


class Process(NamedTuple):
    pid: int
    parent: int
    resident_bytes: int


def snapshot() -> list[Process]:
    page = os.sysconf("SC_PAGE_SIZE")
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb", buffering=0) as stat:
            fields = stat.read(1024).rpartition(b")")[2].split()
            found.append(Process(int(name), int(fields[1]), int(fields[21]) * page))
    return found


def family(pid: int, processes: list[Process]) -> list[Process]:
    """Return the process `pid`, and then its descendants."""
    members = [process for process in processes if process.pid == pid]
    for member in members:
        members.extend(process for process in processes if process.parent == member.pid)
    return members


def resource_limits() -> list[int]:
    """Return the limits of `ulimit` that may fail a case."""
    names = ("AS", "CPU", "DATA", "FSIZE", "NOFILE", "NPROC", "STACK")
    return [resource.getrlimit(getattr(resource, f"RLIMIT_{name}"))[0] for name in names]
