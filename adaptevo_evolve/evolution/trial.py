"""A cheap trial on discovery cases, which picks and trims the one candidate worth the gate's time."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from ..guidance.knowledge import Entry, Knowledge
from ..task.splits import interleaved
from ..task.types import Case
from .discovery import Group, Survey
from .edits import Edit
from .gate import Evidence, Pair
from .workbench import Workbench

MOST_MISTAKES = 24
MOST_RIGHT = 32
HEAT = 16
HARM_COUNTS = 2.5
"""An edit was written to fix these very mistakes, so what it fixes here says less than what it breaks."""


@dataclass
class Runner:
    edits: list[Edit]
    knowledge: Knowledge
    evidence: Evidence = field(default_factory=Evidence)
    abandons: str | None = None

    @property
    def gain(self) -> float:
        """An optimistic estimate of the gain over the draft, on cases at large."""
        return sum(self.evidence.changes())

    @property
    def rank(self) -> tuple[bool, float]:
        return not self.abandons, self.gain


def is_behind(entry: Entry, case: Case, label: str | None, fixed: bool) -> bool:
    """Entries tested together share one result, so credit goes by label: to the entry that argues for the new one."""
    return entry.queue in ("", case.queue) and entry.label == (case.label if fixed else label)


class Trial:
    """Its cases chose the edits, so it flatters them. It proves nothing; it only saves validation calls."""

    def __init__(
        self,
        bench: Workbench,
        draft: Knowledge,
        groups: Sequence[Group],
        survey: Survey,
        usable: Callable[[Case], bool],
    ) -> None:
        self._bench, self._draft = bench, draft
        self._explain = bench.objective.name == "reward"
        self._right = {attempt.case.id for attempt in survey.right}
        studied = [attempt.case for group in groups for attempt in group.attempts if usable(attempt.case)]
        taken, queues = {case.id for case in studied}, {group.queue for group in groups}
        right = [a.case for a in survey.right if usable(a.case) and a.case.queue in queues and a.case.id not in taken]
        random.Random(bench.settings.seed).shuffle(right)
        self._share: dict[str, float] = {}
        cases = []
        for stratum, most in ((interleaved(studied, 0), MOST_MISTAKES), (right, MOST_RIGHT)):
            cases += stratum[:most]
            self._share.update((case.id, max(len(stratum) / most, 1) / survey.cases) for case in stratum[:most])
        self._cases = interleaved(cases, bench.settings.seed)

    def race(self, runners: list[Runner]) -> Runner:
        """Successive halving: after each heat the worse half drops out."""
        start = 0
        while start < len(self._cases):
            end = start + HEAT if len(runners) > 1 else len(self._cases)
            self._run([(runner, self._cases[start:end]) for runner in runners])
            runners = sorted(runners, key=lambda runner: runner.rank, reverse=True)[: (len(runners) + 1) // 2]
            start = end
        return runners[0]

    def useful_edits(self, runner: Runner, runner_for: Callable[[list[Edit]], Runner]) -> list[Edit]:
        """Drop an edit that fixed nothing. Rerun without one that may have broken a case, to see if it is to blame."""
        moved = [pair for [pair] in runner.evidence.pairs.values() if pair.right_after != pair.right_before]
        useless, suspects = [], {}
        for edit in runner.edits:
            own = [pair for pair in moved if self._may_have_moved(edit, pair)]
            if any(pair.right_before for pair in own):
                suspects[edit] = runner_for([other for other in runner.edits if other != edit]), own
            elif not own and edit.entry and edit.entry.confused_with:  # otherwise it is not there to fix a label
                useless.append(edit)
        self._run([(without, [pair.case for pair in own]) for without, own in suspects.values()])
        for edit, (without, own) in suspects.items():
            effects = [p.weight * (p.change - without.evidence.pairs[p.case.id][0].change) for p in own]
            if sum(effect * (1 if effect > 0 else HARM_COUNTS) for effect in effects) <= 0:
                useless.append(edit)
        return [edit for edit in runner.edits if edit not in useless]

    def _may_have_moved(self, edit: Edit, pair: Pair) -> bool:
        removed = [entry.label for entry in self._draft.entries if entry.id in edit.targets]
        if removed and (pair.right_after or pair.case.label in removed):
            return True
        return bool(edit.entry and is_behind(edit.entry, pair.case, pair.label_after, pair.right_after))

    def _run(self, heats: list[tuple[Runner, list[Case]]]) -> None:
        """Chance flips must not hide a gain: a case is broken only if a rerun agrees and some edit could be why."""
        bench, right = self._bench, self._bench.objective.is_right
        jobs = [(runner, case) for runner, cases in heats for case in cases]
        cases = [case for _, case in jobs]
        first = bench.rollouts.get_many([(c, r.knowledge, 0) for r, c in jobs], "Trying candidates", self._explain)
        again = [int(case.id in self._right and not right(case, done)) for case, done in zip(cases, first, strict=True)]
        wanted = [(case, runner.knowledge, index) for (runner, case), index in zip(jobs, again, strict=True)]
        last = bench.rollouts.get_many(wanted, "Trying candidates", self._explain)
        for (runner, case), done, after in zip(jobs, last, bench.objective.scores(cases, last), strict=True):
            weight, was_right = bench.weight(case) * self._share[case.id], case.id in self._right
            pair = Pair(case, weight, self._baseline(case), after, was_right, right(case, done), done.label)
            explained = any(self._may_have_moved(edit, pair) for edit in runner.edits)
            if was_right and bench.repeats > 1 and not self._explain and (pair.right_after or not explained):
                pair = replace(pair, after=pair.before, right_after=True)
            runner.evidence.add([pair])
        for runner, _ in heats:
            runner.abandons = runner.evidence.abandoned(bench.objective.kind)

    def _baseline(self, case: Case) -> float:
        bench = self._bench
        known = bench.rollouts.known(case, self._draft, bench.repeats)
        if self._explain:
            known = bench.rollouts.get([case], self._draft, explain=True)
        return fmean(score or 0 for score in bench.objective.scores([case] * len(known), known))
