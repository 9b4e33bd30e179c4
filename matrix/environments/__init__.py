"""Turns settings into a plan of columns, and a column into a virtual environment."""

from triton_compat.matrix.environments.files import home
from triton_compat.matrix.environments.planning.between import builds_between
from triton_compat.matrix.environments.planning.columns import Column, Plan
from triton_compat.matrix.environments.planning.planner import plan
from triton_compat.matrix.environments.store.store import BuildError, Built, Store, describe

__all__ = ["BuildError", "Built", "Column", "Plan", "Store", "builds_between", "describe", "home", "plan"]
