"""Describes what `workaround` asks a worker to do differently, and what it learns.

`Job.trial` names a folder. The run writes `changes.json` there, and the worker appends to `launches`.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

CHANGES, LAUNCHES = "changes.json", "launches"
FLEX, FLEX_BACKWARD = "flex_attention", "flex_attention_backward"  # as torch calls its operators


@dataclass(frozen=True)
class Change:
    """Each kind stands for one edit, and reaches exactly the launches that the edit would.

    `argument`: the launch at `file` and `line` passes `name=value`.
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
    passed: dict[str, int]  # the integers among its keywords and compile-time arguments
    configurations: list[dict[str, int]] = field(default_factory=list)  # the autotuner's, before any change
    blocks: list[str] = field(default_factory=list)  # the arguments whose halving makes the grid larger
    ones: list[str] = field(default_factory=list)  # the arguments that are 1, and are annotated as integers
    specialised: dict[str, int] = field(default_factory=dict)  # see `specialised`
    hints: list[Change] = field(default_factory=list)  # each turns off one, in the kernel or a function that it calls

    @property
    def is_flex(self) -> bool:
        return not self.file


def specialised(arguments: dict[str, int]) -> dict[str, int]:
    """Return what Triton compiles in of these integers: that one is 1, or a multiple of 16."""
    return {name: 1 if value == 1 else 16 for name, value in arguments.items() if value == 1 or value % 16 == 0}
