"""The comment that gives a Markdown file's format and version."""

import re

from .errors import InputError

FORMAT = 1
_STAMP = re.compile(r"<!-- adaptevo (\w+), format (\d+), version (\d+) -->\n*")


def stamp(kind: str, version: int) -> str:
    return f"<!-- adaptevo {kind}, format {FORMAT}, version {version} -->"


def read_version(text: str, kind: str, where: str) -> int:
    """A file without the comment is a person's own, and is version 0."""
    if not (found := _STAMP.search(text)):
        return 0
    if found[1] != kind:
        raise InputError(f"{where}: is a {found[1]} file, not a {kind} file")
    if int(found[2]) > FORMAT:
        raise InputError(f"{where}: has format {found[2]}, and this AdaptEvo reads up to {FORMAT}. Upgrade AdaptEvo.")
    return int(found[3])


def without_comments(text: str) -> str:
    return re.sub(r"<!--.*?-->", "", text, flags=re.DOTALL).strip()


def as_line(text: str) -> str:
    """Model-written text as one line that opens no HTML tag or comment when the Markdown is rendered."""
    return re.sub(r"<(?=[A-Za-z/!?])", "\u2039", " ".join(text.split()))
