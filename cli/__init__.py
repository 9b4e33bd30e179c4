"""The command line has one module for each command."""
