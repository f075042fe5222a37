"""Find the entries that rest on changed rules, and decide whether each is kept, revised or retired."""

import difflib
import re
from dataclasses import dataclass, replace
from typing import Literal

import dspy

from ..core.cases import Queue
from ..core.knowledge import Entry, Knowledge
from ..core.labels import fold
from ..core.stamp import as_line
from ..core.text import clip, one_line
from ..models.adapters import ask
from ..models.faults import NoAnswer
from .diagnosis import ConflictFinder, EntryText
from .edits import Edit, refusal

GENERAL = "(general)"


class ReviseEntry(dspy.Signature):
    """The rules have changed, and this knowledge entry conflicts with them. Revise it as little as will make it
    agree, keeping its trigger, evidence, boundary and exceptions. Retire it if nothing useful is left."""

    rules: str = dspy.InputField()
    rule_change: str = dspy.InputField()
    entry: str = dspy.InputField()
    conflict: str = dspy.InputField()
    action: Literal["revise", "retire"] = dspy.OutputField()
    revised: list[EntryText] = dspy.OutputField(desc="The new entry, once, unless it is retired.")


@dataclass(frozen=True)
class Review:
    entry: Entry | None
    action: Literal["kept", "revised", "retired"]
    reason: str


def _parts(queue: Queue) -> dict[str, str]:
    return {GENERAL: queue.general, **queue.rules}


def changed_rules(old: Queue, new: Queue) -> list[str]:
    """The labels whose rule differs in more than spacing, and `GENERAL` if the rest does."""
    before, after = _parts(old), _parts(new)
    return [name for name in {**before, **after} if one_line(before.get(name, "")) != one_line(after.get(name, ""))]


def rests_on(entry: Entry, queue: Queue) -> set[str]:
    """The general rules, and those of the labels that the entry serves, separates or mentions; or else all."""
    text = fold(" ".join(re.findall(r"[\w-]+", entry.for_agent())))
    named = {fold(entry.label), fold(entry.confused_with)}
    labels = {
        x
        for x in queue.labels
        if fold(x) in named or re.search(rf"(?<![a-z0-9]){re.escape(fold(x))}(?![a-z0-9])", text)
    }
    return {GENERAL, *(labels or queue.labels)}


def _difference(old: Queue, new: Queue) -> str:
    lines = difflib.unified_diff(old.document.split("\n"), new.document.split("\n"), lineterm="", n=1)
    return clip("\n".join(list(lines)[2:]), 8000)


class Reviewer(dspy.Module):
    def __init__(self, lean: bool, size_limit: int) -> None:
        self.lean, self.size_limit = lean, size_limit
        self.conflicts = ConflictFinder()
        self.revise = dspy.Predict(ReviseEntry)

    def forward(self, entry: Entry, old: Queue, new: Queue) -> Review:
        if entry.label in old.rules and entry.label not in new.rules:
            return Review(None, "retired", f"the rule for '{entry.label}' is gone")
        if self.lean:
            return Review(entry, "kept", "not checked: a small model cannot judge a conflict, so read it yourself")
        try:
            conflict = self.conflicts(entry, new)
        except NoAnswer as failure:
            return Review(entry, "kept", f"not checked ({failure.cause}), so read it yourself")
        if not conflict:
            return Review(entry, "kept", "it does not conflict with the new rules")
        try:
            inputs = {"rules": new.document, "rule_change": _difference(old, new), "entry": entry.for_agent()}
            answer = ask(self.revise, False, **inputs, conflict=conflict)
            if answer.action == "revise" and answer.revised:
                revised = replace(
                    entry,
                    notes="",
                    record=as_line(f"Revised after a rule change: {conflict}"),
                    **answer.revised[0].lines(),
                )
                edit = Edit("revise", (entry.id,), revised)
                if not refusal(edit, Knowledge((entry,)), new, [], self.size_limit, False) and not self.conflicts(
                    revised, new
                ):
                    return Review(revised, "revised", conflict)
        except NoAnswer:
            pass
        return Review(None, "retired", conflict)
