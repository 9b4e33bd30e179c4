"""From settings to environments, workers and results. Never imports torch or Triton."""
