"""Errors that end a command with a message and an exit code, not a traceback."""

COMPLETE, GATE_NOT_MET, WRONG_USAGE, INCOMPLETE = range(4)


class CompatError(Exception):
    exit_code = INCOMPLETE


class UsageError(CompatError):
    """Wrong arguments or settings."""

    exit_code = WRONG_USAGE
