"""Put users' text and images into prompts. Text stays text: it cannot close a field or load a file."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from dspy import lm15

from ..core.text import Content
from ..data.images import load_image

_DSPY_MARKER = re.compile(r"<<(?=CUSTOM-TYPE-(?:START|END)-IDENTIFIER)")


@dataclass(frozen=True)
class Turn:
    """An earlier reply, exactly as the model wrote it, and what came back."""

    reply: str
    results: tuple[Content, ...]


def as_text(text: str, tags: Collection[str] = ()) -> str:
    """Break DSPy's content marker, which would be expanded into a file, and any of the prompt's own tags."""
    if "<" not in text:
        return text
    text = _DSPY_MARKER.sub("<< ", text)
    return re.sub(rf"<(?=\s*/?\s*(?:{'|'.join(tags)})\b)", "&lt;", text, flags=re.I) if tags else text


def message_parts(pieces: list[Content], separator: str) -> tuple[lm15.TextPart | lm15.ImagePart, ...]:
    parts: list[lm15.TextPart | lm15.ImagePart] = []
    texts: list[str] = []
    for piece in pieces:
        texts.append(piece.text)
        if piece.images:
            parts.append(lm15.TextPart(separator.join(texts)))
            parts += [lm15.ImagePart(media_type=kind, data=data) for kind, data in map(load_image, piece.images)]
            texts = []
    return (*parts, lm15.TextPart(separator.join(texts))) if texts else tuple(parts)
