"""Assemble models, agent, tools and judges from a plan."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..agents.agent import Agent
from ..agents.evaluator import AgentSubject, Rollouts, Subject
from ..agents.mcp import open_tools
from ..agents.toolbox import Toolbox, describe
from ..agents.tools import load_object
from ..core.cases import Case, Queue
from ..core.knowledge import Knowledge
from ..core.progress import Progress
from ..core.rubric import Rubric
from ..core.settings import Settings
from ..core.trajectory import Trajectory
from ..judges.objective import Objective, Reward
from ..judges.process import Judging
from ..judges.support import Confidence
from ..models.factory import Models, build_models
from ..models.journal import Journal
from ..models.ledger import Ledger
from ..search.workbench import Workbench
from ..store.folder import locked
from .plan import Plan

Keep = Callable[[Trajectory, str, int], None]


def make_agent(
    queues: Mapping[str, Queue], knowledge: Knowledge, toolbox: Toolbox, lean: bool, settings: Settings
) -> Agent:
    limits = {"max_turns": settings.max_turns, "preview_rules_over": settings.preview_rules_over}
    return Agent(queues, knowledge, toolbox, lean=lean, **limits)


@dataclass(frozen=True)
class Studio:
    settings: Settings
    models: Models
    toolbox: Toolbox
    confidence: Confidence
    judging: Judging
    queues: Mapping[str, Queue]
    progress: Progress

    @property
    def tool_texts(self) -> dict[str, str]:
        return {name: describe(self.toolbox.for_queue(name)) for name in self.queues}

    def agent(self, knowledge: Knowledge | None = None, queues: Mapping[str, Queue] | None = None) -> Agent:
        lean = self.models.agent.role.lean
        return make_agent(queues or self.queues, knowledge or Knowledge(), self.toolbox, lean, self.settings)

    def rollouts(self, keep: Keep = lambda *_: None, subject: Subject | None = None) -> Rollouts:
        return Rollouts(subject or AgentSubject(self.agent()), self.models.agent, self.progress, keep)

    def reward(self, rubric: Rubric, settings: Settings | None = None) -> Reward:
        return Reward(self.queues, rubric, self.judging, self.confidence, settings or self.settings)

    def workbench(
        self, rollouts: Rollouts, cases: Sequence[Case], rubric: Rubric, record: Callable[[dict[str, Any]], None]
    ) -> Workbench:
        objective = Objective(self.settings, self.queues, cases, self.reward(rubric))
        parts = self.confidence, self.judging, objective, rubric, self.progress, record
        return Workbench(self.settings, self.models, rollouts, *parts)

    def with_policy(self, plan: Plan, policy: str) -> "Studio":
        """Only the agent's model changes. The proposer and the judges stay as they were."""
        configs = plan.models.model_copy(update={"agent": plan.models.agent.model_copy(update={"name": policy})})
        agent = build_models(configs, self.settings, self.models.ledger, plan.given).agent
        return replace(self, models=replace(self.models, agent=agent))


@contextmanager
def open_studio(plan: Plan, progress: Progress, journal: Journal | None = None) -> Iterator[Studio]:
    settings, task = plan.settings, plan.task
    ledger = Ledger(journal, settings.max_calls, settings.max_cost)
    models = build_models(plan.models, settings, ledger, plan.given)
    function = load_object(settings.judge_function, task.folder) if settings.judge_function else None
    with open_tools(task.config, task.folder) as tools:
        toolbox = Toolbox(tools, settings.tool_timeout, ledger.journal)
        texts = {name: describe(toolbox.for_queue(name)) for name in task.queues}
        confidence = Confidence(task.queues, models.judge, settings, task.config.expected_votes, progress)
        judging = Judging(task.queues, models.judge, progress, texts, function)
        yield Studio(settings, models, toolbox, confidence, judging, task.queues, progress)


@contextmanager
def open_journal(path: str | Path | None, keep: bool = True) -> Iterator[Journal]:
    """A journal for a command that has no run folder. Without a path it lasts only as long as the process."""
    if path is None:
        yield Journal(keep=keep)
        return
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with locked(Path(path)):
        yield Journal(Path(path))
