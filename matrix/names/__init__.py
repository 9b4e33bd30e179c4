"""Finds every place where the project uses a name that a release lacks, whether or not a test gets that far."""

from triton_compat.matrix.names.missing import Checked, check

__all__ = ["Checked", "check"]
