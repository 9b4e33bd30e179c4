"""Decides what to build: the columns that the settings ask for."""
