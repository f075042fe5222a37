"""A cheap trial on discovery cases, which picks the one candidate worth the gate's time."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from ..guidance.knowledge import Entry, Knowledge
from ..task.splits import interleaved
from ..task.types import Case
from .discovery import Group, Survey
from .edits import Edit
from .gate import Evidence, Pair
from .workbench import Workbench

MOST_MISTAKES = 24
MOST_RIGHT = 24
HEAT = 16


@dataclass
class Runner:
    edits: list[Edit]
    knowledge: Knowledge
    evidence: Evidence = field(default_factory=Evidence)
    abandons: str | None = None

    @property
    def gain(self) -> float:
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
        chance = random.Random(bench.settings.seed)
        wrong = [attempt.case for group in groups for attempt in group.attempts if usable(attempt.case)]
        taken, at_risk = {case.id for case in wrong}, {(group.queue, group.predicted) for group in groups}
        queues = {group.queue for group in groups}
        right = [a.case for a in survey.right if usable(a.case) and a.case.queue in queues and a.case.id not in taken]
        chance.shuffle(right)
        if bench.repeats > 1:
            # Reruns flip some right answers whatever the edit, so look only where an edit is likely to do harm.
            right = sorted(right, key=lambda case: (case.queue, case.label) not in at_risk)[: max(len(wrong) // 2, 6)]
        self._right = {attempt.case.id for attempt in survey.right}
        self._scale: dict[str, float] = {}
        cases = []
        for stratum, most in ((interleaved(wrong, 0), MOST_MISTAKES), (right, MOST_RIGHT)):
            cases += stratum[:most]
            self._scale.update((case.id, max(len(stratum) / most, 1)) for case in stratum[:most])
        self._cases = interleaved(cases, bench.settings.seed)

    def race(self, runners: list[Runner]) -> Runner:
        """Successive halving: after each heat the worse half drops out."""
        start = 0
        while start < len(self._cases):
            end = start + HEAT if len(runners) > 1 else len(self._cases)
            self._run(runners, self._cases[start:end])
            runners = sorted(runners, key=lambda runner: runner.rank, reverse=True)[: (len(runners) + 1) // 2]
            start = end
        return runners[0]

    def useful_edits(self, runner: Runner) -> list[Edit]:
        def gain(entry: Entry) -> float:
            pairs = (pair for [pair] in runner.evidence.pairs.values())
            return sum(p.weight * p.change for p in pairs if is_behind(entry, p.case, p.label_after, p.change > 0))

        # An entry that is confused with nothing guards cases that are already right, so it has none to fix.
        return [e for e in runner.edits if e.entry is None or gain(e.entry) > (0 if e.entry.confused_with else -1e-9)]

    def _run(self, runners: list[Runner], cases: list[Case]) -> None:
        bench = self._bench
        explain = bench.objective.name == "reward"
        bench.rollouts.get_many(
            [(case, r.knowledge, 0) for r in runners for case in cases], "Trying candidates", explain
        )
        baselines = [self._baseline(case) for case in cases]
        for runner in runners:
            done = bench.rollouts.get(cases, runner.knowledge, explain=explain)
            for case, new, after, before in zip(
                cases, done, bench.objective.scores(cases, done), baselines, strict=True
            ):
                weight, right = bench.weight(case) * self._scale[case.id], bench.objective.is_right(case, new)
                runner.evidence.add([Pair(case, weight, before, after, case.id in self._right, right, new.label)])
            runner.abandons = runner.evidence.abandoned(bench.objective.kind)

    def _baseline(self, case: Case) -> float:
        bench = self._bench
        known = bench.rollouts.known(case, self._draft, bench.repeats)
        if bench.objective.name == "reward":
            known = bench.rollouts.get([case], self._draft, explain=True)
        return fmean(score or 0 for score in bench.objective.scores([case] * len(known), known))
