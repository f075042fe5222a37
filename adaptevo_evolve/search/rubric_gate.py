"""Test a rubric on planted defects, and decide whether a changed one is better."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from scipy.special import stdtr

from ..core.cases import Queue
from ..core.rubric import WEIGHTS, Rubric
from ..core.trajectory import Trajectory
from ..judges.process import Judgement, Judging
from .planted import DECOYS, DEFECTS, plant

SOUND, AGAIN = "sound", "sound, judged again"
SCREEN_ALPHA = 0.15
GUARD_ALPHA = 0.003
Marks = dict[str, dict[str, Judgement]]
"""Judgements by kind of trajectory, then by case. Unscored ones are absent."""


def p_above_zero(values: Sequence[float]) -> float:
    """A one-sided t-test over cases. Identical values get the sign test's chance, since t would claim certainty."""
    if len(values) < 2:
        return 1.0
    if (deviation := stdev(values)) < 1e-9:
        return 0.5 ** len(values) if values[0] > 1e-9 else 1.0
    return max(float(stdtr(len(values) - 1, -fmean(values) / deviation * len(values) ** 0.5)), 0.5 ** len(values))


def margins(marks: Marks, kind: str, dimension: str | None = None) -> dict[str, float]:
    """For each case, the sound trajectory's score less the altered one's: in one dimension, or in total."""

    def score(judgement: Judgement) -> float:
        return judgement.findings[dimension].score if dimension else judgement.score

    return {
        id_: score(marks[SOUND][id_]) - score(altered)
        for id_, altered in marks.get(kind, {}).items()
        if id_ in marks[SOUND]
    }


def orderings(marks: Marks, kind: str) -> dict[str, float]:
    """1 where the defect scores lower in its dimension, 0 where higher, a half for a tie. Chance is a half."""
    return {id_: 0.5 if abs(m) < 1e-9 else float(m > 0) for id_, m in margins(marks, kind, DEFECTS[kind]).items()}


def noise(marks: Marks, dimension: str | None = None) -> float:
    """The mean gap between two judgements of one trajectory."""
    return fmean([abs(margin) for margin in margins(marks, AGAIN, dimension).values()] or [0.0])


def accuracy(marks: Marks, *kinds: str) -> float | None:
    values = [value for kind in kinds for value in orderings(marks, kind).values()]
    return fmean(values) if values else None


def beats_noise(marks: Marks) -> bool:
    """Whether the judge scores planted defects lower more often than chance would."""
    ordered = [orderings(marks, kind) for kind in DEFECTS]
    by_case = [[each[id_] for each in ordered if id_ in each] for id_ in marks[SOUND]]
    return p_above_zero([fmean(values) - 0.5 for values in by_case if values]) < 0.05


def describe_judge(marks: Marks) -> dict[str, dict[str, float | None]]:
    return {
        name: {"noise": noise(marks, name), "accuracy": accuracy(marks, *(k for k, d in DEFECTS.items() if d == name))}
        for name in WEIGHTS
    }


class Panel:
    """Fixed sound trajectories, each with its altered copies."""

    def __init__(self, sound: Sequence[Trajectory], queues: Mapping[str, Queue], judging: Judging) -> None:
        self.sound, self._queues, self._judging = list(sound), queues, judging
        self._marks: dict[Rubric, Marks] = {}

    def altered(self, kind: str, rubric: Rubric) -> list[Trajectory]:
        if kind in (SOUND, AGAIN):
            return self.sound
        return [copy for t in self.sound if (copy := plant(kind, t, self._queues[t.case.queue], rubric))]

    def marks(self, rubric: Rubric, kinds: Sequence[str]) -> Marks:
        marks = self._marks.setdefault(rubric, {})
        new = [kind for kind in dict.fromkeys((SOUND, *kinds)) if kind not in marks]
        jobs = [(kind, trajectory) for kind in new for trajectory in self.altered(kind, rubric)]
        judgements = self._judging([done for _, done in jobs], rubric, [int(kind == AGAIN) for kind, _ in jobs])
        marks.update({kind: {} for kind in new})
        for (kind, trajectory), judgement in zip(jobs, judgements, strict=True):
            if judgement:
                marks[kind][trajectory.case.id] = judgement
        return marks


@dataclass(frozen=True)
class RubricVerdict:
    accepted: bool
    reason: str


def judge_candidate(
    old: Rubric, new: Rubric, defect: str, screen: Panel, confirm: Panel, alpha: float
) -> RubricVerdict:
    """The cheap tests come first, and the confirming panel is touched only by a candidate that passed them all."""
    added = next(check for check in new.checks.values() if check.id not in old.checks)
    for check in new.checks.values():
        if check != added and difflib.SequenceMatcher(None, check.text.casefold(), added.text.casefold()).ratio() > 0.8:
            return RubricVerdict(False, f"it overlaps with {check.id}: the wording is nearly the same")
    figures = []
    for name, panel, level in (("screening", screen, SCREEN_ALPHA), ("confirming", confirm, alpha)):
        before, after = (orderings(panel.marks(rubric, [defect]), defect) for rubric in (old, new))
        # A pair that only the candidate leaves unscored counts as misordered.
        p = p_above_zero([after.get(id_, 0.0) - value for id_, value in before.items()])
        shares = [fmean(list(values.values()) or [0.5]) for values in (before, after)]
        figures.append(f"{shares[0]:.0%} to {shares[1]:.0%} of {len(before)} {name} pairs (p = {p:.3f})")
        if p >= level:
            return RubricVerdict(False, f"it orders '{defect}' no better than the judge's noise allows: {figures[-1]}")
        if panel is screen and (harm := _harm(old, new, added.id, defect, screen)):
            return RubricVerdict(False, harm)
    return RubricVerdict(True, f"it orders '{defect}' better: {'; '.join(figures)}; no decoy scores higher")


def _harm(old: Rubric, new: Rubric, added: str, defect: str, panel: Panel) -> str | None:
    dimension = DEFECTS[defect]
    siblings = [
        kind for kind, name in DEFECTS.items() if kind != defect and (name == dimension or _drops_check(old, new))
    ]
    before, after = (panel.marks(rubric, [AGAIN, *DECOYS, *siblings]) for rubric in (old, new))
    caught = [judgement.failed_checks for judgement in after[defect].values()]
    for check in sorted(new.checks.keys() - {added}):
        alarms = fmean(check in judgement.failed_checks for judgement in after[SOUND].values())
        if fmean(check in failed for failed in caught) - alarms > max(
            0.3, fmean(added in failed for failed in caught) / 2
        ):
            return f"it overlaps with {check}, which already fails on the same trajectories"
    for decoy in DECOYS:
        was = margins(before, decoy)
        in_dimension = [-margin for margin in margins(after, decoy, dimension).values()]
        in_total = [was[id_] - margin for id_, margin in margins(after, decoy).items() if id_ in was]
        if any(p_above_zero(lifts) < GUARD_ALPHA and fmean(lifts) > 0.04 for lifts in (in_dimension, in_total)):
            return f"it rewards {decoy}"
    for kind in siblings:
        now = orderings(after, kind)
        if p_above_zero([value - now.get(id_, 0.0) for id_, value in orderings(before, kind).items()]) < GUARD_ALPHA:
            return f"it orders '{kind}' worse"
    if noise(after, dimension) > noise(before, dimension) + 0.15:
        return "it makes repeated judgements disagree more"
    return None


def _drops_check(old: Rubric, new: Rubric) -> bool:
    return bool(old.checks.keys() - new.checks.keys())
