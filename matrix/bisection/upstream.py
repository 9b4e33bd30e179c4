"""Links to what changed in Triton's repository between two builds."""

from triton_compat.core.model import Environment
from triton_compat.core.ordering import release_of
from triton_compat.matrix.environments.index.nightlies import commit_in

_REPOSITORY = "https://github.com/triton-lang/triton"
_NEVER_TAGGED = ((2, 2), (2, 3))  # these have only a release branch


def comparison(older: Environment, newer: Environment) -> str | None:
    """Return a link by tags, commits or dates, or None if a build cannot be placed in upstream's history."""
    start, end = _revision(older), _revision(newer)
    if start and end:
        return f"{_REPOSITORY}/compare/{start}...{end}" if start != end else f"{_REPOSITORY}/commits/{end}"
    if older.built and newer.built:
        return f"{_REPOSITORY}/commits/main?since={older.built[:10]}&until={newer.built[:10]}"
    return None


def _revision(environment: Environment) -> str | None:
    if release := release_of(environment):
        if (release.major, release.minor) in _NEVER_TAGGED:
            return f"release/{release.major}.{release.minor}.x"
        return f"v{release.base_version}"
    return commit_in(environment.triton or "") if environment.kind != "fork" else None
