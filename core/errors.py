"""Defines the exit codes, and the errors that end a command with a message and no traceback."""

COMPLETE, GATE_NOT_MET, WRONG_USAGE, INCOMPLETE = range(4)


class CompatError(Exception):
    exit_code = INCOMPLETE


class UsageError(CompatError):
    """The arguments or the settings are wrong."""

    exit_code = WRONG_USAGE
