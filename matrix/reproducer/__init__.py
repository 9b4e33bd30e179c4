"""Writes one file that shows a failure with nothing but torch and Triton, and runs it to check that it does."""
