"""Optimizers in the simulated world."""

import itertools
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import fmean, stdev
from unittest import mock

import dspy

from adaptevo_evolve.api.plan import make_plan
from adaptevo_evolve.core.cases import DEFAULT_QUEUE
from adaptevo_evolve.search import probe

from .arena import CONTESTANTS, compete
from .data import write_task
from .fakes.world import RULES, World
from .store import Json, measured

CASES = 600
BUDGET = 2000
SMALLER_BUDGETS = (BUDGET // 4, BUDGET // 2)
OTHER_WORLDS = (
    ("no-votes", CASES),
    ("poor-proposer", CASES),
    ("unsteady-agent", CASES),
    ("little-to-gain", CASES),
    ("little-to-gain", 150),
)
NOISES = (0.0, 0.1, 0.2, 0.3)
REPORTED_SEEDS = range(200, 220)
"""Defaults, and GEPA's settings, are tuned on seeds from 1000 up."""


def simulate(
    seed: int,
    noise: float,
    cases: int = CASES,
    budget: int = BUDGET,
    names: Sequence[str] = CONTESTANTS,
    kind: str = "usual",
) -> list[Json]:
    """Each gain is in true accuracy, from 0 to 1."""
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        listed = [
            {**case, "split": "train" if n < cases else "test"}
            for n, case in enumerate(World(seed, kind).cases(cases + 1, noise))
        ]
        task = write_task(Path(folder), RULES, listed, 'pass_label = "allowed"')
        for name in names:
            world = World(seed, kind)
            entrant = compete(name, make_plan(task, dspy.LM("simulated/model", engine=world), seed=seed), budget)
            base = world.accuracy("")
            gain = world.accuracy(entrant.knowledge.for_agent(DEFAULT_QUEUE)) - base
            rows.append(
                {
                    "optimizer": name,
                    "gain": gain,
                    "calls": entrant.usage["calls"],
                    "tokens": entrant.usage["tokens"],
                }
            )
    return rows


def _over_seeds(
    name: str, noise: float, cases: int, seeds: Sequence[int], budget: int = BUDGET, kind: str = "usual"
) -> Json:
    rows = [simulate(seed, noise, cases, budget, [name], kind)[0] for seed in seeds]
    gains = [row["gain"] for row in rows]
    return {
        "runs": len(rows),
        "gain": fmean(gains),
        "error": stdev(gains) / len(gains) ** 0.5,
        "harmed": sum(gain < -0.01 for gain in gains),
        **{key: fmean(row[key] for row in rows) for key in ("calls", "tokens")},
    }


def sweep() -> None:
    main = ("adaptevo", "gepa")
    settings = [(name, 0.2, CASES) for name in CONTESTANTS if name != "rules-alone"]
    settings += [(name, noise, CASES) for noise in (0.0, 0.1, 0.3) for name in main]
    settings += [(name, 0.2, cases) for cases in (150, 2400) for name in main]
    for name, noise, cases in settings:
        row = measured(
            "simulation", f"{name} {noise} {cases}", partial(_over_seeds, name, noise, cases, REPORTED_SEEDS)
        )
        print(name, noise, cases, row["gain"], flush=True)
    for name, budget in itertools.product((*main, "gepa-sure-cases"), SMALLER_BUDGETS):
        measured("budgets", f"{name} {budget}", partial(_over_seeds, name, 0.2, CASES, REPORTED_SEEDS, budget))
    for (kind, cases), name in itertools.product(OTHER_WORLDS, main):
        measure = partial(_over_seeds, name, 0.2, cases, REPORTED_SEEDS, BUDGET, kind)
        print(name, kind, cases, measured("worlds", f"{name} {kind} {cases}", measure)["gain"], flush=True)
    measure = partial(_over_seeds, "adaptevo-no-gate", 0.2, 150, REPORTED_SEEDS, BUDGET, "little-to-gain")
    measured("worlds", "adaptevo-no-gate little-to-gain 150", measure)
    with mock.patch.object(probe, "WAVES", 0):  # as if no trigger shared a word with the cases
        for kind in ("no-votes", "usual"):
            measure = partial(_over_seeds, "adaptevo", 0.2, CASES, REPORTED_SEEDS, BUDGET, kind)
            measured("worlds", f"adaptevo-no-probe {kind} {CASES}", measure)
    for noise in NOISES:  # few cases, where harm is likeliest
        seeds = range(300 + round(noise * 250), 325 + round(noise * 250))
        print("harmed", measured("safety", str(noise), partial(_over_seeds, "adaptevo", noise, 150, seeds))["harmed"])
