"""The GPU architectures that kernels can be compiled for, and their limits."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Architecture:
    capability: int
    shared_bytes: int  # the most that one block may use
    device_name: str  # a typical card; the figures after it are that card's
    multiprocessors: int
    memory_gib: int
    cards: tuple[str, ...]  # names that `--arch` accepts
    tensor_memory_columns: int = 0

    @property
    def name(self) -> str:
        return f"sm_{self.capability}"


ARCHITECTURES = {
    architecture.name: architecture
    for architecture in (
        Architecture(70, 98304, "Tesla V100-SXM2-32GB", 80, 32, ("V100",)),
        Architecture(75, 65536, "Tesla T4", 40, 16, ("T4", "RTX 2080")),
        Architecture(80, 166912, "NVIDIA A100-SXM4-80GB", 108, 80, ("A100", "A30", "A800")),
        Architecture(86, 101376, "NVIDIA GeForce RTX 3090", 82, 24, ("RTX 3090", "RTX 3080", "A10", "A10G", "A40")),
        Architecture(89, 101376, "NVIDIA GeForce RTX 4090", 128, 24, ("RTX 4090", "RTX 4080", "L4", "L40", "L40S")),
        Architecture(90, 232448, "NVIDIA H100 80GB HBM3", 132, 80, ("H100", "H200", "H800", "H20", "GH200")),
        Architecture(100, 232448, "NVIDIA B200", 148, 180, ("B200", "B100", "GB200"), tensor_memory_columns=512),
        Architecture(120, 101376, "NVIDIA GeForce RTX 5090", 170, 32, ("RTX 5090", "RTX 5080")),
    )
}
