"""The paper's six configurations in miniature, really trained, on noisy votes.

No model this small can judge process, so the judge is a function. The task's needed check is known: look the item
up in a catalogue, and follow what it says. Half of the items are not in it, and there the judge cannot know the label.
"""

import csv
import itertools
import random
import shutil
from collections.abc import Sequence
from pathlib import Path

import adaptevo_evolve as api

from .data import write_task
from .real import DEMO, brief
from .store import SMALL, WORK, Json, measured

CONFIGURATIONS = ("base", "grpo", "grpo-confident", "ca-grpo", "ca-grpo-knowledge", "adaptevo")
NOISE = 0.3
LISTED = 0.5
SEEDS = (0, 1, 2)
SHELVES = {
    "allowed": "household goods",
    "animal": "living creature",
    "food": "perishable",
    "medicine": "pharmacy product",
}
_SETTINGS = """pass_label = "allowed"
[tools.catalogue]
column = "catalogue"
description = "Says what the item is."
[evolve]
objective = "balanced"
support_judge = false
evolve_rubric = false
judge_function = "benchmarks.paper:judge"
max_turns = 2
[train]
steps = 4
group_size = 8
learning_rate = 5e-4"""


def judge(trajectory: api.Trajectory, rubric: api.Rubric) -> dict[str, float]:
    """It sees the trajectory and never the reference."""
    found = [call.result.text for call in trajectory.calls if call.result.status == "found"]
    checked = float(any(not call.malformed for call in trajectory.calls))
    followed = float(SHELVES[trajectory.label] in found) if found else checked
    scores = {"factual_grounding": checked, "evidence_coverage": checked, "tool_use": checked}
    return {**scores, "rule_fidelity": followed, "decision_consistency": followed}


def _task(folder: Path, seed: int) -> Path:
    """Each training vote is wrong with chance `NOISE`. Out of period, food is allowed."""
    chance, cases = random.Random(seed), []
    with (DEMO / "cases.csv").open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            others = [label for label in SHELVES if label != row["label"]]
            votes = [chance.choice(others) if chance.random() < NOISE else row["label"] for _ in range(4)]
            noisy = {"label": votes[0], "votes": votes} if row["split"] == "train" else {}
            cases.append({**row, "catalogue": SHELVES[row["label"]] if chance.random() < LISTED else "", **noisy})
    rules = (DEMO / "rules.md").read_text("utf-8")
    later = [{**c, "label": "allowed" if c["label"] == "food" else c["label"]} for c in cases if c["split"] == "test"]
    changed = rules.replace("Perishable goods need a hygiene licence.", "No longer used: perishable goods are allowed.")
    return write_task(folder, rules, cases, _SETTINGS, (changed, later[:50]))


def table(seeds: Sequence[int] = SEEDS) -> None:
    _loaded = api.language_model(SMALL)
    for seed, name in itertools.product(seeds, CONFIGURATIONS):

        def run(name: str = name, seed: int = seed) -> Json:
            task, out = _task(WORK / "tasks" / f"paper-{seed}", seed), WORK / f"paper-{name}-{seed}"
            if not (out / "settings.json").exists():
                shutil.rmtree(out, ignore_errors=True)
                api.train(task, SMALL, out=out, configuration=name, seed=seed)
            summary = api.resume(out).summary
            return {"entries": summary["knowledge"]["entries"], **brief(summary)}

        row = measured("paper", f"{name} {seed}", run)
        print(name, seed, row["test"]["after"], row["later"]["changed"]["after"], flush=True)
