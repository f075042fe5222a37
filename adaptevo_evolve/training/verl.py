"""The confidence-adaptive reward as a plain function, in the form that verl calls."""

import json
import re
from functools import lru_cache
from typing import Any

from adaptevo_evolve.core.cases import CaseInput
from adaptevo_evolve.core.labels import fold
from adaptevo_evolve.core.progress import Progress
from adaptevo_evolve.core.rubric import Rubric
from adaptevo_evolve.core.settings import Settings
from adaptevo_evolve.core.trajectory import Trajectory
from adaptevo_evolve.data.task import Task, load_task
from adaptevo_evolve.judges.process import Judging
from adaptevo_evolve.judges.reward import mixed_reward, outcome_reward, outcome_weight, reference_confidence
from adaptevo_evolve.models.factory import build_models, resolve_models
from adaptevo_evolve.models.ledger import Ledger

# verl loads this file by its path, so the imports above are absolute.


def compute_score(
    data_source: str,
    solution_str: str,
    ground_truth: str,
    extra_info: dict[str, Any] | None = None,
    *,
    task: str,
    judge_model: str | None = None,
    rubric: str = "default",
    api_base: str | None = None,
) -> dict[str, float]:
    """Score one rollout. `extra_info` has the case's `text`, and may have its `queue`, `votes` and `support`.

    verl cannot drop a group, so when the judge gives no usable reply the score is the outcome reward alone and
    `judge_failed` is 1.
    """
    info = extra_info or {}
    loaded, judging, frozen = _load(task, judge_model, rubric, api_base)
    queue, settings = loaded.queues[info.get("queue") or next(iter(loaded.queues))], loaded.config.evolve
    known = {fold(label): label for label in queue.labels}
    answers = re.findall(r"<label>(.*?)</label>", solution_str, re.DOTALL)
    label = known.get(fold(answers[-1])) if answers else None
    votes = list(info["votes"]) if info.get("votes") is not None else []
    confidence = reference_confidence(votes, info.get("support", 1.0), expected_votes=loaded.config.expected_votes)
    weight = outcome_weight(confidence, w_min=settings.w_min, w_max=settings.w_max, gamma=settings.gamma)
    if label is None:
        return {"score": 0.0, "outcome": 0.0, "process": 0.0, "weight": weight, "judge_failed": 0.0}
    outcome = outcome_reward(known[fold(str(ground_truth))], label, queue.pass_label)
    [judged] = judging([Trajectory(CaseInput(info["text"], queue=queue.name), "decided", label, solution_str)], frozen)
    process, weight = (judged.score, weight) if judged else (0.0, 1.0)
    malformed = sum(not _is_call(text) for text in re.findall(r"<tool_call>(.*?)</tool_call>", solution_str, re.DOTALL))
    score = mixed_reward(outcome, process, weight, malformed)
    return {"score": score, "outcome": outcome, "process": process, "weight": weight, "judge_failed": float(not judged)}


def _is_call(text: str) -> bool:
    try:
        return isinstance(json.loads(text)["name"], str)
    except (ValueError, KeyError, TypeError):
        return False


@lru_cache(maxsize=4)
def _load(task: str, model: str | None, rubric: str, api_base: str | None) -> tuple[Task, Judging, Rubric]:
    loaded = load_task(task)
    configs = resolve_models(loaded.config.models, {"agent": model, "judge": model}, api_base)
    judge = build_models(configs, Settings(), Ledger()).judge
    return loaded, Judging(loaded.queues, judge, Progress()), Rubric.load(rubric)
