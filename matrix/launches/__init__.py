"""Launches as values: gathered from a command or a results folder, tried on each release, and judged."""
