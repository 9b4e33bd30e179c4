"""Companies and clusters: their own certificate authority, a temporary folder on NFS, and nodes with no network."""

import os
import re
import shlex
import shutil
import ssl
import subprocess

import pytest
from small_world import small_triton, world_fixture  # noqa: F401

from support import COMMAND, ROOT, compat, observe, write
from triton_compat.matrix.environments import Store, home
from triton_compat.matrix.gpus import Gpu

BUILD = ["envs", "build", "--mode", "compile", "--triton", "latest"]
# flock(2): NFS takes it for a lock on all bytes, which needs a file that is open for writing, or for reading if shared.
NFS = """
    #define _GNU_SOURCE
    #include <errno.h>
    #include <fcntl.h>
    #include <sys/file.h>
    #include <sys/syscall.h>
    #include <unistd.h>
    int flock(int file, int operation) {
      int access = fcntl(file, F_GETFL) & O_ACCMODE;
      if ((operation & LOCK_EX && access == O_RDONLY) || (operation & LOCK_SH && access == O_WRONLY))
        return errno = EBADF, -1;
      return syscall(SYS_flock, file, operation);
    }
"""
TUNED = """
    import fcntl, pytest, torch, triton, triton.language as tl

    @triton.autotune([triton.Config({"N": size}) for size in (16, 32, 64)], key=[])
    @triton.jit
    def fill(out, N: tl.constexpr):
        tl.store(out + tl.arange(0, N), 1.0)

    def test_fill():
        with open(__file__) as file, pytest.raises(OSError, match="Bad file descriptor"):
            fcntl.flock(file, fcntl.LOCK_EX)
        fill[(1,)](torch.empty(64, device="cuda"))
"""


@pytest.fixture
def authority(world, monkeypatch):
    """Moves the index to TLS. Returns a folder that is laid out as /etc/ssl/certs, and has only the company's CA."""
    (certs := world.folder / "certs").mkdir()
    new = "openssl req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    server = "-subj /CN=index -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    for command in (
        f"{new} -subj /CN=company -keyout ca.key -out certs/ca-certificates.crt",
        f"{new} {server} -CA certs/ca-certificates.crt -CAkey ca.key -keyout index.key -out index.crt",
        "openssl rehash certs",
    ):
        subprocess.run(command.split(), check=True, capture_output=True)
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain("index.crt", "index.key")
    world.set(PIP_INDEX_URL=world.serve("index", tls=context).url)
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    return certs


def test_an_authority_in_the_systems_store_is_trusted(authority):
    """The store is replaced for one process alone, in a mount namespace."""
    with_store = ["unshare", "-rm", "sh", "-c", 'mount --bind "$0" /etc/ssl/certs && exec "$@"', authority]
    if not shutil.which("unshare") or subprocess.run([*with_store, "true"], check=False).returncode:
        pytest.skip("needs user namespaces, and a store in /etc/ssl/certs")
    process = subprocess.run([*with_store, *COMMAND, *BUILD], capture_output=True, text=True, check=False)
    assert (process.returncode, "3.9.0: built" in process.stdout) == (0, True), process.stdout + process.stderr


@pytest.mark.parametrize("name", ["", "ca-certificates.crt"], ids=["folder", "file"])
def test_an_authority_elsewhere_is_trusted_only_if_it_is_named(world, authority, name):
    assert "CERTIFICATE_VERIFY_FAILED" in world.failure("--triton", "latest").error
    assert "certificate" in world.failure("--triton", "3.9.0").error  # uv's turn
    world.set(PIP_CERT=authority / name)
    assert world.build("--triton", "latest")[0].record.triton == "3.9.0"


def test_requirements_are_read_without_the_rest_of_the_wheel(world):
    files = {f"torch/{'long_name_' * 10}{number}.py": "" for number in range(1000)} | {"torch/large": "0" * 10**7}
    world.index.add("torch", "2.99.0", files, requires=["triton==3.9.0"])
    assert world.plan("--triton", "3.9.0", mode="gpu").columns[0].choice.torch.version == "2.99.0"
    assert world.index.bytes_sent < 10**6


def test_locks_are_taken_as_nfs_needs_them(tmp_path):
    write(tmp_path, {"nfs.c": NFS})
    subprocess.run(["gcc", "-shared", "-fPIC", "nfs.c", "-o", "nfs.so"], cwd=tmp_path, check=True)
    run = observe(tmp_path, TUNED, args=["-j", "2"], env={"LD_PRELOAD": str(tmp_path / "nfs.so")})
    assert (run.process.returncode, run.cell("test_fill").verdict) == (0, "compiled"), run.process.stderr


def test_a_login_node_builds_what_offline_gpu_nodes_want(world):
    """The torches from 2.11 need a newer driver than the nodes have, and are in the store for another partition."""
    world.index.add("triton", "3.6.0", small_triton("3.6.0"))
    world.index.add("torch", "2.10.0", requires=["triton==3.6.0", "nvidia-cuda-runtime-cu12==12.8.90"])
    world.index.add("torch", "2.11.0", requires=["triton==3.6.0", "cuda-toolkit[cudart]==13.0.2"])
    world.index.add("torch", "2.13.0", requires=["triton~=3.7.0", "cuda-toolkit[cudart]==13.0.2"])
    for package in ("lib 1.0", "cuda-toolkit 13.0.2", "nvidia-cuda-runtime-cu12 12.8.90"):
        world.index.add(*package.split())
    words = ["--triton", "3.3.1", "--triton", "3.6.0", "--triton", "3.7.1", "--with", "lib"]
    dry = compat("envs", "build", "--gpu", "A100", "--driver", "570", "--dry-run", *words).stdout
    assert ("on sm_80 with driver 570" in dry, dry.count("will be built"), world.layers()) == (True, 3, [])
    other_partition = compat("envs", "build", "--gpu", "H100", "--driver", "580.65.06", *words)
    assert "3.6.0, torch paired, with lib: built, with torch 2.11.0." in other_partition.stdout
    mixed = compat("envs", "build", "--gpu", "H100", "--gpu", "V100", "--driver", "580", "--triton", "3.6.0")
    assert "built, with torch 2.10.0." in mixed.stdout

    commands = {"triton-compat": f'exec {shlex.join(COMMAND)} "$@"', "sbatch": 'echo "$PIP_NO_INDEX$UV_OFFLINE"'}
    for name, text in commands.items():
        (write(world.folder / "bin", {name: f"#!/bin/sh\n{text}\n"}) / name).chmod(0o755)
    world.set(PATH=f"{world.folder / 'bin'}:{os.environ['PATH']}", OFFLINE_GPU="A100", OFFLINE_DRIVER="570")
    script = [ROOT / "examples/slurm-array.sh", "2", "shared", *words]
    process = subprocess.run(script, capture_output=True, text=True, check=False)
    assert (process.returncode, process.stdout) == (0, "11\n"), process.stderr
    assert "ask for exactly these: --triton 3.3.1 --triton 3.6.0" in process.stderr

    world.index.close()
    node, layers = Gpu("GPU-0", "NVIDIA A100-SXM4-80GB", 80, "570.124.06"), world.layers()
    world.set(PIP_NO_INDEX=1, UV_OFFLINE=1)
    torches = []
    for column in world.plan(*words, mode="gpu", gpu=node).columns:
        with Store(home()).provide(column) as built:
            torches.append(built.record.torch)
    assert (torches, world.layers()) == (["2.7.1", "2.10.0", "2.10.0"], layers)


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        ("build --gpu A100", 2, "give both the card and the driver"),
        ("build --gpu A100 --driver 12.8", 2, "give both the card and the driver"),
        ("build --gpu MI300X --driver 570", 2, "NVIDIA card"),
        ("build --mode gpu", 2, "describe the one to build for"),
        ("build --mode compile --triton 3.9.0 --with absent", 3, "could not be built"),
        ("prune --triton 3.9.0", 2, "takes only --older-than"),
    ],
)
def test_envs_refuses(world, words, code, said):
    process = compat("envs", *words.split(), env={"CUDA_VISIBLE_DEVICES": ""})
    assert (process.returncode, said in process.stdout + process.stderr) == (code, True), process.stderr


def test_envs_build_accepts_the_options_of_run_and_lists_only_those_that_count(world):
    shown = set(re.findall(r"--[\w-]+", compat("envs", "build", "--help").stdout))
    assert {"--gpu", "--triton", "--with", "--mode", "--dry-run"} <= shown
    assert shown.isdisjoint({"--out", "--timeout", "--shard", "--baseline", "--jobs", "--list", "--no-fresh"})
    process = compat(*BUILD, "--dry-run", "--timeout", "5", "--shard", "1/2", "-j", "2", "--fresh")
    assert (process.returncode, "will be built" in process.stdout) == (0, True), process.stderr
