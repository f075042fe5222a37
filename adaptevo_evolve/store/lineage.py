"""What knowledge brings from the run that made it: which cases taught it, and each entry's evidence."""

import re
from collections.abc import Sequence
from pathlib import Path

from ..core.cases import Case
from ..core.knowledge import Knowledge
from ..data.families import near_duplicates
from ..data.splits import marks
from ..search.outcome import Candidate
from .run import StoredRun

KEPT = ("accepted", "kept", "revised", "retired")


def run_holding(path: str | Path) -> StoredRun | None:
    """The run that has this file as its current or an earlier version."""
    folders = list(Path(path).resolve().parents)[:2] if path else []
    found = (f for f in folders if (f / "rules.json").is_file() and (f / "settings.json").is_file())
    return next(map(StoredRun, found), None)


def trained_marks(run: StoredRun, cases: Sequence[Case]) -> set[str]:
    """The marks of all that trained the run and those before it, and of what such a case has been edited into."""
    rows = [row.case for row in run.cases() if row.split == "train"]
    known = set(run.inherited_marks).union(*map(marks, rows))
    present = {case.id: set(marks(case)) for case in cases}
    everything = set().union(*present.values())
    if gone := [case for case in rows if everything.isdisjoint(marks(case))]:
        tested = set().union(*(marks(row.case) for row in run.cases() if row.split == "test"))
        new = [case for case in cases if known.isdisjoint(present[case.id]) and tested.isdisjoint(present[case.id])]
        firsts = near_duplicates([case.input.as_text() for case in (*gone, *new)])[len(gone) :]
        known = known.union(*(present[case.id] for case, first in zip(new, firsts, strict=True) if first < len(gone)))
    return known


def inherited(knowledge: Knowledge) -> list[Candidate]:
    """The history of its entries, retired ones included."""
    run = run_holding(knowledge.origin)
    lines = [Candidate.model_validate(line) for line in run.candidates] if run else []
    return [
        line.model_copy(update={"kind": "inherited"})
        for line in lines
        if line.kind != "rubric" and line.verdict in KEPT and (line.version or 0) <= knowledge.version
    ]


def next_id(knowledge: Knowledge, run: StoredRun | None) -> int:
    ids = [entry.id for version in (knowledge, *(run.versions(Knowledge) if run else ())) for entry in version.entries]
    ids += [change["id"] for line in (run.candidates if run else ()) for change in line.get("changes", ())]
    return 1 + max((int(id_[1:]) for id_ in ids if re.fullmatch(r"K\d+", id_)), default=0)
