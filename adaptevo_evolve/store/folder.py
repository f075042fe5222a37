"""Write a run folder."""

import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import filelock

from ..core.errors import InputError
from ..core.knowledge import Knowledge
from ..core.rubric import Rubric
from ..core.text import digest
from ..data.files import read_text, write_json, write_text

FORMAT = 1
_LOCK = ".lock"


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """The operating system drops the lock when its process dies, so a killed run leaves none behind."""
    lock = filelock.FileLock(path / _LOCK if path.is_dir() else f"{path}{_LOCK}", timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"{path}: another process is using it") from None
    try:
        yield
    finally:
        lock.release()


def require_unused(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(item.name != _LOCK for item in path.iterdir())):
        hint = (
            f"Continue it with: adaptevo resume {path}" if (path / "settings.json").exists() else "Nothing was changed."
        )
        raise InputError(f"{path}: already exists, and a run never overwrites one. Choose another --out. {hint}")


class RunFolder:
    """The journal is the record. Every other log is derived from it, and is written again when a run resumes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._logs: dict[str, IO[str]] = {}

    def write(self, name: str, value: dict[str, Any]) -> None:
        write_json(self.path / name, {"format": FORMAT, **value})

    def write_lines(self, name: str, values: Iterable[dict[str, Any]]) -> None:
        write_text(self.path / name, "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values))

    def log(self, name: str, value: dict[str, Any], restart: bool = True) -> None:
        if name not in self._logs:
            self._logs[name] = (self.path / name).open("w" if restart else "a", encoding="utf-8", buffering=1)
        self._logs[name].write(json.dumps(value, ensure_ascii=False) + "\n")

    def save(self, guidance: Knowledge | Rubric) -> Path | None:
        """Store a version and make it current. If a person has edited the current file, return where that was kept."""
        kind = "knowledge" if isinstance(guidance, Knowledge) else "rubric"
        current, versions = self.path / f"{kind}.md", self.path / "versions"
        if current.exists() and (versions / f"{kind}-{guidance.version + 1}.md").exists():
            return None  # a resumed run is replaying an earlier step
        text, kept = guidance.to_markdown(), None
        if current.exists() and (old := read_text(current)) not in [
            text,
            *map(read_text, versions.glob(f"{kind}-*.md")),
        ]:
            kept = versions / f"{kind}-edited-{digest(old)[:8]}.md"
            shutil.copyfile(current, kept)
        stored = versions / f"{kind}-{guidance.version}.md"
        if stored.exists() and (old := read_text(stored)) != text:  # proved under a budget that was then raised
            shutil.copyfile(stored, versions / f"{kind}-superseded-{digest(old)[:8]}.md")
        write_text(stored, text)
        write_text(current, text)
        return kept

    def close(self) -> None:
        for log in self._logs.values():
            with suppress(OSError):  # the disk is full; resuming writes the log again
                log.close()
        self._logs = {}
