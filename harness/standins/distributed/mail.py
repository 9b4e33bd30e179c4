"""Carries tensors between the ranks of a group, as files. One that was never computed travels as that fact alone."""

from __future__ import annotations

import os
import pickle
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from triton_compat.harness.standins.device.mixing import refuse
from triton_compat.harness.standins.marks import uncomputed

COLLECTIVE = -1  # in the place of the tag of a send
_POLL_SECONDS = 0.001


class Message(NamedTuple):
    size: int  # in bytes
    data: bytes | None  # None if it was never computed

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Message:
        if tensor in uncomputed:
            return cls(tensor.numel() * tensor.element_size(), None)
        data = (
            tensor.detach().flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy().tobytes()
        )
        return cls(len(data), data)

    def like(self, tensor: torch.Tensor) -> torch.Tensor | None:
        """Return the values in the shape and dtype of the receiving tensor, or None if they are uncomputed."""
        if self.size != tensor.numel() * tensor.element_size():
            refuse(RuntimeError("the ranks of a collective disagree on the size of a tensor"))
        if not self.data:
            return None if self.size else tensor
        return torch.frombuffer(bytearray(self.data), dtype=tensor.dtype).view(tensor.shape)


class Mailbox:
    """This sends and receives for one rank. It has no peers without a store, nor in a fork that only tries a path."""

    def __init__(self, rank: int, size: int, store: Any = None) -> None:
        self.rank = rank
        self.size = size
        self._sent: Counter[tuple[int, int]] = Counter()  # by peer and tag
        self._expected: Counter[tuple[int, int]] = Counter()
        self._pid = None if store is None else os.getpid()
        self._boxes = [""] * size
        if store is not None:
            # A group that is made again has the same store, so each rank counts its own visits.
            visit = store.add(f"visits of {rank}", 1)
            store.set(f"box {visit} of {rank}", os.path.join(tempfile.gettempdir(), f"{uuid.uuid4().hex}.{self._pid}"))
            self._boxes = [store.get(f"box {visit} of {peer}").decode() for peer in range(size)]

    @property
    def is_connected(self) -> bool:
        return self._pid == os.getpid()

    def send(self, peer: int, tensors: Sequence[torch.Tensor], tag: int = COLLECTIVE) -> None:
        if self.is_connected:
            self._sent[peer, tag] += 1
            path = f"{self._boxes[peer]}-{self.rank}-{tag}-{self._sent[peer, tag]}"
            Path(f"{path}.draft").write_bytes(pickle.dumps(list(map(Message.of, tensors))))
            os.rename(f"{path}.draft", path)

    def expect(self, peer: int, tag: int = COLLECTIVE) -> str:
        """Return the path that `collect` needs for the next message of that peer."""
        self._expected[peer, tag] += 1
        return f"{self._boxes[self.rank]}-{peer}-{tag}-{self._expected[peer, tag]}"

    def collect(self, peer: int, path: str) -> list[Message] | None:
        """Wait for the messages at that path and return them, or return None if there are no peers."""
        if not self.is_connected:
            return None
        while not os.path.exists(path):
            if not _is_running(self._boxes[peer].rpartition(".")[2]) and not os.path.exists(path):
                refuse(ConnectionError(f"rank {peer} has ended, and rank {self.rank} is still waiting for it"))
            time.sleep(_POLL_SECONDS)
        messages: list[Message] = pickle.loads(Path(path).read_bytes())
        os.unlink(path)
        return messages


def _is_running(pid: str) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1] != b"Z"
    except OSError:
        return False


of_group: dict[Any, Mailbox] = {}
