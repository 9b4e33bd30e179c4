"""Which cards a run uses, and for what. A script stands in for nvidia-smi."""

import asyncio
from collections import Counter

import pytest

from support import compat
from triton_compat.matrix.execution.concurrency import GpuPool
from triton_compat.matrix.gpus import visible_gpus
from triton_compat.matrix.settings import Settings
from triton_compat.matrix.targets import choose_mode, platforms
from triton_compat.reports.folder import load

CARDS = """\
0, GPU-aa11, Tesla T4, 7.5, 580.1, 15360, Default
1, GPU-bb22, NVIDIA H100 80GB HBM3, 9.0, 580.1, 81559, Default
2, GPU-cc33, NVIDIA H100 80GB HBM3, 9.0, 580.1, 81559, Exclusive_Process"""


@pytest.fixture(autouse=True)
def cards(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{CARDS}'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)


@pytest.mark.parametrize(
    ("variable", "expected"),
    [("2, 0", ["GPU-cc33", "GPU-aa11"]), ("GPU-bb", ["GPU-bb22"]), ("0,7,1", ["GPU-aa11"]), ("", []), ("-1", [])],
)
def test_cuda_visible_devices_chooses(monkeypatch, variable, expected):
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", variable)
    assert [gpu.index for gpu in visible_gpus()] == expected


def test_cuda_counts_the_fastest_card_first(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,2")
    assert [gpu.arch for gpu in visible_gpus()] == ["sm_90", "sm_75"]


def test_driver_470_has_its_cards_known_by_name(tmp_path):
    (tmp_path / "nvidia-smi").write_text(
        """#!/bin/sh
case "$1" in *compute_cap*) echo 'Field "compute_cap" is not a valid field to query.'; exit 2;; esac
echo '0, GPU-aa11, Tesla V100-SXM2-16GB, 470.82.01, 16160, Default'"""
    )
    assert [(gpu.arch, gpu.driver_series) for gpu in visible_gpus()] == [("sm_70", 470)]


def test_a_broken_driver_is_not_taken_for_a_machine_without_a_gpu(tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'Driver/library version mismatch'; exit 18")
    process = compat("run", cwd=tmp_path)
    assert process.returncode == 3
    assert "version mismatch" in process.stderr and "--mode compile" in process.stderr


def test_every_card_runs_and_other_architectures_are_compiled_for():
    settings = Settings(arch=("sm_90", "sm_86"))
    found = platforms(settings, *choose_mode(settings))
    assert [(platform.mode, platform.target.name, len(platform.gpus)) for platform in found] == [
        ("gpu", "sm_90", 2),
        ("gpu", "sm_75", 1),
        ("compile", "sm_86", 0),
    ]


@pytest.mark.parametrize(("cores", "expected"), [(1, [1, 1, 1]), (6, [3, 2, 1]), (64, [3, 16, 1])])
def test_a_card_takes_the_workers_that_its_memory_and_its_mode_allow(cores, expected):
    async def taken():
        pool, counts = GpuPool(visible_gpus(), cores), Counter()
        for _ in range(pool.count):
            async with pool.one() as gpu:
                counts[gpu] += 1
        return list(counts.values())

    assert asyncio.run(taken()) == expected


def test_an_environment_that_cannot_use_the_card_is_blamed_and_no_kernel(tmp_path):
    arguments = ["--triton", "3.6.0", "--torch", "2.13.0"]  # a CPU build, or else one that finds no such card
    process = compat("run", *arguments, cwd=tmp_path, env={"CUDA_VISIBLE_DEVICES": "1"})
    results = load(tmp_path / "compat-report")
    assert process.returncode == 3
    assert "before any test" in results.environments[0].error
    assert results.results == []  # no case was even collected


def test_gpu_mode_without_a_card_says_so(tmp_path):
    process = compat("run", "--mode", "gpu", cwd=tmp_path, env={"CUDA_VISIBLE_DEVICES": ""})
    assert process.returncode == 3
    assert "needs an NVIDIA GPU" in process.stderr
