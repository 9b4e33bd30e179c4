"""Finds what exists: the wheels on indexes and nightly feeds, and the Pythons on this machine."""
