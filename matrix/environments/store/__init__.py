"""Builds environments: uv installs layers, and a nearly empty virtual environment puts them on its path."""
