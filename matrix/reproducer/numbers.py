"""A reproducer for wrong numbers: the launch, with its inputs and the outputs that are trusted beside it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from triton_compat.core.errors import UsageError
from triton_compat.core.model import Environment, Finding, Result, Results, Tensors
from triton_compat.core.ordering import describe
from triton_compat.harness.protocol.launches import Launch
from triton_compat.matrix.environments import Store, home
from triton_compat.matrix.gpus import visible_gpus
from triton_compat.matrix.reproducer import script
from triton_compat.matrix.reproducer.subject import Subject, bare_column
from triton_compat.matrix.reproducer.trial import run_trial

_SIGN = "wrong numbers."  # how the script's own complaint begins
_SUFFIXES = (".inputs.npz", ".outputs.npz")  # of the two files, in the place of the script's own


@dataclass(frozen=True)
class Numbers:
    finding: Finding
    launch: Launch
    files: dict[str, bytes]  # by suffix
    trusted: Environment | None  # None: the same release, with other warps

    def render(self, subject: Subject) -> str:
        interpreted = subject.result.mode == "interpret"
        variables = self.launch.variables | ({"TRITON_INTERPRET": "1"} if interpreted else {})
        return script.render(
            replace(self.launch, variables=variables),
            subject.environment,
            subject.result.target,
            "numbers.py.jinja",
            interpreted=interpreted,
            argument=self.finding.argument,
            limit=2 * self.finding.explained,  # a wrong launch is at least twice as far again
            trusted=f"Triton {self.trusted.triton}" if self.trusted else "another number of warps",
        )

    def write_beside(self, path: Path) -> list[Path]:
        """A script that is there already is one of ours, and so are its data."""
        paths = [path.with_suffix(suffix) for suffix in self.files]
        if not path.exists() and (taken := next((each for each in paths if each.exists()), None)):
            raise UsageError(f"{taken} exists, and is not one that this command wrote. Choose another --out")
        for each, data in zip(paths, self.files.values(), strict=True):
            each.write_bytes(data)
        return paths

    def try_out(self, text: str, subject: Subject, timeout: float) -> tuple[bool, str, str]:
        """Whether it fails on the wrong side and passes on the trusted, a sentence that says so, and what it showed."""
        result = subject.result
        gpu = next((gpu for gpu in visible_gpus() if gpu.arch == result.target), None) if result.mode == "gpu" else None
        if result.mode == "gpu" and gpu is None:
            return False, f"The file was not tried, because it needs a GPU of architecture {result.target}.", ""

        def run(environment: Environment) -> tuple[str, str]:
            with Store(home()).provide(bare_column(environment, gpu)) as built:
                trial = run_trial(text, built, gpu=gpu.index if gpu else None, timeout=timeout, beside=self.files)
            failure = trial.failure("wrong", "check")
            if failure is None:
                return "passes", ""
            return ("shows the wrong numbers", "") if _SIGN in failure.message else ("fails otherwise", failure.message)

        bad, detail = run(subject.environment)
        good, good_detail = run(self.trusted) if self.trusted else ("passes", "")
        outcome = f"With only torch and Triton, the file {bad} on {describe(subject.environment)}"
        outcome += f", and {good} on {describe(self.trusted)}." if self.trusted else "."
        return (bad, good) == ("shows the wrong numbers", "passes"), outcome, detail or good_detail


def find(subject: Subject, results: Results, folder: Path) -> Numbers | None:
    """Of the cell's first wrong launch, if the folder has the tensors of both sides."""
    result = subject.result
    finding = next(iter(result.found("wrong")), None)
    if finding is None or (own := _tensors(result, finding)) is None:
        return None
    trusted = next((each for each in results.environments if each.id == finding.against), None)
    if finding.against is None:
        inputs, outputs = own.inputs, own.variant_outputs
    else:
        wanted = result.cell._replace(environment=finding.against)
        theirs = next((_tensors(each, finding) for each in results.results if each.cell == wanted), None)
        inputs, outputs = (theirs.inputs, theirs.outputs) if theirs else (None, None)
    if not (own.launch and inputs and outputs):
        return None
    files = {suffix: (folder / name).read_bytes() for suffix, name in zip(_SUFFIXES, (inputs, outputs), strict=True)}
    return Numbers(finding, script.load_launch(folder, own.launch), files, trusted)


def _tensors(result: Result, finding: Finding) -> Tensors | None:
    kept = result.launches.tensors if result.launches else []
    return next((each for each in kept if each.key == finding.key), None)
