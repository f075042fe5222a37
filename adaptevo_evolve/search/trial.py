"""A cheap trial on discovery cases, which picks the best of several sets of edits."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from ..core.cases import Case
from ..core.knowledge import Knowledge
from ..data.splits import interleaved
from .discovery import Group, Survey
from .edits import Edit, may_have_moved
from .gate import Evidence, Pair
from .workbench import Workbench

MOST_MISTAKES = 24
MOST_RIGHT = 32
HEAT = 16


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
    def flaw(self) -> str:
        if self.abandons:
            return f"it abandons '{self.abandons}'"
        return "no gain on the discovery cases" if self.gain <= 0 else ""

    @property
    def rank(self) -> tuple[bool, float]:
        return not self.abandons, self.gain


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
            self.run([(runner, self._cases[start:end]) for runner in runners])
            runners = sorted(runners, key=lambda runner: runner.rank, reverse=True)[: (len(runners) + 1) // 2]
            start = end
        return runners[0]

    def run(self, heats: list[tuple[Runner, list[Case]]]) -> None:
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
            explained = any(
                may_have_moved(edit, self._draft, case, done.label, pair.right_after) for edit in runner.edits
            )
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
