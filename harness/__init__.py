"""Observes a case from inside an environment. All of this package runs on Python 3.9."""
