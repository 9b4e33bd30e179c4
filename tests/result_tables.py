"""Results written out as small tables, for the tests of what is done with them."""

from msgspec.structs import replace

from triton_compat.cli.main import main
from triton_compat.core.model import STANDING, Environment, Failure, Kernel, Result, Results, Run
from triton_compat.reports import folder


def environment(triton, column=None, torch="2.13.0", **fields):
    column = column or triton
    return Environment(f"{column}-{triton}-{torch}", column, triton, torch, "3.11.7", **fields)


def nightly(version, built):
    return environment(version, "nightly", kind="nightly", built=built)


def table(columns, rows, target="sm_90", mode="compile", run="run", shard=None, gpu=None, **fields):
    """`columns` are releases or environments; `rows` give each case's verdicts in that order, `-` for no result."""
    columns = columns.split() if isinstance(columns, str) else columns
    environments = [environment(each) if isinstance(each, str) else each for each in columns]
    results = [
        replace(cell(word), case=case, run=run, environment=each.id, target=target, mode=mode, gpu=gpu)
        for case, words in rows.items()
        for each, word in zip(environments, words.split(), strict=True)
        if word != "-"
    ]
    fields = {"started": "2026-01-01T00:00:00Z", "planned": len(results), "complete": True} | fields
    return Results(
        runs=[Run(id=run, gpu=gpu, driver=None, shard=shard, **fields)], environments=environments, results=results
    )


def saved(path, results):
    folder.write(path, results, {})
    return path


def command(*words):
    return main([str(word) for word in words])


def cell(word):
    """A verdict, or one of the kinds of unknown cell below. `:k` at the end names the kernel that failed."""
    word, _, name = word.partition(":")
    verdict, fields = _KINDS.get(word, (word, {}))
    result = Result("", "", "", "", "compile", verdict, **({"idle": word == "skipped"} | fields))
    if name or STANDING[verdict] == "fails":
        result.failure = Failure("unknown", "test", f"the message of a {verdict}", kernel=name or None)
    if name:
        result.kernels = [Kernel(name, {}, "compile-error", None, failure=result.failure)]
    return result


_KINDS = {
    "no-kernel": ("untested", {"idle": True}),
    "sampled": ("partial", {"sampled": True}),
    "xfail": ("skipped", {}),
}
