"""Find out which edits of a set earn their place, each on its own evidence."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest

from ..core.cases import Case
from ..core.errors import BudgetSpent
from ..core.knowledge import Knowledge
from .discovery import Attempt, Discovery, Group, Survey
from .edits import Edit, may_have_moved
from .workbench import Workbench

MOST_MISTAKES = 32
HEATS = (32, 16, 16)
"""How many guards each heat has. A harmful edit hides others, so a heat that finds harm is followed by another."""
TRIES_ALONE = (2, 3)
"""An edit is tried alone on this many cases that it may have broken; and, if it survives, on this many more."""
HARM_COUNTS = 2.5
"""An edit was written to fix these very mistakes, so what it fixes here says less than what it breaks."""


def most_rollouts(edits: int) -> int:
    """Up to three rollouts for each guard, and for each try of an edit alone."""
    return MOST_MISTAKES + edits * max(TRIES_ALONE) + 3 * (sum(HEATS) + len(HEATS) * edits * sum(TRIES_ALONE))


@dataclass(frozen=True)
class Fault:
    reason: str
    broken: tuple[Attempt, ...] = ()


_USELESS = Fault("no gain: it fixed none of the mistakes")


@dataclass(frozen=True)
class _Change:
    """One case under the draft, and under some of the edits."""

    before: Attempt
    after: Attempt

    @property
    def case(self) -> Case:
        return self.before.case


class Screen:
    """Tries all the edits at once, on the studied mistakes and on guard cases, then single edits where that is unclear.

    Guards are new cases while there are any, so the same calls also find the next round's mistakes. The draft is
    rolled out on a guard only if the edits get it wrong. Like the race, this proves nothing.
    """

    def __init__(
        self,
        bench: Workbench,
        discovery: Discovery,
        draft: Knowledge,
        with_edits: Callable[[list[Edit]], Knowledge],
        usable: Callable[[Case], bool],
    ) -> None:
        self._bench, self._discovery, self._draft = bench, discovery, draft
        self._with_edits, self._usable = with_edits, usable
        self.cut_short: BudgetSpent | None = None
        """Set if the budget ended after the first heat. What that heat showed still stands."""
        self._faults: dict[Edit, Fault] = {}
        self._fixed: dict[Edit, float] = defaultdict(float)
        """The gain on cases at large."""
        self._broke: dict[Edit, list[_Change]] = defaultdict(list)
        self._guarded: set[str] = set()

    def faults(self, edits: list[Edit], groups: Sequence[Group], survey: Survey) -> dict[Edit, Fault]:
        """The edits that fix nothing or do more harm than good."""
        by_turns = chain.from_iterable(zip_longest(*(group.attempts for group in groups)))
        mistakes = [a for a in by_turns if a and self._usable(a.case) and not self._is_right(a)]
        tried, queues = mistakes[:MOST_MISTAKES], {group.queue for group in groups}
        changes = list(map(_Change, tried, self._roll([(a.case, self._with_edits(edits)) for a in tried])))
        self._credit(edits, changes, len(mistakes) / max(len(tried), 1) / survey.cases)

        def wanted(case: Case) -> bool:
            return case.queue in queues and self._usable(case) and case.id not in self._guarded

        found = self._heat(edits, HEATS[0], wanted)
        try:
            for size in HEATS[1:]:
                found = found and self._heat(edits, size, wanted)
        except BudgetSpent as spent:
            self.cut_short = spent
        if self.gain() <= 0 and self._bench.objective.name != "reward":
            self._faults = dict.fromkeys(edits, _USELESS) | self._faults
        self._discovery.remember([change.after for change in changes if self._still_holds(change.after)])
        return self._faults

    def gain(self) -> float:
        """An optimistic estimate of what the edits without faults gain on cases at large."""
        return sum(self._net(edit) for edit in list(self._fixed) if edit not in self._faults)

    def _net(self, edit: Edit) -> float:
        harm = sum(map(self._gain, self._broke.get(edit, ()))) / max(len(self._guarded), 1)
        return self._fixed[edit] + HARM_COUNTS * harm

    def _credit(self, edits: list[Edit], changes: list[_Change], share: float) -> None:
        """Edits for one confusion share its fixes. One that shows none gets a second try, in case another hid them."""
        own = {edit: [change for change in changes if self._aims_at(edit, change.before)] for edit in edits}
        for change in changes:
            behind = [edit for edit in edits if change in own[edit]]
            for edit in behind:
                self._fixed[edit] += max(self._gain(change), 0) * share / len(behind)
        hidden = [edit for edit in edits if not self._fixed[edit]]
        again = [(edit, change) for edit in hidden for change in own[edit][: max(TRIES_ALONE)]]
        for edit, change in self._alone(again):
            self._fixed[edit] += self._gain(change) * share
        for edit in edits:
            for_a_label = edit.entry and edit.entry.confused_with  # the rest are for sounder reasons, or tidy up
            if for_a_label and self._fixed[edit] <= 0:
                self._faults[edit] = _USELESS

    def _heat(self, edits: list[Edit], size: int, wanted: Callable[[Case], bool]) -> bool:
        """Return whether any edit was found to break a guard."""
        edits = [edit for edit in edits if edit not in self._faults]
        guards = self._discovery.guards(size, wanted) if edits else []
        self._guarded.update(case.id for case in guards)
        together, found = self._with_edits(edits), False
        answers = self._roll([(case, together) for case in guards])
        waiting = self._suspects(edits, together, [answer for answer in answers if not self._is_right(answer)])
        for count in TRIES_ALONE:
            jobs = [(edit, change) for edit, changes in waiting.items() for change in changes[:count]]
            for edit, change in self._to_blame(jobs):
                self._broke[edit].append(change)
                found = True
            for edit, changes in self._broke.items():
                if self._net(edit) < 0:
                    fault = Fault("it broke too many cases that were right", tuple(change.before for change in changes))
                    self._faults.setdefault(edit, fault)
            explained = {attempt.case.id for fault in self._faults.values() for attempt in fault.broken}
            waiting = {
                edit: [change for change in changes[count:] if change.case.id not in explained]
                for edit, changes in waiting.items()
                if edit not in self._faults
            }
        self._discovery.remember([answer for answer in answers if self._is_right(answer) or self._still_holds(answer)])
        return found

    def _suspects(self, edits: list[Edit], together: Knowledge, wrong: list[Attempt]) -> dict[Edit, list[_Change]]:
        """For each edit, the guards that it may have broken. A repeated break that none explains falls on all."""
        before = self._roll([(answer.case, self._draft) for answer in wrong])
        self._discovery.remember(before)
        broken = [change for change in map(_Change, before, wrong) if self._is_right(change.before)]
        suspects = {edit: [change for change in broken if self._argues_for(edit, change.after)] for edit in edits}
        odd = [change for change in broken if not any(change in changes for changes in suspects.values())]
        reruns = self._roll([(change.case, together) for change in odd], 1)
        odd = [change for change, rerun in zip(odd, reruns, strict=True) if _same(rerun, change.after)]
        return {edit: changes + odd for edit, changes in suspects.items()}

    def _to_blame(self, jobs: list[tuple[Edit, _Change]]) -> list[tuple[Edit, _Change]]:
        """An edit is to blame if it alone gives the same wrong answer twice, and the draft is right twice."""
        for index in (1, 2):
            tries = zip(jobs, self._alone(jobs, index), strict=True)
            jobs = [(edit, change) for (edit, change), (_, alone) in tries if _same(alone.after, change.after)]
        controls = self._roll([(change.case, self._draft) for _, change in jobs], 1)
        jobs = [job for job, control in zip(jobs, controls, strict=True) if self._is_right(control)]
        self._bench.confidence.judge([change.case for _, change in jobs])
        return jobs

    def _alone(self, jobs: list[tuple[Edit, _Change]], index: int = 0) -> list[tuple[Edit, _Change]]:
        answers = self._roll([(change.case, self._with_edits([edit])) for edit, change in jobs], index)
        return [(edit, _Change(change.before, answer)) for (edit, change), answer in zip(jobs, answers, strict=True)]

    def _roll(self, jobs: list[tuple[Case, Knowledge]], index: int = 0) -> list[Attempt]:
        index = min(index, self._bench.repeats - 1)
        done = self._bench.rollouts.get_many([(*job, index) for job in jobs], "Trying candidates")
        return [Attempt(case, trajectory) for (case, _), trajectory in zip(jobs, done, strict=True)]

    def _still_holds(self, answer: Attempt) -> bool:
        """Whether the answer is likely to stay once the faulty edits are gone."""
        return not any(self._argues_for(edit, answer) for edit in self._faults)

    def _aims_at(self, edit: Edit, mistake: Attempt) -> bool:
        """An entry is for one confusion. A deletion is for the mistakes that its entries could have caused."""
        case, answer = mistake.case, mistake.trajectory.label
        if entry := edit.entry:
            return entry.queue in ("", case.queue) and (entry.label, entry.confused_with) == (case.label, answer)
        return any(old.id in edit.targets and old.label in ("", answer) for old in self._draft.for_queue(case.queue))

    def _argues_for(self, edit: Edit, answer: Attempt) -> bool:
        return may_have_moved(edit, self._draft, answer.case, answer.trajectory.label, self._is_right(answer))

    def _is_right(self, attempt: Attempt) -> bool:
        return self._bench.objective.is_right(attempt.case, attempt.trajectory)

    def _gain(self, change: _Change) -> float:
        objective, case = self._bench.objective, change.case
        gain = objective.outcome(case, change.after.trajectory) - objective.outcome(case, change.before.trajectory)
        return gain * objective.weight(case) * self._bench.confidence.of(case)


def _same(one: Attempt, other: Attempt) -> bool:
    return one.trajectory.label == other.trajectory.label
