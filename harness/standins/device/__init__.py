"""Plays the GPU that torch sees."""
