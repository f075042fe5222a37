"""Find the mistakes that recur across different cases."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ..core.cases import Case
from ..core.knowledge import Knowledge
from ..core.trajectory import Trajectory
from .workbench import Workbench

ENOUGH_MISTAKES = 16
EFFORT = (64, 0, 32, 64, 128, 256)
"""How many new cases each round rolls out for that many mistakes, before it makes do with the groups that it has.

Early gains are the cheapest, and the second round has the first one's guards to go on.
"""
MOST_CASES_A_ROUND = 400
JUDGED_A_ROUND = 8
SOUND_PROCESS = 0.6


@dataclass(frozen=True)
class Attempt:
    """A case, with a rollout that gave the agent's usual answer."""

    case: Case
    trajectory: Trajectory
    defects: tuple[str, ...] = ()


@dataclass(frozen=True)
class Group:
    """Different cases with the reference A that the agent calls B. If B is A, it was right for the wrong reasons."""

    queue: str
    reference: str
    predicted: str
    attempts: tuple[Attempt, ...]

    @property
    def key(self) -> tuple[str, str, str]:
        return self.queue, self.reference, self.predicted

    def describe(self) -> str:
        return f"'{self.reference}'" + (f" taken for '{self.predicted}'" if self.predicted != self.reference else "")


@dataclass(frozen=True)
class Survey:
    groups: list[Group]
    right: list[Attempt]
    cases: int


class Discovery:
    """Works through the discovery cases a batch at a time, and stops once it has enough mistakes to study.

    If it `remembers`, a case last seen right is taken to stay right when the knowledge changes, and only those last
    seen wrong are rolled out again.
    """

    def __init__(self, bench: Workbench, cases: Sequence[Case], remembers: bool) -> None:
        self._bench, self._remembers = bench, remembers
        self.cases = [case for case in cases if bench.confidence.agreement(case) >= bench.settings.min_confidence]
        self._next = 0
        self._latest: dict[str, Attempt] = {}
        self._repeated: set[tuple[str, str | None]] = set()
        """Answers that a case got twice, which need no rerun to confirm them."""

    def survey(self, knowledge: Knowledge, turn: int) -> Survey:
        bench, afresh = self._bench, not self._remembers
        if afresh:
            self._latest, self._repeated = {}, set()
        wrong = {id_ for id_, attempt in self._latest.items() if not self._is_right(attempt)}
        seen = [case for case in self.cases if case.id in wrong or bench.rollouts.known(case, knowledge, 1)]
        met = {*self._latest, *(case.id for case in seen)}
        order = [*range(self._next, len(self.cases)), *range(self._next)]
        fresh = [index for index in order if self.cases[index].id not in met][:MOST_CASES_A_ROUND]
        enough_cases = len(seen) + (MOST_CASES_A_ROUND if afresh else EFFORT[min(turn, len(EFFORT)) - 1])
        size = 2 * bench.batch if afresh or not seen else 0
        while True:
            batch, fresh, size = fresh[:size], fresh[size:], 2 * bench.batch
            self._next = batch[-1] + 1 if batch else self._next
            seen += [self.cases[index] for index in batch]
            self.remember(list(map(Attempt, seen, bench.rollouts.get(seen, knowledge, title="Looking for mistakes"))))
            groups = self._recurring(seen, knowledge)
            mistakes = sum(len(group.attempts) for group in groups)
            if not fresh or mistakes >= (ENOUGH_MISTAKES if len(seen) < enough_cases else 1):
                break
        usual = {case.id: self._usual(case, knowledge) for case in seen}
        self._latest |= {id_: attempt for id_, attempt in usual.items() if attempt}
        right = [a for id_, a in self._latest.items() if usual.get(id_, a) and self._is_right(a)]
        return Survey([*groups, *self._unsound(right)], right, len(self._latest))

    def remember(self, attempts: Sequence[Attempt]) -> None:
        """Take each as its case's latest answer."""
        for attempt in attempts:
            earlier, done = self._latest.pop(attempt.case.id, attempt).trajectory, attempt.trajectory
            if earlier is not done and earlier.label == done.label:
                self._repeated.add((attempt.case.id, done.label))
            self._latest[attempt.case.id] = attempt

    def latest(self, cases: Sequence[Case], knowledge: Knowledge) -> list[Attempt]:
        """The latest answer to each case. One that has none yet is rolled out."""
        new = [case for case in cases if case.id not in self._latest]
        self.remember(list(map(Attempt, new, self._bench.rollouts.get(new, knowledge, title="Looking for mistakes"))))
        return [self._latest[case.id] for case in cases]

    def _is_right(self, attempt: Attempt) -> bool:
        return self._bench.objective.is_right(attempt.case, attempt.trajectory)

    def guards(self, count: int, wanted: Callable[[Case], bool]) -> list[Case]:
        """Cases to check an edit for harm: new ones, and then those seen right longest ago."""
        new = [case for case in self.cases if case.id not in self._latest]
        right = [a.case for a in self._latest.values() if self._is_right(a)]
        return [case for case in (*new, *right) if wanted(case)][:count]

    def _recurring(self, cases: list[Case], knowledge: Knowledge) -> list[Group]:
        """Spend repeats and the support judge only on mistakes that could form a group."""
        bench = self._bench
        for index in range(1, bench.repeats):
            wrong = [attempt for group in self._groups(cases, knowledge, index) for attempt in group.attempts]
            suspects = [a.case for a in wrong if (a.case.id, a.trajectory.label) not in self._repeated]
            unsettled = [case for case in suspects if self._lead(case, knowledge) < 2]
            bench.rollouts.get(unsettled, knowledge, index, "Confirming mistakes")
        attempts = [attempt for group in self._groups(cases, knowledge) for attempt in group.attempts]
        bench.confidence.judge([a.case for a in attempts], {a.case.id: a.trajectory.calls for a in attempts})
        return self._groups(cases, knowledge)

    def _answers(self, case: Case, knowledge: Knowledge) -> list[Trajectory]:
        return [done for done in self._bench.rollouts.known(case, knowledge, self._bench.repeats) if done.label]

    def _lead(self, case: Case, knowledge: Knowledge) -> int:
        counts = [count for _, count in Counter(done.label for done in self._answers(case, knowledge)).most_common(2)]
        return counts[0] - sum(counts[1:])

    def _usual(self, case: Case, knowledge: Knowledge, allow_tie: bool = False) -> Attempt | None:
        answers = self._answers(case, knowledge)
        if not answers:
            return None
        label, count = Counter(done.label for done in answers).most_common(1)[0]
        usual = allow_tie or count * 2 > len(answers)
        return Attempt(case, next(done for done in answers if done.label == label)) if usual else None

    def _groups(self, cases: list[Case], knowledge: Knowledge, still_rolling: int = 0) -> list[Group]:
        attempts = (self._usual(case, knowledge, bool(still_rolling)) for case in cases)
        return _grouped([attempt for attempt in attempts if attempt and self._is_trusted_mistake(attempt)])

    def _is_trusted_mistake(self, attempt: Attempt) -> bool:
        bench, case = self._bench, attempt.case
        outvoted = case.votes.count(attempt.trajectory.label) > case.votes.count(case.label)
        return (
            not self._is_right(attempt)
            and bench.confidence.of(case) >= bench.settings.min_confidence
            and not (outvoted and bench.settings.agreement != "off")
        )

    def _unsound(self, right: list[Attempt]) -> list[Group]:
        sample = self.with_defects(right[-JUDGED_A_ROUND:], below=SOUND_PROCESS)
        return _grouped([attempt for attempt in sample if attempt.defects])

    def with_defects(self, attempts: Sequence[Attempt], below: float = 1.0) -> list[Attempt]:
        """Add the process judge's findings. A lean judge writes none, so it is not asked."""
        bench = self._bench
        if bench.judging.lean or not (bench.settings.evolve_rubric or bench.objective.name == "reward"):
            return list(attempts)
        judgements = bench.judging([attempt.trajectory for attempt in attempts], bench.rubric)
        return [
            replace(attempt, defects=tuple(judgement.defects)) if judgement and judgement.score < below else attempt
            for attempt, judgement in zip(attempts, judgements, strict=True)
        ]


def _grouped(attempts: list[Attempt]) -> list[Group]:
    together = defaultdict(list)
    for attempt in attempts:
        together[attempt.case.queue, attempt.case.label, attempt.trajectory.label or ""].append(attempt)
    return [Group(*key, tuple(same)) for key, same in together.items() if len({a.case.cluster for a in same}) > 1]
