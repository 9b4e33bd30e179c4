"""Prints the log under `--verbose`. Any module logs to `logging.getLogger(__name__)`, at the level INFO."""

from __future__ import annotations

import logging
import sys

from triton_compat.core.secrets import SECRETS


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # The progress bars replace sys.stderr while they are drawn, so it is looked up each time.
        sys.stderr.write(f"{SECRETS.hide_output(self.format(record))}\n")


_PRINTER = _Printer()


def show_log(verbose: bool) -> None:
    logging.getLogger().addHandler(_PRINTER)  # at the root, so that a library's warning loses its secrets too
    logging.getLogger("triton_compat").setLevel(logging.INFO if verbose else logging.WARNING)
