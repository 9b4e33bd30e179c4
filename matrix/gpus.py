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
    memory_mib: int = 0
    shareable: bool = False  # whether its compute mode admits several processes

    @property
    def arch(self) -> str:
        return f"sm_{self.capability}"


def visible_gpus() -> list[Gpu]:
    if shutil.which("nvidia-smi") is None:
        return []
    query = "--query-gpu=index,uuid,name,compute_cap,driver_version,memory.total,compute_mode"
    answer = subprocess.run(["nvidia-smi", query, "--format=csv,noheader,nounits"], capture_output=True, text=True)
    rows = [line.split(", ") for line in answer.stdout.splitlines()] if answer.returncode == 0 else []
    # CUDA and nvidia-smi may number the cards differently, so a worker is given its card's UUID.
    cards = {
        index: Gpu(uuid, name, int(cap.replace(".", "")), driver, int(mib) if mib.isdigit() else 0, mode == "Default")
        for index, uuid, name, cap, driver, mib, mode in rows
    }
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
