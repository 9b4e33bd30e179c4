"""Attention kernels, their references, and their cases as pytest tests."""
