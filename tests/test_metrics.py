import random

import numpy as np
import pytest

from adaptevo_evolve.core.cases import Case, CaseInput
from adaptevo_evolve.core.settings import Settings
from adaptevo_evolve.core.trajectory import Trajectory
from adaptevo_evolve.data.rules import make_queue
from adaptevo_evolve.judges.metrics import compare
from adaptevo_evolve.judges.objective import Objective
from adaptevo_evolve.stats.intervals import difference

QUEUES = {"default": make_queue("default", "Rules.", ["o", "a", "b"], "o")}


def cases(labels, group=lambda n: ""):
    return [Case(CaseInput("", f"c{n:03}"), label, group=group(n)) for n, label in enumerate(labels)]


def answers(some, labels):
    return [
        Trajectory(c.input, "refused") if x == "-" else Trajectory(c.input, "decided", x)
        for c, x in zip(some, labels, strict=True)
    ]


def test_scores_worked_by_hand_with_an_unscored_case_counted_apart():
    some = cases("ooooabb")
    result = compare(some, answers(some, "oooobob"), answers(some, "oooaab-"), QUEUES, {c.id: 1 for c in some})
    assert (result["cases"], result["unscored"], result["unscored_causes"]) == (7, 1, {"refused": 1})
    assert result["before"] == pytest.approx({"ela": 4 / 6, "bda": 5 / 6, "balanced": 1 / 3})
    assert result["after"] == pytest.approx({"ela": 5 / 6, "bda": 5 / 6, "balanced": 2.75 / 3})
    assert result["majority"] == pytest.approx(4 / 6)
    assert result["difference"]["ela"]["value"] == 0  # two fixed, one broken, and one lost to a refusal


def test_the_interval_covers_the_true_gain():
    chance, some, covered = random.Random(0), cases("oa" * 50), 0
    for _ in range(200):
        changes = np.array([[change] * 2 for change in chance.choices([1, -1, 0], [0.15, 0.05, 0.8], k=100)])
        found = difference(some, changes)["ela"]
        covered += found["low"] <= 0.1 <= found["high"]
    assert 184 <= covered < 200


def test_groups_widen_the_interval():
    changes = np.array([[n < 20] * 2 for n in range(100)], float)
    alone, grouped = (
        difference(cases("o" * 100, group), changes)["ela"] for group in (lambda n: "", lambda n: f"g{n // 10}")
    )
    assert grouped["high"] - grouped["low"] > 2 * (alone["high"] - alone["low"])


@pytest.mark.parametrize(
    ("settings", "scores"),
    [
        ({"objective": "exact"}, [1, 0, 0, 0]),
        ({"objective": "binary"}, [1, 0, 1, 0]),
        ({"objective": "costs", "costs": {"a": {"o": 10}}}, [1, 0.9, 0.9, 0]),
    ],
)
def test_objectives(settings, scores):
    some = cases("ooaa")
    found = Objective(Settings(**settings), QUEUES, some, None).answers(some, answers(some, "oabo"))
    assert [answer.score for answer in found] == pytest.approx(scores)


def test_the_balanced_objective_gives_each_label_the_same_total_weight():
    some = cases("oooa")
    assert [Objective(Settings(objective="balanced"), QUEUES, some, None).weight(c) for c in some] == pytest.approx(
        [2 / 3] * 3 + [2]
    )
