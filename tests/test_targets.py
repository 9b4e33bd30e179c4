"""The cards that `--arch` takes, and compiling for AMD's and for the newest of NVIDIA's."""

import pytest

from support import SAMPLES, compat, observe
from triton_compat.core.architectures import ARCHITECTURES, named, nearest
from triton_compat.core.errors import CompatError, UsageError
from triton_compat.matrix import targets
from triton_compat.matrix.bisection.ir import first_difference
from triton_compat.matrix.config.keys import convert
from triton_compat.matrix.settings import Settings

FOLDER = SAMPLES / "targets"
WITH_AMD = ["3.1.0", "3.6.0"]  # the first needs ROCm to link


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        ("sm_60", ["Tesla P100-PCIE-16GB"]),
        ("sm_75", ["Quadro RTX 6000", "GeForce GTX 1660 SUPER", "NVIDIA TITAN RTX"]),
        ("sm_86", ["RTX A6000", "a6000", "RTX 3060", "NVIDIA GeForce RTX 3060 Laptop GPU", "RTX 3080 10GB"]),
        ("sm_87", ["8.7", "Jetson Orin", "Jetson AGX Orin", "orin nano"]),
        ("sm_89", ["NVIDIA RTX 6000 Ada Generation", "RTX6000Ada", "4070ti", "4090D", "L40S"]),
        ("sm_90", ["H100NVL", "H100PCIe", "h100sxm5", "H100-80GB"]),
        ("sm_103", ["sm_103a", "B300", "GB300"]),
        ("sm_107", ["sm_107a", "10.7", "Vera Rubin"]),
        ("sm_110", ["sm_110a", "Jetson AGX Thor", "Jetson T4000"]),
        ("sm_120", ["RTX 5070", "RTX PRO 6000 Blackwell Max-Q Workstation Edition"]),
        ("sm_121", ["sm_121", "sm_121a", "12.1", "GB10", "DGX Spark", "dgx-spark"]),
        ("gfx90a", ["GFX90A", "MI250", "AMD Instinct MI250X/MI250", "mi210"]),
        ("gfx942", ["gfx942:sramecc+:xnack-", "MI300X", "MI308X", "AMD Instinct MI325X"]),
        ("gfx950", ["MI355X"]),
        ("gfx1100", ["RX 7900 XTX", "Radeon 7900XT", "Radeon PRO W7900"]),
        ("gfx1150", ["gfx1150", "AMD Radeon 890M"]),
        ("gfx1250", ["gfx1250", "MI455X"]),
        ("sm_88", ["sm_88", "8.8"]),  # the table lacks these two
        ("gfx1152", ["GFX1152"]),
        ("gfx1201", ["RX 9070 XT", "Radeon AI PRO R9700"]),
    ],
)
def test_spellings(name, spellings):
    assert {spelling: convert("arch", spelling, "--arch", None)[0] for spelling in spellings} == dict.fromkeys(
        spellings, name
    )


def test_each_card_in_the_table_means_its_own_architecture():
    for name, architecture in ARCHITECTURES.items():
        assert {named(word) for word in (name, architecture.typical.name, *architecture.cards)} == {name}


def test_amd_architectures_may_be_listed():
    assert list(convert("arch", "gfx90a gfx942 sm_90", "--arch", None)) == ["gfx90a", "gfx942", "sm_90"]


@pytest.mark.parametrize(
    "word",
    ["sm_35", "sm_1200", "780", "gfx94", "gfx803", "GB20", "B400", "MI10", "RTX 6000", "Tesla C2070", "A100 H100"],
)
def test_no_other_architecture_is_suggested(word):
    with pytest.raises(UsageError, match="unknown architecture") as caught:
        convert("arch", word, "--arch", None)
    assert "Did you mean" not in str(caught.value)


@pytest.mark.parametrize("word", ["A10O", "a10o", "NVIDIA A10O-SXM4-80GB", "A10P", "L4O", "A2OOO", "T400O", "H20O"])
def test_a_letter_in_the_place_of_a_digit_names_no_other_card(word):
    with pytest.raises(UsageError, match="unknown architecture"):
        convert("arch", word, "--arch", None)


def test_limits():
    names = ("sm_87", "sm_110", "sm_121", "gfx942", "gfx950", "gfx1100")
    assert [targets.target(name).shared_bytes for name in names] == [166912, 232448, 101376, 65536, 163840, 65536]
    lacking = ("sm_50", "sm_88", "sm_101", "sm_130", "gfx906", "gfx1010", "gfx1152")
    assert list(map(nearest, lacking)) == ["sm_60", "sm_87", "sm_100", "sm_121", "gfx908", "gfx1030", "gfx1150"]


def test_the_owner_of_an_amd_card_is_told_of_compile_mode(tmp_path, monkeypatch):
    for node, version in enumerate([0, 90010, 90010]):
        (tmp_path / str(node)).mkdir()
        (tmp_path / str(node) / "properties").write_text(f"simd_count 0\ngfx_target_version {version}\n")
    monkeypatch.setattr(targets, "AMD_TOPOLOGY", tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(CompatError, match=r"\(gfx90a\). Only compile mode is offered for AMD: `--arch gfx90a`"):
        targets.choose_mode(Settings(mode="gpu"))


@pytest.fixture(scope="module")
def amd(tmp_path_factory):
    return observe(tmp_path_factory.mktemp("amd"), FOLDER / "test_amd.py", ["2.1.0", *WITH_AMD], arch=["MI300X"])


@pytest.mark.parametrize("release", WITH_AMD)
@pytest.mark.parametrize(
    ("name", "verdict", "cause"),
    [
        ("test_what_libraries_see", "compiled", None),
        ("test_own_options", "compiled", None),
        ("test_too_much_lds", "out-of-resources", "out-of-shared-memory"),
        ("test_nvidias_warps", "out-of-resources", "out-of-registers"),
        ("test_nvidias_assembly", "compile-error", "amd-assembler"),
        ("test_tall_grid", "partial", None),
    ],
)
def test_verdicts_for_amd(amd, release, name, verdict, cause):
    cell = amd.cell(name, release, "gfx942")
    assert (cell.verdict, cell.failure and cell.failure.cause) == (verdict, cause)


@pytest.mark.parametrize("release", WITH_AMD)
def test_figures_and_messages_for_amd(amd, release):
    (kernel,) = amd.cell("test_spills", release).kernels
    assert (kernel.registers, kernel.spills > 0) == (64, True)  # eight waves share 512 registers
    assert "Hardware limit: 65536" in amd.cell("test_too_much_lds", release).failure.message
    assert "invalid instruction" in amd.cell("test_nvidias_assembly", release).failure.message


def test_a_release_without_an_amd_backend_says_so(amd):
    cell = amd.cell("test_own_options", "2.1.0")
    assert cell.verdict == "untested"
    assert "triton 2.1.0 has no AMD backend" in cell.notes[0]


def test_reproducing_for_amd(amd, tmp_path):
    process = compat(
        "reproduce", amd.folder, "test_too_much_lds", "--no-shrink", "--triton", "3.1.0", "--out", tmp_path / "lds.py"
    )
    assert (process.returncode, "shows the same failure" in process.stdout) == (0, True), process.stdout


def test_amd_assembly_is_compared_without_its_comments():
    def builds(*assemblies):
        return {str(number): {"llir": "ret void", "amdgcn": text} for number, text in enumerate(assemblies)}

    assert first_difference(builds("s_endpgm ; one\n\t.loc 1 2 3", "s_endpgm ; two")) is None
    assert first_difference(builds("s_nop 0", "s_nop 1")).stage == "amdgcn"


def test_gb10_needs_a_newer_ptxas_than_that_of_3_5(tmp_path):
    source = """
        import torch, triton, triton.language as tl

        @triton.jit
        def clear(X):
            tl.store(X, 0.0)

        def test_clear():
            assert torch.cuda.get_device_capability() == (12, 1)
            clear[(1,)](torch.ones(1, device="cuda"))
    """
    seen = observe(tmp_path, source, ["3.5.1", "3.6.0"], arch=["GB10"])
    old = seen.cell("test_clear", "3.5.1", "sm_121")
    assert (old.verdict, old.failure.cause) == ("compile-error", "unsupported-target")
    assert "'sm_121a' is not defined" in old.failure.message
    assert seen.cell("test_clear", "3.6.0").verdict == "compiled"


def test_an_architecture_that_the_table_lacks_gets_only_the_compilers_answer(tmp_path):
    source = """
        import pytest, torch, triton, triton.language as tl

        @triton.jit
        def fill(X, SIZE: tl.constexpr):
            tl.store(X + tl.arange(0, SIZE), 0.0)

        @pytest.mark.parametrize(("size", "warps"), [(4, 4), (4, 64), (3, 4)], ids=["fits", "large", "broken"])
        def test_fill(size, warps):
            fill[(1,)](torch.ones(4, device="cuda"), size, num_warps=warps)
    """
    seen = observe(tmp_path, source, ["3.9.0"], arch=["sm_107", "gfx1250", "gfx1152"])
    assert {
        target: [seen.cell(f"test_fill[{name}]", target=target).verdict for name in ("fits", "large", "broken")]
        for target in ("sm_107", "gfx1250", "gfx1152")
    } == {
        "sm_107": ["compiled", "out-of-resources", "compile-error"],
        "gfx1250": ["compiled", "out-of-resources", "compile-error"],
        "gfx1152": ["partial", "partial", "compile-error"],
    }
    assert "limits of gfx1152 are not known" in seen.cell("test_fill[fits]", target="gfx1152").notes[0]
