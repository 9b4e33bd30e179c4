"""What `--with-requirements` installs, the version that suits a torch, and the titles of columns."""

import pytest
from small_world import ask, settings, world_fixture  # noqa: F401
from wheels import write_wheel

from support import write
from triton_compat.core.errors import UsageError
from triton_compat.matrix.config import requirements
from triton_compat.matrix.rerun import bare_column, settings_of
from triton_compat.reports.render import labels

LISTED = ["einops>=0.8", "lib[fast]==1.0 ; python_version >= '3'", "last"]
CLEAN = f"# Ours\n{LISTED[0]}\n\n{LISTED[1]}\nlast\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n").rstrip(),
        CLEAN.replace("\n", "\t # why\n"),
        CLEAN.replace("'3'", "'3' \\\n    --hash=sha256:aa \\\n    --hash=sha256:bb\n    # via mine"),
        CLEAN.replace("last", "${PACKAGE}\n--prefer-binary"),
        CLEAN.replace("last", "-r 'sub folder/more.txt'"),
    ],
)
def test_a_file_is_read_as_pip_reads_it(tmp_path, monkeypatch, text):
    monkeypatch.setenv("PACKAGE", "last")
    write(tmp_path, {"sub folder/more.txt": "--requirement=most.txt", "sub folder/most.txt": "last"})
    (tmp_path / "r.txt").write_bytes(text.encode())
    assert [extra.text for extra in requirements.read(str(tmp_path / "r.txt"))] == LISTED


def test_an_address_gets_the_name_that_it_holds(tmp_path):
    wheel = "https://example.org/flash_attn-2.8.3-cp311-cp311-linux_x86_64.whl"
    write(tmp_path, {"r.txt": f"-e git+https://example.org/a.git@main#egg=lib&subdirectory=python\n{wheel}"})
    assert [extra.text for extra in requirements.read(str(tmp_path / "r.txt"))] == [
        "lib @ git+https://example.org/a.git@main#subdirectory=python",
        f"flash_attn @ {wheel}",
    ]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"einops\nnumpy=1.26\n", "r.txt, line 2: 'numpy=1.26' is no requirement"),
        (b"-r r.txt", "r.txt includes itself"),
        (b"-r other.txt", "other.txt cannot be read"),
        (b"--upgrade", "--upgrade is no option"),
        ("einops".encode("utf-16"), "r.txt is not UTF-8"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, monkeypatch, content, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "r.txt").write_bytes(content)
    with pytest.raises(UsageError, match=words):
        settings("--with-requirements", "r.txt")


@pytest.mark.parametrize("value", ["requirements.txt", "./requirements/test.txt", "-r dev.txt", "requirements.in"])
def test_a_file_is_not_taken_for_a_package(value):
    with pytest.raises(UsageError, match=f"Write --with-requirements {value.removeprefix('-r ')}$"):
        settings(f"--with={value}")


def test_the_file_is_installed_from_its_own_sources_and_leaves_torch_alone(world):
    write_wheel(world.folder / "my needs" / "wheels", "private", "1.0", requires=["lib"])
    for version in ("1.0", "2.0"):
        world.index.add("lib", version)
    text = "torch==2.1.1\nprivate\nabsent; sys_platform == 'win32'\n-f wheels\n-c limits.txt"
    table = "[tool.triton-compat]\nwith-requirements = 'my needs/test.txt'"
    write(world.folder, {"my needs/test.txt": text, "my needs/limits.txt": "lib<2", "pyproject.toml": table})
    (built,) = world.build("--triton", "3.9.0")
    assert (built.record.packages, ask(built, "m('torch').__version__")) == ({"lib": "1.0", "private": "1.0"}, "2.13.0")
    assert built.record.column == "3.9.0, with test.txt"
    assert "torch in my needs/test.txt is ignored" in world.plan("--triton", "3.9.0").notes[0]
    assert settings_of(built.record).requirements == ("my needs/test.txt",)
    assert bare_column(built.record, None).extras == ()


def test_a_package_that_is_built_for_one_torch_gets_the_version_for_ours(world):
    for name in ("torchvision", "kernels"):
        for version, torch in [("0.1", "==2.1.1"), ("0.2", "==2.7.1"), ("0.3", "==2.13.0"), ("0.4", ">=2.14.0")]:
            world.index.add(name, version, requires=[f"torch{torch}"])
    world.index.add("models", "1.0", requires=["torchvision"])
    old, new = world.build("--triton", "3.9.0", "--torch", "2.7.1,2.13.0", "--with", "models", "--with", "kernels")
    assert [ask(built, "m('torchvision').__version__, m('kernels').__version__") for built in (old, new)] == [
        "0.2 0.2",
        "0.3 0.3",
    ]
    (named,) = world.build("--triton", "3.9.0", "--with", "torchvision==0.1", "--with", "kernels==0.1")
    assert named.record.packages == {"kernels": "0.1", "torchvision": "0.3"}
    assert named.notes == (
        "kernels 0.1 is made for torch==2.1.1, so it may not load beside torch 2.13.0.",
        "torchvision 0.3 takes the place of the version that was named, to suit torch 2.13.0.",
    )


def test_a_torchaudio_that_names_no_torch_serves_only_where_none_is_made_for_ours(world):
    world.index.add("torchaudio", "2.7.1", requires=["torch==2.7.1"])
    world.index.add("torchaudio", "2.11.0")
    built = world.build("--triton", "3.9.0", "--torch", "2.7.1,2.13.0", "--with", "torchaudio")
    assert [each.record.packages["torchaudio"] for each in built] == ["2.7.1", "2.11.0"]


def test_a_cpu_build_of_torch_gets_the_cpu_build_of_such_a_package(world):
    world.index.add("torch", "2.13.0+cpu")
    for version in ("0.3", "0.3+cpu", "0.3+cu130"):
        world.index.add("torchvision", version, requires=["torch==2.13.0"])
    (built,) = world.build("--triton", "3.9.0", "--with", "torchvision")
    assert built.record.packages == {"torchvision": "0.3+cpu"}


def test_a_title_stays_short_and_tells_its_column_from_others(world):
    words = [word for number in range(23) for word in ("--with", f"package-{number:02}")]
    records = [world.plan("--triton", "3.9.0", *words, *more).columns[0].record() for more in ([], ["--with", "z"])]
    titles = [each.column for each in records] + list(map(str, labels.names(records).values()))
    assert (len(set(titles)), max(map(len, titles)) < 60) == (4, True)
    assert labels.names(records[:1])[records[0].id] == ("3.9.0", "")
    assert len(records[0].extras) == 23
