"""Holds what a run and its workers both know. It is all of `harness` that `matrix` imports, and needs no library."""
