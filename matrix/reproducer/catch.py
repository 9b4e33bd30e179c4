"""Runs a script, and writes the exception that ends it as JSON: `python catch.py SCRIPT REPORT`.

This runs inside an environment, by its path, with the standard library only.
"""

import json
import runpy
import sys
from pathlib import Path


def _chain(error: BaseException) -> list[tuple[str, str]]:
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return [(type(error).__name__, str(error)), *(_chain(cause) if cause else [])]


if __name__ == "__main__":
    script, report = sys.argv[1:]
    del sys.path[0]  # this folder
    try:
        runpy.run_path(script, run_name="__main__")
    except Exception as error:
        Path(report).write_text(json.dumps(_chain(error)))
        sys.exit(1)
