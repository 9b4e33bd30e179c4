"""Results written out as small tables, for the tests of what is done with them."""

from triton_compat.cli.main import main
from triton_compat.reports import folder
from triton_compat.reports.model import STANDING, Environment, Failure, Result, Results, Run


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
        Result(case, run, each.id, target, mode, verdict, _failure(verdict), gpu=gpu)
        for case, verdicts in rows.items()
        for each, verdict in zip(environments, verdicts.split(), strict=True)
        if verdict != "-"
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


def _failure(verdict):
    return Failure("unknown", "test", f"the message of a {verdict}") if STANDING[verdict] == "fails" else None
