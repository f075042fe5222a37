"""What one stage of evolution works with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..agents.evaluator import Rollouts
from ..core.cases import Case
from ..core.knowledge import Knowledge
from ..core.progress import Progress
from ..core.rubric import Rubric
from ..core.settings import Settings
from ..judges.objective import Objective
from ..judges.process import Judging
from ..judges.support import Confidence
from ..models.factory import Models
from .gate import Pair


@dataclass(frozen=True)
class Workbench:
    settings: Settings
    models: Models
    rollouts: Rollouts
    confidence: Confidence
    judging: Judging
    objective: Objective
    rubric: Rubric
    progress: Progress
    record: Callable[[dict[str, Any]], None]
    """Receives every candidate with its verdict."""

    @property
    def repeats(self) -> int:
        """Rolling out again is waste when the agent decodes greedily."""
        return self.settings.rollouts if self.rollouts.lm.samples else 1

    @property
    def batch(self) -> int:
        return max(16, self.settings.concurrency)

    def pairs(self, incumbent: Knowledge, candidate: Knowledge, cases: Sequence[Case], index: int) -> list[Pair]:
        """Only a case whose score changed affects the test, so only those go to the support judge."""
        wanted = [(case, knowledge, index) for knowledge in (incumbent, candidate) for case in cases]
        both = self.rollouts.get_many(wanted, "Validating", explain=self.objective.name == "reward")
        scores = self.objective.scores([*cases, *cases], both)
        rows = list(zip(cases, both, both[len(cases) :], scores, scores[len(cases) :], strict=False))
        changed = [row for row in rows if row[3] is not None and row[3] != row[4]]
        self.confidence.judge([row[0] for row in changed], {row[0].id: row[1].calls + row[2].calls for row in changed})
        right = self.objective.is_right
        return [
            Pair(case, self.weight(case), before, after, right(case, old), right(case, new), new.label)
            for case, old, new, before, after in rows
        ]

    def weight(self, case: Case) -> float:
        """The mixed reward already allows for a doubtful reference."""
        return self.objective.weight(case) * (1.0 if self.objective.name == "reward" else self.confidence.of(case))
