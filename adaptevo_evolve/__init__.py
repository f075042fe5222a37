"""AdaptEvo: evolve decision knowledge and process rubrics for an agent that decides cases under written rules.

The names in `__all__` and in `adaptevo_evolve.training` are the public API. They load on first use, which keeps
the command quick to start.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .agent.agent import Agent
    from .agent.trajectory import Trajectory
    from .errors import AdaptEvoError, InputError, Stopped
    from .guidance.knowledge import Knowledge
    from .guidance.rubric import Rubric
    from .models.adapters import LeanAdapter
    from .models.factory import language_model
    from .progress import Progress
    from .report.export import export
    from .report.history import diff, show
    from .report.html import write_report
    from .run.audit import audit
    from .run.decide import decide, load
    from .run.demo import demo
    from .run.evaluate import evaluate
    from .run.evolve import estimate, evolve, resume, train
    from .run.optimizer import AdaptEvo
    from .run.recheck import recheck
    from .run.results import Run
    from .run.tasks import check, init
    from .scoring.reward import outcome_reward, outcome_weight, reference_confidence
    from .task.types import ToolResult

__version__ = "0.1.0"
_MODULES = {
    "agent.agent": ["Agent"],
    "agent.trajectory": ["Trajectory"],
    "errors": ["AdaptEvoError", "InputError", "Stopped"],
    "guidance.knowledge": ["Knowledge"],
    "guidance.rubric": ["Rubric"],
    "models.adapters": ["LeanAdapter"],
    "models.factory": ["language_model"],
    "progress": ["Progress"],
    "report.export": ["export"],
    "report.history": ["diff", "show"],
    "report.html": ["write_report"],
    "run.audit": ["audit"],
    "run.decide": ["decide", "load"],
    "run.demo": ["demo"],
    "run.evaluate": ["evaluate"],
    "run.evolve": ["estimate", "evolve", "resume", "train"],
    "run.optimizer": ["AdaptEvo"],
    "run.recheck": ["recheck"],
    "run.results": ["Run"],
    "run.tasks": ["check", "init"],
    "scoring.reward": ["outcome_reward", "outcome_weight", "reference_confidence"],
    "task.types": ["ToolResult"],
}
__all__ = [
    "AdaptEvo", "AdaptEvoError", "Agent", "InputError", "Knowledge", "LeanAdapter", "Progress", "Rubric", "Run",
    "Stopped", "ToolResult", "Trajectory", "audit", "check", "decide", "demo", "diff", "estimate", "evaluate",
    "evolve", "export", "init", "language_model", "load", "outcome_reward", "outcome_weight", "recheck",
    "reference_confidence", "resume", "show", "train", "write_report",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f".{module}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
