"""Roll the agent out on cases, never paying twice for the same rollout."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from ..core.cases import Case, Queue
from ..core.knowledge import Knowledge
from ..core.progress import Progress
from ..core.text import digest
from ..core.trajectory import Trajectory
from ..models.managed import ManagedLM, draw
from ..models.parallel import parallel
from .agent import Agent


class Subject(Protocol):
    """Whatever knowledge is evolved for: our agent, or a user's DSPy program."""

    queues: Mapping[str, Queue]
    lean: bool

    def roll_out(self, case: Case, knowledge: Knowledge, explain: bool) -> Trajectory: ...


class AgentSubject:
    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self.queues: Mapping[str, Queue] = agent.queues
        self.lean: bool = agent.lean

    def roll_out(self, case: Case, knowledge: Knowledge, explain: bool) -> Trajectory:
        trajectory: Trajectory = self.agent(case.input, knowledge=knowledge, explain=explain).trajectory
        return trajectory


class Rollouts:
    """Rollout `index` of a case is one independent sample for each distinct prompt.

    A change to another queue's knowledge leaves the prompt alone, so it costs nothing and adds no noise.
    """

    def __init__(
        self,
        subject: Subject,
        lm: ManagedLM,
        progress: Progress,
        keep: Callable[[Trajectory, str, int], None] = lambda *_: None,
    ) -> None:
        self.subject, self.lm = subject, lm
        self._progress, self._keep = progress, keep
        self._done: dict[tuple[str, str, int, bool], Trajectory] = {}

    def get(
        self,
        cases: Sequence[Case],
        knowledge: Knowledge,
        index: int = 0,
        title: str = "Rolling out",
        explain: bool = False,
    ) -> list[Trajectory]:
        return self.get_many([(case, knowledge, index) for case in cases], title, explain)

    def get_many(
        self, wanted: Sequence[tuple[Case, Knowledge, int]], title: str, explain: bool = False
    ) -> list[Trajectory]:
        """Several kinds of rollout in one batch, so that the provider is kept busy."""
        explain = explain and self.subject.lean
        keys = [self._key(case, knowledge, index, explain) for case, knowledge, index in wanted]
        missing = {key: job for key, job in zip(keys, wanted, strict=True) if key not in self._done}

        def roll_out(job: tuple[Case, Knowledge, int]) -> Trajectory:
            with draw(job[0].id, job[2] if self.lm.samples else 0):
                return self.subject.roll_out(job[0], job[1], explain)

        fresh = parallel(roll_out, list(missing.values()), self.lm, self._progress, title)
        for key, trajectory in zip(missing, fresh, strict=True):
            self._done[key] = trajectory
            self._keep(trajectory, digest(key[1])[:8], key[2])
        return [self._done[key] for key in keys]

    def known(self, case: Case, knowledge: Knowledge, most: int) -> list[Trajectory]:
        """The rollouts that are already paid for."""
        keys = dict.fromkeys(self._key(case, knowledge, index, False) for index in range(most))
        return [self._done[key] for key in keys if key in self._done]

    @property
    def calls_each(self) -> float:
        """The mean number of model calls in a rollout so far."""
        return sum(len(done.steps) or 1 for done in self._done.values()) / len(self._done) if self._done else 1.0

    def _key(self, case: Case, knowledge: Knowledge, index: int, explain: bool) -> tuple[str, str, int, bool]:
        return case.id, knowledge.for_agent(case.queue, self.subject.lean), index if self.lm.samples else 0, explain
