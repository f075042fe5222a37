"""A seeded simulation of the rubric's gate, on checks whose true worth is known."""

import random
import re
from collections.abc import Sequence
from statistics import fmean

from adaptevo_evolve.core.cases import DEFAULT_QUEUE, CaseInput, ToolResult
from adaptevo_evolve.core.rubric import WEIGHTS, Rubric
from adaptevo_evolve.core.settings import Settings
from adaptevo_evolve.core.trajectory import Step, ToolCall, Trajectory
from adaptevo_evolve.data.rules import make_queue
from adaptevo_evolve.judges.process import Finding, Judgement
from adaptevo_evolve.search.rubric_gate import Panel, judge_candidate

from .store import Json

BLIND_SPOT = "nothing found taken for no"
CHECKS = {
    "closes a blind spot": "Is an empty lookup treated as unknown?",
    "only adds noise": "Does the work feel right?",
    "only lowers every score": "Is the work beyond any reproach?",
    "duplicates another": "Was each helpful lookup made and read?",
    "rewards length": "Is the reasoning spelled out at length?",
}
_SIGNS = {"wording of the case alone": ("tool_use", "TU1"), "^The label is": ("evidence_coverage", "EC1")}


class SimulatedJudge:
    """Scores sound work 0.8, takes 0.4 off for a defect that a check catches, and adds noise of deviation 0.12.

    A check catches its defect 85% of the time. A duplicate is a second, independent chance at the same one.
    """

    def __init__(self, seed: int) -> None:
        self._chance = random.Random(seed)

    def __call__(
        self, trajectories: Sequence[Trajectory], rubric: Rubric, repeats: Sequence[int] = ()
    ) -> list[Judgement]:
        added = {
            kind: check.id for kind, text in CHECKS.items() for check in rubric.checks.values() if check.text == text
        }
        return [self._judge(trajectory.rationale, added) for trajectory in trajectories]

    def _judge(self, rationale: str, added: dict[str, str]) -> Judgement:
        watchers = [(sign, *place) for sign, place in _SIGNS.items()]
        watchers += [("which proves", "tool_use", added[kind]) for kind in added.keys() & {"closes a blind spot"}]
        watchers += [
            ("wording of the case alone", "tool_use", added[kind]) for kind in added.keys() & {"duplicates another"}
        ]
        failed = [
            (name, check)
            for sign, name, check in watchers
            if re.search(sign, rationale) and self._chance.random() < 0.85
        ]
        findings = {}
        for name in WEIGHTS:
            checks = [check for dimension, check in failed if dimension == name]
            score = 0.8 - 0.4 * bool(checks) + self._chance.gauss(0, 0.12)
            if name == "tool_use":
                score += self._chance.gauss(0, 0.25) * ("only adds noise" in added) - 0.2 * (
                    "only lowers every score" in added
                )
                score += (len(rationale) - 150) / 500 * ("rewards length" in added)
            findings[name] = Finding(score=min(max(round(score * 5), 0), 5) / 5, failed_checks=checks)
        return Judgement(findings)


def rubric_run(seed: int, kind: str) -> bool:
    queues = {DEFAULT_QUEUE: make_queue(DEFAULT_QUEUE, "Rules.", ["a", "b"], None)}
    step = Step("", (ToolCall("history", {}, ToolResult("found", "a record")),))
    rationale = "The history shows a record, which meets the rule's condition, and no exception applies. " * 2
    size, judge = 18, SimulatedJudge(seed)
    sound = [
        Trajectory(CaseInput("A case.", f"c{n}"), "decided", "a", rationale, ("a record",), (step,))
        for n in range(2 * size)
    ]
    screen, confirm = (Panel(part, queues, judge) for part in (sound[:size], sound[size:]))
    old = Rubric.load()
    # Each is tried where it has its best chance: the duplicate on the defect that it shares.
    defect = "tool evidence ignored" if kind == "duplicates another" else BLIND_SPOT
    return judge_candidate(
        old, old.with_check("tool_use", CHECKS[kind]), defect, screen, confirm, Settings().false_proofs
    ).accepted


def rubric_gate(seeds: Sequence[int]) -> Json:
    return {kind: {"runs": len(seeds), "accepted": fmean(rubric_run(seed, kind) for seed in seeds)} for kind in CHECKS}
