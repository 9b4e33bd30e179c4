"""Handles launches inside an environment. `program` sees those of a user's process, and `trying` tries one."""
