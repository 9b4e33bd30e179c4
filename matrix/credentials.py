"""URLs as the store of environments keeps and compares them."""

import re

from triton_compat.core.secrets.finding import LOGIN, URL


def without_login(text: str) -> str:
    """`text` without the login and query of any URL in it. A netrc file or a keyring can still open such a URL."""
    return URL.sub(lambda url: re.sub(r"\?[^#]*", "", LOGIN.sub("://", url[0], count=1), count=1), text)
