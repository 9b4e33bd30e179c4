"""`nox -s matrix` is `triton-compat run`. The other sessions are for working on triton-compat itself."""

import nox

nox.needs_version = ">=2025.2.9"
nox.options.sessions = ["matrix"]
nox.options.reuse_venv = "yes"

PROJECT = nox.project.load_toml("pyproject.toml")
DEFAULT_TRITONS = nox.project.load_toml("matrix/environments/defaults.toml")["triton"]


def run(session: nox.Session, *arguments: str) -> None:
    """Call `triton-compat run`. nox itself exits only with 0 or 1, and says which code the command gave."""
    session.install("-e", ".")
    session.run("triton-compat", "run", *arguments)


@nox.session
def matrix(session: nox.Session) -> None:
    """Run the kernels on each Triton release and write compat-report/index.html. Arguments follow `--`."""
    run(session, *session.posargs)


@nox.session
@nox.parametrize("triton", DEFAULT_TRITONS, ids=DEFAULT_TRITONS)
def env(session: nox.Session, triton: str) -> None:
    """Run one environment of the default matrix alone."""
    run(session, "--triton", triton, "--fresh", "--out", f"compat-report/{triton}", *session.posargs)


@nox.session
def tests(session: nox.Session) -> None:
    """Test triton-compat against real Triton releases."""
    session.install("-e", ".", *nox.project.dependency_groups(PROJECT, "test"))
    # The tests start the command hundreds of times, and many containers set PYTHONDONTWRITEBYTECODE.
    session.run("python", "-m", "compileall", "-q", *PROJECT["tool"]["setuptools"]["package-dir"].values())
    session.run("pytest", "-n", "2", "--dist", "loadfile", *session.posargs)


@nox.session
def quick(session: nox.Session) -> None:
    """Run the tests that need no environment, in under a minute."""
    session.install("-e", ".", *nox.project.dependency_groups(PROJECT, "test"))
    session.run("pytest", "--quick", "--quiet", "-n", "2", "--dist", "loadfile", *session.posargs)


@nox.session(venv_backend="venv", venv_params=["--system-site-packages"])
def gpu_tests(session: nox.Session) -> None:
    """Run the tests that need a GPU, over the torch that this machine's Python has."""
    session.install("-e", ".", *nox.project.dependency_groups(PROJECT, "test"))
    session.run("python", "-m", "pytest", "-m", "gpu", *session.posargs)


@nox.session(python="3.10")
def old_pythons(session: nox.Session) -> None:
    """Run a slice of the tests on the oldest Pythons: 3.10 for the command, and 3.9 inside an environment."""
    session.install("-e", ".", *nox.project.dependency_groups(PROJECT, "test"))
    names = ("folder", "merge", "old_python", "pin", "settings")
    session.run("pytest", "-n", "2", *(f"tests/test_{name}.py" for name in names))


@nox.session
def lint(session: nox.Session) -> None:
    """Check all code with ruff, and the source with import-linter and mypy."""
    # These tools find the folders under `triton_compat` only through the links that a strict install makes.
    session.install("-e", ".", "--config-settings", "editable_mode=strict")
    session.install(*nox.project.dependency_groups(PROJECT, "lint"))
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("lint-imports", "--no-cache")
    session.run("mypy", *(f"--package={name}" for name in PROJECT["tool"]["setuptools"]["package-dir"]))
    session.run("mypy", "noxfile.py", "benchmarks")


@nox.session
def bench(session: nox.Session) -> None:
    """Measure speed, memory and disk against a hand-written noxfile. Name measures after `--`."""
    session.install("-e", ".", *nox.project.dependency_groups(PROJECT, "test"))
    session.run("python", "-m", "benchmarks", *session.posargs)
