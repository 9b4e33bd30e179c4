"""Keeps passwords and tokens out of whatever is written or printed.

`finding` says which values are secrets. A command learns them into `SECRETS` as it starts, and from then on they are
hidden by value: in attachments as they are saved, in results before anything is drawn from them, and on the terminal.
"""

import os

from triton_compat.core.secrets.known import Secrets

SECRETS = Secrets(os.environ)
