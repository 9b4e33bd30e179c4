"""Which cards a run uses, and for what. `nvml.c` stands in for the driver's library."""

import asyncio
import ctypes
import shutil
import subprocess
from collections import Counter

import pynvml
import pytest

from support import ROOT, compat, write
from triton_compat.core.errors import CompatError
from triton_compat.matrix.execution.concurrency import GpuPool
from triton_compat.matrix.gpus import Gpu, is_throttled, visible_gpus
from triton_compat.matrix.settings import Settings
from triton_compat.matrix.targets import choose_mode, platforms
from triton_compat.reports.folder import load

NO_PERMISSION, NOT_FOUND, NOT_LOADED, VERSION_MISMATCH = "!4", "!6", "!9", "!18"
BARE = {"uuid": "GPU-bb22", "name": "NVIDIA H100 80GB HBM3", "capability": 9.0}
H100 = {**BARE, "mib": 81559, "mode": 0, "mig": 0}
T4 = {"uuid": "GPU-aa11", "name": "Tesla T4", "capability": 7.5, "mib": 15360, "mode": 0}
SLICED = {
    "uuid": "GPU-dd44",
    "name": "NVIDIA A100",
    "capability": 8.0,
    "mib": NO_PERMISSION,
    "mig": 1,
    "count": 7,
    "handle-0": NOT_FOUND,
    "handle-1": "small",
    "handle-2": "large",
    "../small/uuid": "MIG-ee55",
    "../small/name": "NVIDIA A100 MIG 1g.5gb",
    "../small/mib": 4864,
    "../large/uuid": "MIG-ff66",
    "../MIG-GPU-dd44/2/0": "large",
}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    file = tmp_path_factory.mktemp("nvml") / "libnvidia-ml.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", file, ROOT / "tests" / "nvml.c"], check=True)
    return file


@pytest.fixture(autouse=True)
def machine(library, tmp_path, monkeypatch):
    """It has a T4 and two H100s, until a test calls this with other cards."""

    def having(*cards, **system):
        answers = {"init": 0, "driver": "580.1", "count": len(cards)}
        for number, card in enumerate(cards):
            answers |= {f"handle-{number}": number, **{f"{number}/{query}": card[query] for query in card}}
        shutil.rmtree(tmp_path / "nvml", ignore_errors=True)
        write(tmp_path / "nvml", {query: str(answer) for query, answer in (answers | system).items()})

    monkeypatch.setattr(pynvml, "nvmlLib", ctypes.CDLL(library))
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    monkeypatch.setenv("LD_LIBRARY_PATH", str(library.parent), prepend=":")
    monkeypatch.setenv("NVML_ANSWERS", str(tmp_path / "nvml"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)
    having(T4, H100, {**H100, "uuid": "GPU-cc33", "mode": 3})
    return having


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


def test_only_the_basic_queries_are_needed(machine):
    machine(H100, cuda=13000)
    assert visible_gpus() == [Gpu("GPU-bb22", BARE["name"], 90, "580.1", 81559, shareable=True, cuda=13)]
    machine(BARE)
    assert visible_gpus() == [Gpu("GPU-bb22", BARE["name"], 90, "580.1", 0, shareable=True)]
    machine({**BARE, "capability": "!3"})
    with pytest.raises(CompatError, match="Not Supported"):
        visible_gpus()


def test_the_cards_of_other_jobs_are_passed_over(machine, monkeypatch):
    machine(T4, H100, **{"handle-0": NO_PERMISSION})
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert [gpu.index for gpu in visible_gpus()] == ["GPU-bb22"]


@pytest.mark.parametrize(
    ("variable", "expected"),
    [
        (None, ("MIG-ee55", "NVIDIA A100 MIG 1g.5gb", "sm_80", 4864)),
        ("1", ("MIG-ee55", "NVIDIA A100 MIG 1g.5gb", "sm_80", 4864)),
        ("MIG-ff66", ("MIG-ff66", "NVIDIA A100 MIG", "sm_80", 0)),
        ("MIG-GPU-dd44/2/0", ("MIG-ff66", "NVIDIA A100 MIG", "sm_80", 0)),
        ("GPU-aa11", ("GPU-aa11", "Tesla T4", "sm_75", 15360)),
    ],
)
def test_a_slice_is_of_its_own_card(machine, monkeypatch, variable, expected):
    machine(T4, SLICED)
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    if variable:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", variable)
    assert [(gpu.index, gpu.name, gpu.arch, gpu.memory_mib) for gpu in visible_gpus()] == [expected]


@pytest.mark.parametrize("variable", [None, "0", "GPU-1f2e"])
def test_a_jetson_is_given_to_workers_by_its_number(machine, monkeypatch, variable):
    machine({"uuid": "1f2e3d4c", "name": "Orin (nvgpu)", "capability": 8.7}, driver="540.4.0")
    if variable:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", variable)
    assert [(gpu.index, gpu.arch) for gpu in visible_gpus()] == [("0", "sm_87")]


def test_each_kind_of_card_is_named_and_planned_for(tmp_path):
    assert [[each.arch for each in gpu.beside] for gpu in visible_gpus()] == [["sm_90"], ["sm_75"], ["sm_75"]]
    process = compat("run", "--triton=3.6.0", "--torch=2.13.0", "--arch=A10", "--dry-run", cwd=tmp_path)
    assert "on 2 x NVIDIA H100 80GB HBM3 and 1 x Tesla T4: sm_90, sm_75, sm_86 (compile only)." in process.stderr


def test_the_library_alone_is_no_sign_of_a_card(machine, monkeypatch, tmp_path):
    machine(init=NOT_LOADED)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert visible_gpus() == []
    (tmp_path / "nvidia-smi").touch(0o755)
    with pytest.raises(CompatError, match="Driver Not Loaded"):
        visible_gpus()


def test_a_broken_driver_is_not_taken_for_a_machine_without_a_gpu(machine, tmp_path):
    machine(H100, init=VERSION_MISMATCH)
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


@pytest.mark.parametrize(
    ("reasons", "expected"),
    [
        (pynvml.nvmlClocksThrottleReasonSwThermalSlowdown, True),
        (pynvml.nvmlClocksThrottleReasonSwPowerCap, False),
        (NO_PERMISSION, False),
    ],
)
def test_heat_throttles_a_card_and_a_cap_on_power_does_not(machine, reasons, expected):
    machine({**H100, "throttles": reasons}, **{H100["uuid"]: 0})
    assert is_throttled(H100["uuid"]) is expected
