"""Keeps what a run leaves for the next: compiler failures, the times of cases and, if it is interrupted, its cells."""
