"""Find the mistakes that recur across different cases."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..agent.trajectory import Trajectory
from ..guidance.knowledge import Knowledge
from ..task.types import Case
from .workbench import Workbench

ENOUGH_MISTAKES = 16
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
    """Works through the discovery cases a batch at a time, and stops once it has enough mistakes to study."""

    def __init__(self, bench: Workbench, cases: Sequence[Case]) -> None:
        self._bench = bench
        self.cases = [case for case in cases if bench.confidence.agreement(case) >= bench.settings.min_confidence]
        self._next = 0

    def survey(self, knowledge: Knowledge) -> Survey:
        bench = self._bench
        seen = [case for case in self.cases if bench.rollouts.known(case, knowledge, 1)]
        known = {case.id for case in seen}
        order = [*range(self._next, len(self.cases)), *range(self._next)]
        fresh = [index for index in order if self.cases[index].id not in known][:MOST_CASES_A_ROUND]
        while True:
            batch, fresh = fresh[: 2 * bench.batch], fresh[2 * bench.batch :]
            self._next = batch[-1] + 1 if batch else self._next
            seen += [self.cases[index] for index in batch]
            bench.rollouts.get(seen, knowledge, title="Looking for mistakes")
            groups = self._recurring(seen, knowledge)
            if not fresh or sum(len(group.attempts) for group in groups) >= ENOUGH_MISTAKES:
                break
        usual = [attempt for case in seen if (attempt := self._usual(case, knowledge))]
        right = [attempt for attempt in usual if bench.objective.is_right(attempt.case, attempt.trajectory)]
        return Survey([*groups, *self._unsound(right)], right, len(seen))

    def _recurring(self, cases: list[Case], knowledge: Knowledge) -> list[Group]:
        """Spend repeats and the support judge only on mistakes that could form a group."""
        bench = self._bench
        for index in range(1, bench.repeats):
            suspects = [a.case for group in self._groups(cases, knowledge, index) for a in group.attempts]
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
            not bench.objective.is_right(case, attempt.trajectory)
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
