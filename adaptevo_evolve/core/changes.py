"""What differs between two versions of knowledge or of a rubric."""

from dataclasses import dataclass
from typing import Literal

from .knowledge import Entry, Knowledge
from .rubric import Rubric


@dataclass(frozen=True)
class Change:
    action: Literal["added", "revised", "removed"]
    id: str
    before: str
    after: str


def entry_text(entry: Entry) -> str:
    """All of an entry that can affect a decision."""
    return (f"Queue: {entry.queue}\n" if entry.queue else "") + entry.for_agent()


def knowledge_changes(old: Knowledge, new: Knowledge) -> list[Change]:
    return _changes(*({entry.id: entry_text(entry) for entry in side.entries} for side in (old, new)))


def rubric_changes(old: Rubric, new: Rubric) -> list[Change]:
    def texts(rubric: Rubric) -> dict[str, str]:
        anchors = {f"{d.title}, score {score:.1f}": text for d in rubric.dimensions for score, text in d.anchors}
        notes = {d.title: d.notes for d in rubric.dimensions if d.notes}
        return {"Preamble": rubric.preamble, **notes, **{c.id: c.text for c in rubric.checks.values()}, **anchors}

    return _changes(texts(old), texts(new))


def _changes(old: dict[str, str], new: dict[str, str]) -> list[Change]:
    return [
        Change(
            "added" if key not in old else "removed" if key not in new else "revised",
            key,
            old.get(key, ""),
            new.get(key, ""),
        )
        for key in {**old, **new}
        if old.get(key) != new.get(key)
    ]
