"""Launches as values: `program` sees them in a user's process, and `trying` makes one on this process's release."""
