"""Stands in for the GPU's driver under each release's own launcher, so that the launcher's own checks still run.

The stub cannot see a binary that the driver would reject.
"""

from triton_compat.harness.adapters.driver.building import Stub

__all__ = ["Stub"]
