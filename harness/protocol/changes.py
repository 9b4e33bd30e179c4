"""Describes what `workaround` asks a worker to do differently, and what it learns.

`Job.trial` names a folder. The run writes `changes.json` there, and the worker appends to `launches`.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

CHANGES, LAUNCHES = "changes.json", "launches"
FLEX, FLEX_BACKWARD = "flex_attention", "flex_attention_backward"  # as torch calls its operators
OPTIONS = ("num_warps", "num_stages")  # the values of a launch that are not the kernel's own
# A case has these among its notes. Under the interpreter, a launch with another constant is made both ways.
ALTERED = "The change gave a launch another constant"
TRACED = "torch.compile traced a changed kernel, and a trial cannot change such a launch"
AGREES = "The change kept the results of a launch"
DIFFERS = "The change altered "  # and then which elements


@dataclass(frozen=True)
class Change:
    """Each kind stands for one edit, and reaches exactly the launches that the edit would.

    `argument`: the launch at `file` and `line` passes `name=value` or, if `at_most`, no more than `value`.
    `configurations`: each autotune configuration of the kernel that is defined there has `name=value`.
    `drop`: that kernel loses the configurations at the positions in `dropped`, which `name` tells apart if it is set.
    `constant`: that kernel's parameter `name` is annotated `constexpr`, in place of a type of integer.
    `general`: that kernel's parameter `name` is in its `do_not_specialize`.
    `hint`: each `tl.range` that has the keyword `name`, in the function that is defined there, has `name=value`.
    `flex`: each call of flex attention has `name` and `value` in its `kernel_options`.
    `switch`: the environment variable `name` is `value`.
    """

    kind: Literal["argument", "configurations", "drop", "constant", "general", "hint", "flex", "switch"]
    name: str = ""
    value: bool | int | str = 0
    kernel: str = ""
    file: str = ""
    line: int = 0
    dropped: tuple[int, ...] = ()
    at_most: bool = False

    @property
    def sets_a_constant(self) -> bool:
        """Tell whether it sets one of the kernel's own constants, and so may change what that computes."""
        return self.kind in ("argument", "configurations") and self.name not in OPTIONS

    def applied_to(self, given: object) -> object:
        """Return what the launch passes in place of `given`, which is None if it passed nothing."""
        is_higher = isinstance(given, int) and given > int(self.value)
        return self.value if is_higher or not self.at_most else given


@dataclass
class LaunchSite:
    """A line that launches a kernel. It is reported before the launch, which may end the process.

    Flex attention has one for each direction, with no file.
    """

    kernel: str
    file: str
    line: int
    kernel_file: str
    kernel_line: int  # of the `def`
    parameters: list[str]
    passed: dict[str, bool | int]  # the flags and integers among its options and constants, with any change made
    configurations: list[dict[str, bool | int]] = field(default_factory=list)  # the autotuner's, before any change
    blocks: list[str] = field(default_factory=list)  # the arguments whose halving makes the grid larger
    ones: list[str] = field(default_factory=list)  # the arguments that are 1, and are annotated as integers
    specialised: dict[str, int] = field(default_factory=dict)  # see `specialised`
    hints: list[Change] = field(default_factory=list)  # each turns off one, in the kernel or a function that it calls
    given: list[str] = field(default_factory=list)  # the arguments and options that the call itself has

    @property
    def is_flex(self) -> bool:
        return not self.file


def specialised(arguments: dict[str, int]) -> dict[str, int]:
    """Return what Triton compiles in of these integers: that one is 1, or a multiple of 16."""
    return {name: 1 if value == 1 else 16 for name, value in arguments.items() if value == 1 or value % 16 == 0}
