"""Schedules cases on workers, within the run's limits."""
