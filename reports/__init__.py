"""Reads and writes results folders, and decides and draws everything that follows from one."""
