"""Making a launch again, with other tensors or other options, where the test does not see it."""

from triton_compat.harness.adapters.replaying.launch import (
    BAND,
    Effects,
    LiveLaunch,
    Move,
    Runner,
    aside,
    examine_with,
    examined,
    is_aside,
)

__all__ = ["BAND", "Effects", "LiveLaunch", "Move", "Runner", "aside", "examine_with", "examined", "is_aside"]
