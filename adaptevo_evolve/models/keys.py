"""The journal's key for a request. Stored runs depend on it, so it must never change."""

import dataclasses
from typing import Any

from dspy import lm15

from ..core.text import digest


def request_key(request: lm15.Request, model: str, sample: object, rollout_id: object) -> str:
    return digest({**_plain(request), "model": model}, sample, rollout_id)


def _plain(value: Any) -> Any:
    """A field that is not set is left out, so one that a later DSPy adds changes no key."""
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    if not dataclasses.is_dataclass(value):
        return value
    fields = {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return {name: item for name, item in fields.items() if item not in (None, [], {})}
