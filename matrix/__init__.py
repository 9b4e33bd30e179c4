"""Turns settings into environments, workers and results. It never imports torch or Triton."""
