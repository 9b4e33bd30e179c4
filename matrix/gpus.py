"""The NVIDIA GPUs that this process may use, as `nvidia-smi` reports them."""

from __future__ import annotations

import os
import shutil
import subprocess
from dataclasses import dataclass


@dataclass(frozen=True)
class Gpu:
    index: str  # a value for CUDA_VISIBLE_DEVICES
    name: str
    capability: int
    driver: str

    @property
    def arch(self) -> str:
        return f"sm_{self.capability}"


def visible_gpus() -> list[Gpu]:
    if shutil.which("nvidia-smi") is None:
        return []
    query = ["nvidia-smi", "--query-gpu=index,uuid,name,compute_cap,driver_version", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    rows = [line.split(", ") for line in answer.stdout.splitlines()] if answer.returncode == 0 else []
    # CUDA and nvidia-smi may number the cards differently, so a worker is given its card's UUID.
    cards = {index: Gpu(uuid, name, int(cap.replace(".", "")), driver) for index, uuid, name, cap, driver in rows}
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is None:
        return list(cards.values())
    visible = []
    for entry in map(str.strip, chosen.split(",")):
        card = cards.get(entry) or next(
            (card for card in cards.values() if entry and card.index.startswith(entry)), None
        )
        if entry.startswith("MIG-") and cards:
            first = next(iter(cards.values()))
            card = Gpu(entry, f"{first.name} MIG", first.capability, first.driver)
        if card is None:
            break  # as CUDA does: an entry that names no card hides itself and the rest
        visible.append(card)
    return visible
