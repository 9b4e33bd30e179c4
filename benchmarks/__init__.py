"""Speed, memory and disk, as ratios from one run: `nox -s bench [-- MEASURE ...]`."""
