"""Find the entries that rest on changed rules, and decide whether each is kept, revised or retired."""

import difflib
import re
from dataclasses import dataclass, replace
from typing import Any, Literal

import dspy
import pydantic

from ..core.cases import Queue
from ..core.knowledge import Entry
from ..core.labels import fold
from ..core.stamp import as_line
from ..core.text import one_line
from ..models.adapters import ask
from ..models.faults import NoAnswer
from ..models.profile import Profile
from .vetting import MAX_ENTRY_CHARS, TEXT_FIELDS

GENERAL = "(general)"


class EntryText(pydantic.BaseModel):
    title: str = ""
    trigger: str = pydantic.Field("", description="The kind of case in which to apply this.")
    evidence: str = pydantic.Field("", description="What to check, and with which tool if any.")
    boundary: str = pydantic.Field("", description="Which finding leads to which label.")
    exceptions: str = pydantic.Field("", description="When it does not apply.")


class FindConflict(dspy.Signature):
    """Say whether following this knowledge entry would ever give a label that the rules forbid.

    An entry may add checks and settle what the rules leave open. It conflicts if it reverses a rule, changes a
    written threshold, or grants or drops an exception against the text."""

    rules: str = dspy.InputField()
    entry: str = dspy.InputField()
    reason: str = dspy.OutputField(desc="One sentence.")
    conflict: Literal["yes", "no"] = dspy.OutputField()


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
    return "\n".join(list(lines)[2:])


class Reviewer(dspy.Module):
    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.find, self.revise = dspy.Predict(FindConflict), dspy.Predict(ReviseEntry)

    def conflicts(self, entry: Entry, queue: Queue) -> str:
        """Why the entry conflicts with the rules, or an empty string."""
        answer = ask(self.find, rules=queue.document, entry=entry.for_agent())
        return as_line(answer.reason) or "no reason given" if answer.conflict == "yes" else ""

    def forward(self, entry: Entry, old: Queue, new: Queue) -> Review:
        if entry.label in old.rules and entry.label not in new.rules:
            return Review(None, "retired", f"the rule for '{entry.label}' is gone")
        if not self.profile.can_reason:
            return Review(entry, "kept", "not checked: a small model cannot judge a conflict, so read it yourself")
        try:
            conflict = self.conflicts(entry, new)
        except NoAnswer as failure:
            return Review(entry, "kept", f"not checked ({failure.cause}), so read it yourself")
        if not conflict:
            return Review(entry, "kept", "it does not conflict with the new rules")
        try:
            inputs = {"rules": new.document, "rule_change": _difference(old, new), "entry": entry.for_agent()}
            answer = ask(self.revise, "full", **inputs, conflict=conflict)
            if answer.action == "revise" and answer.revised:
                texts: dict[str, Any] = {name: as_line(getattr(answer.revised[0], name)) for name in TEXT_FIELDS}
                revised = replace(entry, notes="", record=as_line(f"Revised after a rule change: {conflict}"), **texts)
                whole = revised.trigger and revised.boundary and len(revised.for_agent()) <= MAX_ENTRY_CHARS
                if whole and not self.conflicts(revised, new):
                    return Review(revised, "revised", conflict)
        except NoAnswer:
            pass
        return Review(None, "retired", conflict)
