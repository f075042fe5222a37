"""The final evaluation: the only place where test cases meet a model."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass

from ..agents.evaluator import AgentSubject
from ..core.cases import Case
from ..core.knowledge import Knowledge
from ..core.text import Json
from ..core.trajectory import Trajectory
from ..data.task import LaterTest, Task
from ..judges.metrics import compare
from ..models.ledger import Ledger
from .wiring import Studio


@dataclass(frozen=True)
class Side:
    """A policy with its knowledge."""

    studio: Studio
    knowledge: Knowledge


def final_evaluation(
    task: Task,
    test: Sequence[Case],
    before: Side,
    after: Side,
    keep: Callable[[str, str, Trajectory], None] = lambda *_: None,
) -> Json:
    """`test` is in period, and `later` has each out-of-period set under its own rules."""
    results = {}
    for name, part in {"": LaterTest(task.queues, test), **task.later}.items():
        rollouts = {
            id(s.studio): s.studio.rollouts(subject=AgentSubject(s.studio.agent(queues=part.queues)))
            for s in (before, after)
        }
        answers = {}
        for side_name, side in (("before", before), ("after", after)):
            title = f"Testing {name + ', ' if name else ''}{side_name}"
            answers[side_name] = rollouts[id(side.studio)].get(part.cases, side.knowledge, title=title)
            for trajectory in answers[side_name]:
                keep(name, side_name, trajectory)
        agreement = {case.id: before.studio.confidence.agreement(case) for case in part.cases}
        results[name] = compare(part.cases, answers["before"], answers["after"], part.queues, agreement)
    return {"test": results.pop(""), "later": results}


def spending(ledger: Ledger) -> Json:
    def rounded(cost: float | None) -> float | None:
        return None if cost is None else round(cost, 9)

    roles = {role: {**asdict(usage), "cost": rounded(usage.cost)} for role, usage in sorted(ledger.roles.items())}
    return {"calls": ledger.paid.calls, "cost": rounded(ledger.paid.cost), "usage": roles}
