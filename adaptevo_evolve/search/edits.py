"""Proposed changes to knowledge, and the checks that refuse one before any rollout is spent on it."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ..core.cases import Case, Queue
from ..core.knowledge import GUIDANCE_FIELDS, Entry, Knowledge

Action = Literal["add", "revise", "merge", "delete"]
COPIED_WORDS = 8
MAX_ENTRY_CHARS = 1500
_UNFINISHED = re.compile(r"(?:[,;:(\u2026-]|\.\.\.|\b(?:and|or|but|the|an|if|because|such as|than|including)\.?)$")


@dataclass(frozen=True)
class Edit:
    action: Action
    targets: tuple[str, ...] = ()
    entry: Entry | None = None

    def describe(self) -> str:
        text = self.entry.for_agent(lean=not self.entry.evidence).replace("\n", " ") if self.entry else ""
        return " ".join([self.action, *self.targets]) + (f": {text}" if text else "")


def apply(knowledge: Knowledge, edits: Sequence[Edit], retired: Collection[str] = ()) -> Knowledge:
    """A revised entry keeps its id. A new one never takes the id of an entry that is gone."""
    for edit in edits:
        numbers = [int(id_[1:]) for id_ in (*retired, *(entry.id for entry in knowledge.entries))]
        id_ = edit.targets[0] if edit.targets else f"K{max(numbers, default=0) + 1}"
        knowledge = knowledge.replacing(edit.targets, edit.entry and replace(edit.entry, id=id_))
    return knowledge


def is_behind(entry: Entry, case: Case, label: str | None, fixed: bool) -> bool:
    """Entries tested together share one result, so credit goes by label: to the entry that argues for the new one."""
    return entry.queue in ("", case.queue) and entry.label == (case.label if fixed else label)


def may_have_moved(edit: Edit, draft: Knowledge, case: Case, label: str | None, fixed: bool) -> bool:
    removed = [entry.label for entry in draft.entries if entry.id in edit.targets]
    if removed and (fixed or case.label in removed):
        return True
    return bool(edit.entry and is_behind(edit.entry, case, label, fixed))


def refusal(
    edit: Edit, knowledge: Knowledge, queue: Queue, shown: Sequence[Case], limit: int, lean: bool
) -> str | None:
    """Why the edit cannot be a candidate, or None."""
    own = {entry.id: entry for entry in knowledge.for_queue(queue.name)}
    if unknown := [target for target in edit.targets if target not in own]:
        return f"names {unknown[0]}, which is no entry of this queue"
    if (
        min(len(set(edit.targets)), 2)
        not in {"add": (0,), "revise": (1,), "merge": (2,), "delete": (1, 2)}[edit.action]
    ):
        return f"names the wrong number of entries for '{edit.action}'"
    if edit.entry is None:
        return None
    texts = {name: getattr(edit.entry, name) for name in (("trigger", "boundary") if lean else GUIDANCE_FIELDS)}
    if missing := [name for name, text in texts.items() if not text]:
        return f"just names an answer: it has no {' or '.join(missing)}"
    if unfinished := [name for name, text in texts.items() if _UNFINISHED.search(text)]:
        return f"is cut off in its {unfinished[0]}"
    text = edit.entry.for_agent()
    if case := copied_case(text, shown, queue.document):
        return f"copies case {case.id}"
    if any(words(entry.for_agent()) == words(text) for entry in own.values()):
        return "repeats an entry that is already there"
    if len(text) > MAX_ENTRY_CHARS or exceeds(knowledge, apply(knowledge, [edit]), queue.name, limit):
        return f"passes the size limit of {MAX_ENTRY_CHARS:,} characters an entry and {limit:,} a queue"
    return None


def exceeds(old: Knowledge, new: Knowledge, queue: str, limit: int) -> bool:
    """Knowledge that starts over the limit may still be edited, as long as it does not grow."""
    return len(new.for_agent(queue)) > max(limit, len(old.for_agent(queue)))


def words(text: str) -> list[str]:
    """Words, or single characters in scripts that are written without spaces."""
    return re.findall(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+", text.casefold())


def copied_case(text: str, cases: Sequence[Case], rules: str) -> Case | None:
    """A case whose id, whole text or a long run of words is in `text`. Wording shared with the rules is free to use."""
    written, allowed = f" {' '.join(words(text))} ", f" {' '.join(words(rules))} "
    for case in cases:
        own = words(case.input.as_text())
        length = min(COPIED_WORDS, max(len(own), 3))
        runs = [own[start : start + length] for start in range(len(own) - length + 1)]
        if re.search(r"\d", case.id) and re.search(r"[^\W\d]", case.id) and len(case.id) > 3:
            runs.append(words(case.id))
        if any((run := f" {' '.join(some)} ") in written and run not in allowed for some in runs):
            return case
    return None
