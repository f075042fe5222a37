"""Everything that a run is given, resolved from task.toml and the caller's arguments."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from ..core.cases import Case
from ..core.knowledge import Knowledge
from ..core.rubric import Rubric
from ..core.settings import Settings, TrainSettings, parse
from ..data.config import ModelsConfig, TaskConfig
from ..data.splits import train_and_test
from ..data.task import Task, load_task
from ..models.factory import Model, resolve_models
from ..models.ledger import Usage
from ..search.editions import LATEST
from ..store.run import StoredRun, run_holding
from .preflight import check_objective, starting_guidance


@dataclass(frozen=True)
class Plan:
    task: Task
    settings: Settings
    models: ModelsConfig
    knowledge: Knowledge
    rubric: Rubric
    training: TrainSettings | None = None
    given: dict[str, Model | None] = field(default_factory=dict)
    search: int = LATEST
    """The edition of the knowledge search."""
    sunk: Usage = field(default_factory=Usage)

    @cached_property
    def split(self) -> tuple[list[Case], list[Case]]:
        """The training cases and the test cases."""
        return train_and_test(self.task.cases, self.task.config.test_share, self.settings.seed)


def merged(base: Settings, overrides: Mapping[str, Any]) -> Settings:
    given = {key: value for key, value in overrides.items() if value is not None}
    if given.get("objective", "costs") != "costs":
        given.setdefault("costs", {})
    return parse(Settings, {**base.model_dump(), **given}, "settings")


def make_plan(
    task: str | Path,
    model: Model | None = None,
    *,
    reflect_model: Model | None = None,
    judge_model: Model | None = None,
    api_base: str | None = None,
    input_price: float | None = None,
    output_price: float | None = None,
    knowledge: str | Path | Knowledge | None = None,
    rubric: str | Path | Rubric | None = None,
    cases: str | Path | None = None,
    training: Mapping[str, Any] | None = None,
    **overrides: Any,
) -> Plan:
    loaded = load_task(task, cases)
    config = loaded.config
    if overrides.get("seed") is None and isinstance(knowledge, str | Path):
        overrides["seed"] = _seed_behind(Path(knowledge))
    settings = merged(config.evolve, overrides)
    check_objective(settings, loaded.queues)
    given = {"agent": model, "reflect": reflect_model, "judge": judge_model}
    models = resolve_models(config.models, given, api_base, input_price=input_price, output_price=output_price)
    train = None
    if training is not None:
        chosen = {key: value for key, value in training.items() if value is not None}
        train = parse(TrainSettings, {**config.train.model_dump(), **chosen}, "training settings")
    return Plan(loaded, settings, models, *starting_guidance(loaded, knowledge, rubric), train, given)


def _seed_behind(knowledge: Path) -> int | None:
    """Knowledge from a run is tested on that run's split. Another seed would test it on its own training cases."""
    run = run_holding(knowledge)
    return int(run.settings["settings"]["seed"]) if run else None


def current_plan(
    stored: StoredRun,
    model: Model | None = None,
    *,
    reflect_model: Model | None = None,
    api_base: str | None = None,
    task: str | Path | None = None,
    **overrides: Any,
) -> Plan:
    """A run as it stands: its policy, its rules, and its knowledge with any edits. It has no cases and no budget."""
    saved, where = stored.settings, str(stored.path / "settings.json")
    file = Path(task or saved["task"])
    config = parse(TaskConfig, saved["task_config"], where)
    own = Task(file if file.suffix == ".toml" else file / "task.toml", config, stored.queues, [])
    settings = merged(parse(Settings, {**saved["settings"], "max_calls": None, "max_cost": None}, where), overrides)
    models = parse(ModelsConfig, saved["models"], where)
    policy = models.agent.model_copy(update={"name": stored.policy})
    given = {"agent": model, "reflect": reflect_model or model, "judge": model}
    models = resolve_models(models.model_copy(update={"agent": policy}), given, api_base)
    return Plan(own, settings, models, stored.knowledge, stored.rubric, None, given)
