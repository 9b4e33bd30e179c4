"""Finds the build at which a case changed, and shows what changed in its IR."""
