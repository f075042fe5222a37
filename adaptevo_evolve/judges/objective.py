"""Score rollouts: by the user's objective for the gate, and by the mixed reward for training."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..core.cases import Case, Queue
from ..core.rubric import Rubric
from ..core.settings import Settings
from ..core.trajectory import Trajectory
from .process import Judging
from .reward import mixed_reward, outcome_reward, outcome_weight
from .support import Confidence


@dataclass(frozen=True)
class Score:
    """One rollout's reward and its parts. `reward` is None when the rollout or its judging failed."""

    reward: float | None
    outcome: float | None = None
    process: float | None = None
    weight: float | None = None


class Reward:
    """The confidence-adaptive reward under one frozen rubric."""

    def __init__(
        self, queues: Mapping[str, Queue], rubric: Rubric, judging: Judging, confidence: Confidence, settings: Settings
    ) -> None:
        self.rubric = rubric
        self._queues, self._judging, self._confidence, self._settings = queues, judging, confidence, settings

    def __call__(self, cases: Sequence[Case], trajectories: Sequence[Trajectory]) -> list[Score]:
        settings = self._settings
        if settings.w_min < settings.w_max:
            self._confidence.judge(cases)
        judged = self._judging(trajectories, self.rubric) if settings.w_min < 1 else [None] * len(cases)
        scores = []
        for case, trajectory, judgement in zip(cases, trajectories, judged, strict=True):
            confidence = self._confidence.of(case)
            weight = outcome_weight(confidence, w_min=settings.w_min, w_max=settings.w_max, gamma=settings.gamma)
            outcome = outcome_reward(case.label, trajectory.label, self._queues[case.queue].pass_label)
            process = judgement.score if judgement else None
            if trajectory.status == "invalid":
                scores.append(Score(0.0, 0.0, None, weight))
            elif not trajectory.scored or (process is None and weight < 1):
                scores.append(Score(None, outcome if trajectory.scored else None, None, weight))
            else:
                malformed = sum(call.malformed for call in trajectory.calls)
                scores.append(Score(mixed_reward(outcome, process or 0.0, weight, malformed), outcome, process, weight))
        return scores


class Objective:
    """What the user wants more of, as a score from 0 to 1 for each rollout and a weight for each case."""

    def __init__(self, settings: Settings, queues: Mapping[str, Queue], cases: Sequence[Case], reward: Reward) -> None:
        self.name = settings.objective
        self._queues, self._reward, self._costs = queues, reward, settings.costs
        self._worst_cost = max([1.0, *(cost for row in settings.costs.values() for cost in row.values())])
        counts = Counter(case.label for case in cases)
        self._balance = {label: len(cases) / len(counts) / count for label, count in counts.items()}

    def weight(self, case: Case) -> float:
        return self._balance[case.label] if self.name == "balanced" else 1.0

    def kind(self, case: Case) -> str:
        """The class that a gain may not abandon."""
        passing = self._queues[case.queue].pass_label
        return "any violation" if self.name == "binary" and case.label != passing else case.label

    def is_right(self, case: Case, trajectory: Trajectory) -> bool:
        if trajectory.metric is not None:
            return trajectory.metric >= 1
        if self.name == "binary":
            return outcome_reward(case.label, trajectory.label, self._queues[case.queue].pass_label) > 0
        return trajectory.label == case.label

    def scores(self, cases: Sequence[Case], trajectories: Sequence[Trajectory]) -> list[float | None]:
        if self.name == "reward":
            return [None if s.reward is None else max(s.reward, 0.0) for s in self._reward(cases, trajectories)]
        return [self.outcome(case, t) if t.scored else None for case, t in zip(cases, trajectories, strict=True)]

    def outcome(self, case: Case, trajectory: Trajectory) -> float:
        """The score of the answer alone, which needs no judge."""
        if trajectory.metric is not None:
            return trajectory.metric
        if self.name != "costs" or trajectory.label in (None, case.label):
            return float(self.is_right(case, trajectory))
        return 1 - self._costs.get(case.label, {}).get(trajectory.label or "", 1.0) / self._worst_cost
