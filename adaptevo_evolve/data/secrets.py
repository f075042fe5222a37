"""Keys come from the environment, and are removed from any text that is shown or stored."""

import os
import re
from typing import Any

from ..core.errors import InputError

SECRET_NAME = re.compile(r"authorization|auth$|(?<!cache_)key$|token$|secret|password|cookie|credential", re.I)
_used: set[str] = set()


def expand(value: Any) -> Any:
    """Replace each `${NAME}` in a setting with that environment variable."""
    if isinstance(value, dict):
        return {key: expand(item) for key, item in value.items()}
    return re.sub(r"\$\{(\w+)\}", _variable, value) if isinstance(value, str) else value


def _variable(found: re.Match[str]) -> str:
    if found[1] not in os.environ:
        raise InputError(f"the settings use ${{{found[1]}}}, but that environment variable is not set")
    return keep_secret(os.environ[found[1]])


def keep_secret(value: str) -> str:
    _used.add(value)
    return value


def scrub(text: str) -> str:
    """Providers and tools sometimes quote the key in their error messages."""
    known = _used | {value for name, value in os.environ.items() if SECRET_NAME.search(name)}
    for secret in sorted((secret for secret in known if len(secret) >= 8), key=len, reverse=True):
        text = text.replace(secret, "[secret]")
    return re.sub(r"\bsk-[\w*-]{16,}", "[secret]", text)
