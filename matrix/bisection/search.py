"""Binary search over builds, some of which cannot be tested."""

from collections.abc import Callable
from typing import NamedTuple


class Boundary(NamedTuple):
    """Places in the list of builds. Those between the two could not be tested."""

    before: int  # the last that is like the oldest
    after: int  # the first that is like the newest


def search(count: int, like_newest: Callable[[int], bool | None]) -> Boundary:
    """The two ends are known to differ, and are not asked about. `like_newest` gives None where it cannot tell."""
    before, after = 0, count - 1
    untestable: set[int] = set()
    while candidates := [place for place in range(before + 1, after) if place not in untestable]:
        place = candidates[len(candidates) // 2]
        answer = like_newest(place)
        if answer is None:
            untestable.add(place)
        elif answer:
            after = place
        else:
            before = place
    return Boundary(before, after)
