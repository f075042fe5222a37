"""All that the knowledge search knows. It is saved after every step, and a step returns a new one."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from ..core.knowledge import Entry, Knowledge
from ..core.trajectory import Answer
from ..stats.grades import Grade
from ..stats.paired import Gain

Step = Literal["survey", "study", "check", "revise", "choose", "trace", "done"]
Option = Literal["start", "knowledge", "precedents", "both"]
"""What the agent is given: only what it began with, or that and the draft, precedents or both."""
NAMES: dict[Option, str] = {
    "start": "the starting point",
    "knowledge": "the knowledge",
    "precedents": "precedents",
    "both": "the knowledge with precedents",
}
Basis = Literal["rules", "convention", "wording", "conflict"]
Answers = Mapping[str, Answer]
"""By case id."""


@dataclass(frozen=True)
class Spend:
    calls: float = 0
    cost: float = 0

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(self.calls + other.calls, self.cost + other.cost)

    def __mul__(self, times: float) -> "Spend":
        return Spend(self.calls * times, self.cost * times)


@dataclass(frozen=True)
class Lesson:
    """A proposed entry, and what it rests on."""

    entry: Entry
    cases: tuple[str, ...] = ()
    basis: Basis = "rules"
    gap: str = ""
    """What the rules leave unsaid, or say otherwise."""
    replaces: tuple[str, ...] = ()
    refusal: str = ""
    """Why it is not used, if it is not."""


@dataclass(frozen=True)
class Draft:
    lessons: tuple[Lesson, ...] = ()
    removes: tuple[str, ...] = ()
    """The ids of starting entries that it drops."""
    failure: str = ""
    """Why some reply of the proposer could not be used."""

    @property
    def kept(self) -> list[Lesson]:
        return [lesson for lesson in self.lessons if not lesson.refusal]

    @property
    def is_empty(self) -> bool:
        return not (self.kept or self.removes)

    def numbered(self, next_id: int) -> list[Lesson]:
        """The kept lessons with their ids. One that replaces an entry takes its id; no other id is used twice."""
        lessons: dict[str, Lesson] = {}
        for lesson in self.kept:
            id_ = next((id_ for id_ in lesson.replaces if id_ not in lessons), f"K{next_id}")
            next_id += id_ == f"K{next_id}"
            lessons[id_] = replace(lesson, entry=replace(lesson.entry, id=id_))
        return list(lessons.values())

    def applied(self, start: Knowledge, next_id: int) -> Knowledge:
        lessons = self.numbered(next_id)
        new = {lesson.entry.id: lesson.entry for lesson in lessons}
        gone = {*self.removes, *(id_ for lesson in lessons for id_ in lesson.replaces)} - new.keys()
        entries = {**{entry.id: entry for entry in start.entries if entry.id not in gone}, **new}
        return Knowledge(tuple(entries.values()), start.version)


@dataclass(frozen=True)
class Finding:
    """What one check showed about one option, against the starting point."""

    option: Option
    round: int
    grade: Grade
    gain: Gain
    alpha: float
    cases: int
    fixed: tuple[str, ...]
    broke: tuple[str, ...]
    abandoned: str = ""
    """A label that it has all but stopped getting right."""


@dataclass(frozen=True)
class Choice:
    option: Option
    grade: Grade
    finding: Finding | None = None


@dataclass(frozen=True)
class Trace:
    """The training cases on which one entry was seen to act."""

    used: tuple[str, ...] = ()
    fixed: tuple[str, ...] = ()
    broke: tuple[str, ...] = ()


@dataclass(frozen=True)
class Gap:
    kind: Literal["convention", "conflict", "doubt"]
    queue: str
    label: str
    text: str
    cases: tuple[str, ...]


@dataclass(frozen=True)
class SearchState:
    start: Knowledge
    next_id: int
    alpha: float
    """The chance of a false proof that is left to spend."""
    spent: Spend = Spend()
    """What had been paid when the last step ended. Plans use this, so that a kill within a step changes none."""
    step: Step = "survey"
    rollout: Spend | None = None
    """What one rollout took in the survey."""
    rollouts: int = 0
    answers: Mapping[Option, Answers] = field(default_factory=dict)
    """The survey's, and each other option's in its latest check."""
    round: int = 1
    """1 for the first drafts, and one more for each revision."""
    draft: Draft = Draft()
    """Written from every training case."""
    fold_drafts: tuple[Draft, ...] = ()
    """Each written without the cases of one fold."""
    findings: tuple[Finding, ...] = ()
    choice: Choice = Choice("start", "none")
    traces: Mapping[str, Trace] = field(default_factory=dict)
    short: str = ""
    """Why the search did less than it would have, if it did."""

    @property
    def survey(self) -> Answers:
        return self.answers.get("start", {})

    def knowledge(self, draft: Draft | None = None) -> Knowledge:
        return (draft or self.draft).applied(self.start, self.next_id)

    def finding(self, option: Option) -> Finding | None:
        return next((found for found in reversed(self.findings) if found.option == option), None)
