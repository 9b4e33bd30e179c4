"""No secret reaches a folder, the step summary or the terminal, and commands that run a case again still have it."""

import base64
import gzip
import html
import json
import re
import reprlib
import shlex
import zlib
from urllib.parse import quote, quote_plus

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from result_tables import table
from small_world import world_fixture  # noqa: F401

from support import SAMPLES, Observed, compat, write
from triton_compat.core.causes import CAUSES
from triton_compat.core.errors import UsageError
from triton_compat.core.model import VERDICTS
from triton_compat.core.secrets import stored
from triton_compat.core.secrets.finding import in_words
from triton_compat.core.secrets.known import PIECE, Secrets
from triton_compat.matrix.suite.scripts import added_options
from triton_compat.reports import folder
from triton_compat.reports.attachments import attach

X = "Zq7vK2mW9xRt4LpB8nYc"
HF = "hf_" + "MadeUpQwErTyUiOpAsDfGhJkLzXcVbNmQq"
ON_ONE_RELEASE = ("--triton=3.6.0", "--mode=compile", "--arch=sm_86")


def knowing(*words, **variables):
    secrets = Secrets(variables)
    secrets.learn(in_words(words))
    return secrets


def pieces_in(text, *values):
    return [
        value[at : at + PIECE]
        for value in values
        for at in range(max(1, len(value) - PIECE + 1))
        if value[at : at + PIECE] in text
    ]


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        (f"-k token --hf-token {X} -x", "-k token --hf-token <secret:HF_TOKEN> -x"),
        ("--api-key=hunter2 --wandb-key letmein", "--api-key=<secret:API_KEY> --wandb-key <secret:WANDB_KEY>"),
        (f"hf_token={X} +logger.apiKey=123456", "hf_token=<secret:HF_TOKEN> +logger.apiKey=<secret:LOGGER_API_KEY>"),
        (f"--env 'A=1 GITHUB_PAT={X} B=2'", "--env 'A=1 GITHUB_PAT=<secret:GITHUB_PAT> B=2'"),
        (f"--env='WANDB_KEY={X} B=2'", "'--env=WANDB_KEY=<secret:WANDB_KEY> B=2'"),
        ("--script 't.py --password=\"a b c\" -n 1'", "--script 't.py --password=\"<secret:PASSWORD>\" -n 1'"),
        (f"--password '{X} more=1'", "--password <secret:PASSWORD>"),
        (f"--token {X} --token {X[::-1]}", "--token <secret:TOKEN> --token <secret:TOKEN_2>"),
        (f"-p {HF}", "-p <secret:P_TOKEN>"),
        (f"-pghp_{X} sk-proj-{X[::-1]}", "-p<secret:TOKEN> <secret:TOKEN_2>"),
        (f"-H 'Authorization: Bearer {X}'", "-H 'Authorization: Bearer <secret:AUTHORIZATION>'"),
        (f"""--set '{{"secret": "{X}"}}'""", """--set '{"secret": "<secret:SECRET>"}'"""),
        (f"--db 'user=me;password={X};port=1'", "--db 'user=me;password=<secret:PASSWORD>;port=1'"),
        ("--data https://me:hun/ter2@host/a", "--data https://<secret:DATA_LOGIN>@host/a"),
        ("--with 'a @ git+https://hunter2@host/a@main'", "--with 'a @ git+https://<secret:WITH_LOGIN>@host/a@main'"),
        ("https://host/a.whl?sig=hunter2#sha256=1", "https://host/a.whl?<secret:QUERY>#sha256=1"),
        (f"--index https://host/{X}/simple", "--index https://host/<secret:INDEX_TOKEN>/simple"),
        (f"--tokens {X} {X[::-1]} last", "--tokens <secret:TOKENS> <secret:TOKENS_2> last"),
        (f"-token {X} --set hf_token {X[::-1]}", "-token <secret:TOKEN> --set hf_token <secret:HF_TOKEN>"),
        (f"--opts WANDB.API_KEY {X}", "--opts WANDB.API_KEY <secret:WANDB_API_KEY>"),
        (f"--cfg '{{api_keys: [{X}]}}'", "--cfg '{api_keys: [<secret:API_KEYS>]}'"),
        (
            f"DBPASS={X} 'AUTH_HEADER=Basic {X[::-1]}'",
            "DBPASS=<secret:DBPASS> 'AUTH_HEADER=Basic <secret:AUTH_HEADER>'",
        ),
        ("--proxy me:hunter2@host:80", "--proxy <secret:PROXY_LOGIN>@host:80"),
    ],
)
def test_what_is_taken_for_a_secret(given, shown):
    words = shlex.split(given)
    secrets = knowing(*words)
    assert list(map(secrets.hide_argument, words)) == shlex.split(shown)
    assert list(map(secrets.restore, shlex.split(shown))) == words
    assert list(in_words(shlex.split(shown))) == []


@pytest.mark.parametrize(
    "given",
    [
        "TOKENIZERS_PARALLELISM=false MAX_TOKENS=409600 KEY_DIM=64 USE_TOKEN=1 HF_HUB_DISABLE_IMPLICIT_TOKEN=True",
        "--max-new-tokens 128 --eos-token 50256 --tokenizer llama-3-8b --no-token --keyword attention",
        f"PWD={SAMPLES} SSH_AUTH_SOCK=/run/agent.1 GOOGLE_APPLICATION_CREDENTIALS={__file__}",
        "git+ssh://git@host/a.git@main git+https://host:8443/a.git@0123456789abcdef0123456789abcdef01234567",
        f"https://host/meta-llama/Llama-2-7b-chat-hf/{'0a1b' * 10}/triton-3.6.0-cp311-cp311-linux_x86_64.whl",
        "file:///tmp/tmp0a1b2c3d/wheels test_token.py::test_key[key=value] -k 'mask-and-some-longer-words or token'",
    ],
)
def test_what_is_not(given):
    assert list(in_words(shlex.split(given))) == []


def test_a_folder_with_a_space_is_no_secret_but_a_password_with_one_is(tmp_path):
    (folder := tmp_path / "my first project").mkdir()
    assert list(in_words([f"PWD={folder}"])) == []
    assert "my first password" in [each.value for each in in_words(["DB_PWD=my first password"])]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pyproject.toml", f'[tool.pytest.ini_options]\naddopts = "-q --api-key {X}"'),
        ("pyproject.toml", f'[tool.pytest.ini_options]\naddopts = [\n  "-q",\n  "--api-key", "{X}",\n]'),
        ("pytest.ini", f"[pytest]\naddopts =\n    -q\n    --api-key={X}"),
    ],
)
def test_pytests_own_settings_may_hold_one(name, text, tmp_path):
    write(tmp_path, {name: text, "tests/test_a.py": ""})
    assert knowing(*added_options(tmp_path / "tests")).hide(X) == "<secret:API_KEY>"


def test_a_secret_is_named_after_the_variable_that_holds_it():
    secrets = knowing("--token", X, "--data", f"https://me:{X}@host", "--hf-token", "another1", MINE=X, HF_TOKEN=HF)
    assert secrets.hide_argument(f"https://me:{X}@host another1") == "https://me:<secret:MINE>@host <secret:HF_TOKEN_2>"
    assert Secrets({"MINE": "rotated"}).restore("<secret:MINE>") == "rotated"
    for text, advice in [("<secret:MINE>", "Set the environment variable MINE"), ("****", "Use `run` again")]:
        with pytest.raises(UsageError, match=advice):
            Secrets({}).restore(text)


SPELLINGS = [
    str,
    repr,
    ascii,
    json.dumps,
    quote,
    quote_plus,
    html.escape,
    shlex.quote,
    reprlib.repr,
    lambda text: repr(text.encode()),
    lambda text: f"{text[:11]}\n[...]\n{text[-9:]}",
    lambda text: "\n".join(text[at : at + 9] for at in range(0, len(text), 9)),
    lambda text: " ".join(text.split()),
]


@given(
    value=st.lists(st.sampled_from([*"abcXYZ019 '\"\\/&<%+é\n"]), unique=True, min_size=10).map("".join).map(str.strip),
    spell=st.sampled_from(SPELLINGS),
    before=st.text("-=: ", max_size=5),
)
def test_no_way_of_printing_shows_it(value, spell, before):
    secrets = knowing(MY_SECRET=value)
    shown = secrets.hide_output(f"got{before}{spell(value)}, and more")
    assert pieces_in(shown, value, spell(value)[2:-1]) == [] or len(spell(value)[2:-1]) < PIECE
    assert shown.startswith("got") and shown.endswith(", and more")
    assert secrets.hide_output(shown) == shown


@pytest.mark.parametrize("user", ["", "a", "me", "you"])
def test_basic_authentication(user):
    shown = knowing(PASSWORD=X).hide_output(base64.b64encode(f"{user}:{X}".encode()).decode())
    assert len(shown.replace("****", "")) <= len(user) + 7


def test_a_login_or_a_token_that_was_never_given():
    printed = f"(see https://me:pw@host/{X}/a?sig=1). {HF}"
    assert knowing().hide_output(printed) == "(see https://****@host/****/a?****). ****"


@pytest.mark.parametrize(
    "password", [*VERDICTS, max(CAUSES, key=len), "triton", "3.6.0", "2.13.0", "sm_90", "test", "secret", "logs", "run"]
)
def test_a_weak_password_damages_nothing(password, tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "SECRETS", knowing(PASSWORD=password))
    results = table("3.6.0", {f"test_a.py::test_{number}": verdict for number, verdict in enumerate(VERDICTS)})
    first, last = results.results[0], results.results[-1]
    results.environments[0].options = ["--triton", "3.6.0"]
    last.failure.cause, last.failure.message = max(CAUSES, key=len), f"not {password}!"
    for result in results.results[:-1]:
        result.failure = None
    first.log = attach(tmp_path, "logs", f"logging in with {password}".encode(), ".txt")
    tensor = attach(tmp_path, "outputs", password.encode(), ".npy")
    folder.write(tmp_path / "copy", hidden := stored.hide_in_results(results), {})

    assert (tmp_path / first.log).read_text() == "logging in with <secret:PASSWORD>"
    assert (tmp_path / tensor).read_text() == password
    last.failure.message = "not <secret:PASSWORD>!"
    assert hidden == results == msgspec.json.decode((tmp_path / "copy/results.json").read_bytes(), type=type(results))


def test_cases_that_differ_in_a_secret_stay_apart_and_leave_no_digest(monkeypatch):
    monkeypatch.setattr(stored, "SECRETS", knowing(A_TOKEN=X, B_TOKEN=HF, CACHE_KEY="linux-bfloat16-0a1b2c3d"))
    parameters = [X, HF, X[:12], HF[:12], "bfloat16"]
    orders = [("t.py::test", "guessable", "one"), ("t.py::test", "guessable", "two"), ("t.py::other", "a", "b")]
    results = table("3.6.0", {f"t.py::test[{each}]": "compiled" for each in parameters}, orders=orders)
    hidden = stored.hide_in_results(results)
    ends = ["[<secret:A_TOKEN>]", "[<secret:B_TOKEN>]", "[****]", "[****]#2", "[bfloat16]"]
    assert [result.case for result in hidden.results] == [f"t.py::test{end}" for end in ends]
    one, two, other = hidden.runs[0].orders
    assert "guessable" != one[1] == two[1] and one[2] != two[2] and other == orders[2]
    assert stored.hide_in_results(hidden) is hidden


def test_the_parameters_of_a_test_that_is_named_after_tokens_are_no_secret():
    assert not list(in_words(["run", "test_loss.py::test_per_token[0-dtype0-capability1]"]))
    assert list(in_words(["run", "--tokens", "0-dtype0-capability1"]))


def test_a_compressed_record(tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "SECRETS", knowing(TOKEN=X))
    record = [{"config": {"NAME": X, "BLOCK": 64}, "obstacle": f"it failed with {X[:10]}"}]
    name = attach(tmp_path, "launches", gzip.compress(json.dumps(record).encode()), ".json.gz")
    kept = [{"config": {"NAME": "<secret:TOKEN>", "BLOCK": 64}, "obstacle": "it failed with ****"}]
    assert json.loads(gzip.decompress((tmp_path / name).read_bytes())) == kept


def everything(out, *processes):
    """All the text of a folder, with what the page holds compressed, and of the terminal."""
    texts = [file.read_bytes() for file in out.rglob("*") if file.is_file()]
    texts += [gzip.decompress(text) for text in texts if text.startswith(b"\x1f\x8b")]
    blocks = re.findall(rb'"(eJ[\w+/=]+)"', (out / "index.html").read_bytes())
    texts += [zlib.decompress(base64.b64decode(block)) for block in blocks]
    return b"\n".join(texts).decode(errors="replace") + "".join(each.stdout + each.stderr for each in processes)


TALKATIVE = {
    "pyproject.toml": f"""
        [tool.triton-compat]
        pytest-args = ["--service-key", "{X}"]
        """,
    "conftest.py": """
        def pytest_addoption(parser):
            parser.addoption("--service-key")
        """,
    "test_talk.py": f"""
        import os, pytest, torch, triton, triton.language as tl

        @triton.autotune([triton.Config({{"BLOCK": 32}}), triton.Config({{"BLOCK": 64}})], key=[])
        @triton.jit
        def fill(Out, LABEL: tl.constexpr, BLOCK: tl.constexpr):
            if BLOCK > 32:
                tl.inline_asm_elementwise("", "=r,=r", [], tl.int32, False, 1)  # this aborts the compiler
            tl.store(Out + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), 1.0)

        @pytest.mark.parametrize("token", [os.environ["HF_TOKEN"]])
        def test_needs_them(token, request):
            assert token.startswith("hf_") and request.config.getoption("--service-key") == "{X[:4]}" + "{X[4:]}"
            assert os.environ["WANDB_KEY"].startswith("w4nd")
            fill[lambda meta: (128 // meta["BLOCK"],)](torch.empty(128, device="cuda"), token)

        def test_prints_them():
            print(os.environ, os.environ["SIGNING_KEY"], sep="\\n")
            print(os.environ["HF_TOKEN"] * 4000)
            assert os.environ["WANDB_KEY"] * 9 == os.environ["HF_TOKEN"]

        def test_skips():
            pytest.skip("x" * 180 + os.environ["HF_TOKEN"])
        """,
    "train.py": """
        import argparse
        argparse.ArgumentParser().parse_args()
        """,
}
KEY = "-----BEGIN MADE UP KEY-----\nQm9ndXMga2V5IGZvcjEy/3RoZSB0ZXN0cw\nTm90IGEgcmVhbCBvbmU+4NTY3ODkw\n-----END"


def night(project, out, mark, *more):
    """A run whose secrets all end with `mark`."""
    values = [f"{start}{mark}" for start in ("w4ndB1x9Q", "w4ndC2y8R", "p'4s\"5/w0Rd&", "u7Rl0g1N", "letmein")]
    inherited = {"HF_TOKEN": HF[: -len(mark)] + mark, "SIGNING_KEY": KEY, "DB_PASSWORD": "compiled"}
    script = ["train.py", "--wandb-key", values[0], f"db.password={values[2]}", f"https://me:{values[3]}@127.0.0.1/a"]
    words = ["run", "test_talk.py", "--script", shlex.join([*script, "--pass", values[4]]), *ON_ONE_RELEASE, "-v"]
    words += ["--env", f"WANDB_KEY={values[0]}", "--env", f"WANDB_KEY={values[1]}", "--out", out, *more]
    process = compat(*words, cwd=project, env=inherited | {"GITHUB_STEP_SUMMARY": str(project / "step.md")})
    return Observed(project / out, process), [*values, inherited["HF_TOKEN"], KEY[28:-9], X]


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return night(write(tmp_path_factory.mktemp("talkative"), TALKATIVE), "first", "aa")


def test_a_program_that_prints_its_secrets(first):
    seen, values = first
    verdicts = {
        "test_talk.py::test_needs_them[<secret:HF_TOKEN>]": "crash",
        "test_talk.py::test_prints_them": "error",
        "test_talk.py::test_skips": "skipped",
        "train.py --wandb-key '<secret:WANDB_KEY>' 'db.password=<secret:DB_PASSWORD_2>'"
        " 'https://<secret:SCRIPT_LOGIN>@127.0.0.1/a' --pass '<secret:PASS>'": "error",
    }
    assert sorted((each.case, each.verdict) for each in seen.results.results) == sorted([*verdicts.items()] * 2)
    columns = ["3.6.0, WANDB_KEY=<secret:WANDB_KEY>", "3.6.0, WANDB_KEY=<secret:WANDB_KEY_2>"]
    assert [each.column for each in seen.results.environments] == columns
    text = everything(seen.folder, seen.process) + (seen.folder.parent / "step.md").read_text()
    assert "unrecognized arguments: --wandb-key <secret:WANDB_KEY>" in text
    assert pieces_in(text, *values) == []


def test_changed_secrets_change_no_id(first):
    seen, _ = night(first[0].folder.parent, "second", "bb", "--baseline", "first")
    assert {each.change for each in seen.results.comparison.differences} == {"still-failing"}
    for name in (lambda result: result.cell, lambda result: "needs" in result.case and result.failure.group):
        assert set(map(name, seen.results.results)) == set(map(name, first[0].results.results))


def test_commands_that_run_a_case_again(first):
    project, present = first[0].folder.parent, {"HF_TOKEN": f"hf_{X[::-1]}", "WANDB_KEY": "w4ndNewOne3"}
    where = ["first", "test_needs_them", "--triton", "3.6.0"]
    refused = compat("workaround", *where, cwd=project, env={"HF_TOKEN": HF})
    assert refused.returncode == 2 and "Set the environment variable WANDB_KEY" in refused.stderr
    cured = compat("workaround", *where, cwd=project, env=present)
    assert cured.returncode == 0 and "BLOCK=64" in cured.stdout, cured.stdout + cured.stderr
    written = compat("reproduce", *where, "--no-shrink", "--out", "shown.py", cwd=project)
    assert written.returncode == 0, written.stdout + written.stderr

    offered = re.search(r'"run":("triton-compat run [^"]*test_needs_them(?:[^"\\]|\\.)*")', everything(first[0].folder))
    again = compat(*shlex.split(json.loads(offered[1]))[1:], cwd=project, env=present)
    (result,) = Observed(project / "compat-report/again", again).results.results
    assert (result.cell, result.verdict) in [(each.cell, "crash") for each in first[0].results.results]
    text = everything(project / "compat-report/again", cured, written, again)
    text += "".join(file.read_text() for file in project.glob("shown.*"))
    assert pieces_in(text, *first[1], *present.values()) == []


def test_bisect_follows_a_case_whose_id_holds_a_secret(tmp_path):
    source = """
        import os, pytest, torch, triton, triton.language as tl

        @triton.jit
        def fill(Out):
            tl.store(Out, 1.0)

        @pytest.mark.parametrize("token", [os.environ["HF_TOKEN"]])
        def test_old(token):
            assert triton.__version__ < "3.1", token
            fill[(1,)](torch.empty(1, device="cuda"))
        """
    words = ["test_a.py::test_old[<secret:HF_TOKEN>]", "--good=3.0.0", "--bad=3.2.0", "--mode=compile", "--out=builds"]
    process = compat("bisect", *words, cwd=write(tmp_path, {"test_a.py": source}), env={"HF_TOKEN": HF})
    assert process.stdout.endswith("First bad build: 3.1.0\n"), process.stdout + process.stderr
    assert pieces_in(everything(tmp_path / "builds", process), HF) == []


@pytest.mark.parametrize(
    "words",
    [
        ["run", "--hf-token", X, "--password", "letmein"],
        ["pin", ".", f"--api-key={X}"],
        ["run", "--triton", f"https://me:{X}@127.0.0.1/a.whl"],
        ["run", "--script", f"train.py --token {X} 'unclosed"],
        ["run", "train.py", "--", "--token", X, "--password", "letmein"],
    ],
)
def test_a_mistake_in_the_command(words, tmp_path):
    process = compat(*words, cwd=write(tmp_path, {"train.py": "print()"}))
    assert process.returncode == 2 and pieces_in(process.stderr, X, "letmein") == [], process.stderr


@pytest.mark.parametrize("in_a_file", [False, True])
def test_a_token_in_the_path_of_an_index_that_fails(world, in_a_file, monkeypatch):
    url = f"{world.index.url.rstrip('/')}/{'0a1b2' * 8}/simple"
    write(world.folder, {"test_a.py": "def test_a(): pass", "pip.conf": f"[global]\nindex-url = {url}"})
    monkeypatch.delenv("PIP_INDEX_URL")
    world.index.close()
    world.set(**{"PIP_CONFIG_FILE": world.folder / "pip.conf"} if in_a_file else {"PIP_INDEX_URL": url})
    process = compat("run", "test_a.py", *ON_ONE_RELEASE, "-v")
    planned = compat("run", "test_a.py", *ON_ONE_RELEASE, "--dry-run", env={"COLUMNS": "100"})
    text = everything(world.folder / "compat-report", process, planned)
    assert "/<secret:PIP_INDEX_URL_TOKEN>/simple" in text and "0a1b20a1" not in text
