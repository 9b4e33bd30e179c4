"""The pytest plugin that observes a test inside an environment. Runs on Python 3.9."""
