"""Makes a binary search over builds, some of which cannot be tested."""

from collections.abc import Callable


def search(count: int, like_newest: Callable[[int], bool | None]) -> tuple[int, int]:
    """Return the place of the last build that is like the oldest, and of the first that is like the newest.

    `like_newest` gives None where it cannot tell, as it has for any build between those two. The ends are known to
    differ, so it is not asked about them.
    """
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
    return before, after
