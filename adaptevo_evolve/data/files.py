"""Read text as people save it, and write files so that a crash never leaves half of one."""

import codecs
import json
import os
import re
from pathlib import Path
from typing import Any

from ..core.errors import InputError

MAX_DOCUMENT_BYTES = 5_000_000
_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (b"\x84\x31\x95\x33", "gb18030"),
]


def write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        temporary.write_text(text, encoding="utf-8", newline="\n")
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, ensure_ascii=False, indent=2) + "\n")


def require_file(path: Path, limit: int) -> None:
    if not path.is_file():
        raise InputError(f"{path}: {'is a folder, not a file' if path.is_dir() else 'no such file'}")
    if (size := path.stat().st_size) > limit:
        raise InputError(
            f"{path}: {size / 1e6:,.0f} MB is over the limit of {limit / 1e6:,.0f} MB for this kind of file"
        )


def read_text(path: Path, encoding: str | None = None, limit: int = MAX_DOCUMENT_BYTES) -> str:
    """The file's text with `\\n` line ends, whatever usual encoding it has."""
    require_file(path, limit)
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror})") from error
    if data.startswith((b"PK\x03\x04", b"%PDF-", b"\xd0\xcf\x11\xe0", b"{\\rtf", b"\x1f\x8b")):
        raise InputError(f"{path}: is an office document, a PDF or an archive. Save it as plain text.")
    encoding = encoding or _detect(data, path)
    try:
        text = data.decode(encoding)
    except LookupError:
        raise InputError(f"{path}: '{encoding}' is not a known encoding") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not valid {encoding}. Save the whole file as UTF-8.") from None
    text = text.lstrip("\ufeff").rstrip("\x00\x1a")
    if "\x00" in text:
        raise InputError(f"{path}: holds NUL bytes, so it is not a text file")
    return re.sub(r"\r*\n|\r", "\n", text) if "\r" in text else text


def _detect(data: bytes, path: Path) -> str:
    """Statistical detectors guess wrongly on short files, so choose among the usual encodings by their structure."""
    for mark, name in _MARKS:
        if data.startswith(mark):
            return name
    head = data[:4096].rstrip(b"\x00")
    if head.count(0) > len(head) / 20:
        return "utf-16-le" if head[1::2].count(0) > head[0::2].count(0) else "utf-16-be"
    loose = data.decode("utf-8", "replace")
    broken = loose.count("\ufffd") - data.count("\ufffd".encode())
    if not broken:
        return "utf-8"
    if _is_gb18030(data):
        return "gb18030"
    foreign = len(re.findall(r"[^\x00-\x7f]", loose))
    if foreign - broken >= broken:
        return "utf-8"  # mostly valid: the caller reports the damaged line
    if sum(map(len, re.findall(rb"[\x80-\xff]{4,}", data))) > foreign / 3:
        raise InputError(
            f"{path}: is not UTF-8, UTF-16, Windows-1252 or GB18030. "
            'Save it as UTF-8, or name its encoding in task.toml, as in encoding = "cp1251".'
        )
    return "cp1252"


def _is_gb18030(data: bytes) -> bool:
    """Windows-1252 often decodes as GB18030 too, but into rare characters stuck between Latin letters."""
    try:
        text = data.decode("gb18030")
    except UnicodeDecodeError:
        return False
    foreign = re.findall(r"[^\x00-\x7f]", text)
    rare = sum(len(raw := c.encode("gb18030")) == 2 and min(raw) < 0xA1 for c in foreign)
    wedged = len(re.findall(r"(?<=[A-Za-z])[\u3400-\u9fff](?![^\x00-\x7f])", text))
    return rare + wedged <= len(foreign) * 0.4
