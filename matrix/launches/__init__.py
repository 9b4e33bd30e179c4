"""Gathers launches from a run, a command or a results folder, tries them on each release, and judges them."""
