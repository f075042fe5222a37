"""Seeded simulations of the grade, on drafts whose true worth is known. They test the statistics and nothing else."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from statistics import fmean

from adaptevo_evolve.core.cases import Case, CaseInput
from adaptevo_evolve.data.families import families
from adaptevo_evolve.data.splits import interleaved
from adaptevo_evolve.stats.grades import Grade, grade
from adaptevo_evolve.stats.paired import Pair, gain

from .store import Json

CASES, ALPHA = 300, 0.05


@dataclass(frozen=True)
class Draft:
    """For each label: its share of the cases, and the shares of those that the draft fixes and breaks."""

    labels: tuple[tuple[float, float, float], ...]
    balanced: bool = False
    copies: int = 1
    """How many near-duplicates each case comes as. They are all decided alike."""
    looks: tuple[int, ...] = (CASES,)
    """The cases checked under each of a rising series of budgets."""
    options: int = 1
    """How many such drafts are checked at once, as knowledge and precedents are."""


def _even(worth: float, changed: float = 0.12) -> tuple[tuple[float, float, float], ...]:
    return ((0.25, (changed + worth) / 2, (changed - worth) / 2),) * 4


DRAFTS = {
    "useless": Draft(_even(0)),
    "useless, two options": Draft(_even(0), options=2),
    "useless, more lenient on a 5% label": Draft(((0.95, 0.08, 0), (0.05, 0, 0.08)), balanced=True),
    "useless, near-duplicates in fives": Draft(_even(0), copies=5),
    "useless, three resumes": Draft(_even(0), looks=(75, 150, 225, CASES)),
    "+4 points": Draft(_even(0.04)),
    "+4 points, 20% of answers change": Draft(_even(0.04, 0.2)),
    "+2 points, 4% of answers change": Draft(_even(0.02, 0.04)),
    "-2 points, 4% of answers change": Draft(_even(-0.02, 0.04)),
    "-2 points": Draft(_even(-0.02)),
    "-2 points, 20% of answers change": Draft(_even(-0.02, 0.2)),
    "-2 points, two options": Draft(_even(-0.02), options=2),
    "-2 points, more lenient on a 5% label": Draft(((0.95, 0.08, 0), (0.05, 0, 0.12)), balanced=True),
}


@cache
def _cases(draft: Draft) -> tuple[list[Case], dict[str, str]]:
    """The near-duplicates are not declared: the product has to find them."""
    chance, cases = random.Random(0), []
    for label, (share, _, _) in enumerate(draft.labels):
        for number in range(round(CASES * share / draft.copies)):
            text = " ".join(f"w{chance.randrange(5000)}" for _ in range(10))
            inputs = (CaseInput(f"{text} v{copy}", f"{label}-{number}-{copy}") for copy in range(draft.copies))
            cases += [Case(each, str(label)) for each in inputs]
    return interleaved(cases, 0), families(cases)


def graded(draft: Draft, seed: int) -> list[Grade]:
    """The grade of each option at each look. Alpha is shared out as the check shares it."""
    (cases, family), grades, left = _cases(draft), [], ALPHA

    def pair(case: Case, option: int) -> Pair:
        share, fixes, breaks = draft.labels[int(case.label)]
        luck = random.Random(f"{seed} {option} {case.id.rpartition('-')[0]}").random()
        weight = 1 / share / len(draft.labels) if draft.balanced else 1.0
        return Pair(family[case.id], case.label, weight, float(luck >= fixes), float(luck < 1 - breaks))

    pairs = [[pair(case, option) for case in cases] for option in range(draft.options)]
    for size in draft.looks:
        alpha = left / (2 if size < CASES else 1)
        left -= alpha
        grades += [grade(gain(each[:size]), alpha / draft.options, partial=size < CASES) for each in pairs]
    return grades


def rates(seeds: Sequence[int]) -> Json:
    results = {}
    for name, draft in DRAFTS.items():
        runs = [graded(draft, seed) for seed in seeds]
        shipped = fmean(any(each != "none" for each in run[-draft.options :]) for run in runs)
        results[name] = {"runs": len(runs), "proved": fmean("proved" in run for run in runs), "shipped": shipped}
    return results
