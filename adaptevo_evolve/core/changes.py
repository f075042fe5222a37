"""What differs between two versions of knowledge or of a rubric."""

from dataclasses import dataclass, replace
from typing import Literal

from .knowledge import Entry, Knowledge
from .rubric import Rubric


@dataclass(frozen=True)
class Change:
    action: Literal["added", "revised", "removed"]
    id: str
    before: str
    after: str


def changed_entries(old: Knowledge, new: Knowledge) -> list[Entry]:
    """The entries of `new` that `old` does not have in that form."""
    known = {replace(entry, record="") for entry in old.entries}
    return [entry for entry in new.entries if replace(entry, record="") not in known]


def knowledge_changes(old: Knowledge, new: Knowledge) -> list[Change]:
    def texts(knowledge: Knowledge) -> dict[str, str]:
        return {e.id: (f"Queue: {e.queue}\n" if e.queue else "") + e.for_agent() for e in knowledge.entries}

    return _changes(texts(old), texts(new))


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
