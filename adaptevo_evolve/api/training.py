"""Alternate training and evolution."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..agents.mcp import open_tools
from ..agents.toolbox import Toolbox
from ..core.cases import Case
from ..core.errors import InputError
from ..core.knowledge import Knowledge
from ..core.settings import Settings, TrainSettings
from ..data.task import load_task
from ..models.ledger import Usage
from ..training.protocol import Stage, StepReport, is_gaming, load_trainer
from ..training.ranks import share
from .stages import Stages
from .wiring import make_agent


@dataclass(frozen=True)
class Order:
    """What the other processes of a distributed run need in order to join a stage."""

    task: Path
    policy: str
    cases: list[Case]
    knowledge: Knowledge
    lean: bool
    settings: Settings
    training: TrainSettings
    seed: int
    out: Path


class TrainingStages(Stages):
    """The paper's configurations differ only in the reward, the cases and when evolution runs."""

    def work(self) -> None:
        training = self.plan.training
        assert training
        if training.configuration == "base":
            self.outcome["knowledge"] = "the base configuration changes nothing"
            return
        for self.stage in range(1, training.stages + 1):
            self.studio = self.studio.with_policy(self.plan, self._train(training))
            last = self.stage == training.stages
            if training.configuration == "adaptevo" and (not last or training.stages == 1):
                self.evolve()
            elif training.configuration == "ca-grpo-knowledge" and last:
                self.evolve(rubric=False)
        self.outcome["knowledge"] = "every training stage was run"

    def _train(self, training: TrainSettings) -> str:
        studio, ledger = self.studio, self.studio.models.ledger
        weight = {"grpo": 1.0, "grpo-confident": 1.0, "fixed-weight": training.fixed_weight}.get(training.configuration)
        cases = self.plan.split[0]
        if weight is None or training.configuration == "grpo-confident":
            studio.confidence.judge(cases)
        if training.configuration == "grpo-confident":
            cases = [case for case in cases if studio.confidence.of(case) >= 1]
            if not cases:
                raise InputError("no training case is both unanimous and supported, so grpo-confident has none to use")
        out = self.folder.path.resolve() / "training" / f"stage-{self.stage}"
        out.mkdir(parents=True, exist_ok=True)
        done = out / "stage.json"
        if not done.exists():
            settings = (
                studio.settings
                if weight is None
                else studio.settings.model_copy(update={"w_min": weight, "w_max": weight})
            )
            seed, agent = settings.seed * 1000 + self.stage, studio.models.agent
            order = Order(
                self.plan.task.file.resolve(),
                agent.model,
                cases,
                self.knowledge,
                agent.role.lean,
                settings,
                training,
                seed,
                out,
            )
            self.folder.write(str(done), {"policy": self._run(order), "used": asdict(ledger.used)})
        saved = json.loads(done.read_text("utf-8"))
        ledger.used = Usage(**saved["used"])  # a finished stage is skipped on resuming, so its calls are not replayed
        steps = _read_steps(out)
        versions = {"knowledge_version": self.knowledge.version, "rubric_version": self.rubric.version}
        self.training.append({"stage": self.stage, "policy": saved["policy"], **versions, "steps": steps})
        if is_gaming(steps):
            self.note(f"Stage {self.stage}: process reward rose but outcome reward did not. The judge may be gamed.")
        return str(saved["policy"])

    def _run(self, order: Order) -> str:
        studio = self.studio
        trainer = load_trainer(order.training.trainer, self.plan.task.folder)
        reward = studio.reward(self.rubric, order.settings)
        steps = {step["step"]: step for step in _read_steps(order.out)}
        share(order)
        with studio.progress.bar(f"Training stage {self.stage}", order.training.steps) as advance:

            def log(step: StepReport) -> None:
                steps[step["step"]] = step
                self.folder.write_lines(str(order.out / "steps.jsonl"), steps.values())
                advance()

            agent = studio.agent(self.knowledge)
            policy = trainer.train(
                Stage(order.policy, order.cases, agent, reward, order.training, order.seed, order.out, log)
            )
        earlier = {self.plan.models.agent.name, *(stage["policy"] for stage in self.training)}
        if not isinstance(policy, str) or policy in earlier:
            raise InputError(f"trainer '{order.training.trainer}' returned {policy!r}; it must return a new model name")
        return policy


def _read_steps(out: Path) -> list[StepReport]:
    path = out / "steps.jsonl"
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()] if path.exists() else []


def follow() -> None:
    """Join each stage that the first process announces, until it announces the end."""

    def not_here(*_: Any) -> Any:
        raise RuntimeError("only the main process computes rewards")

    while isinstance(order := share(), Order):
        task = load_task(order.task)
        with open_tools(task.config, task.folder) as tools:
            toolbox = Toolbox(tools, order.settings.tool_timeout)
            agent = make_agent(task.queues, order.knowledge, toolbox, order.lean, order.settings)
            stage = Stage(
                order.policy, order.cases, agent, not_here, order.training, order.seed, order.out, lambda _: None
            )
            load_trainer(order.training.trainer, task.folder).train(stage)
