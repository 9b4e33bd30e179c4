"""The results format, and everything that is drawn or decided from a results folder."""
