"""How much a change helps, from the same cases decided with and without it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

_DRAWS = 20_000


@dataclass(frozen=True, slots=True)
class Pair:
    """One case's score before and after, each from 0 to 1."""

    family: str
    """Cases of one family are not independent, so they are one observation."""
    label: str
    weight: float
    before: float
    after: float


@dataclass(frozen=True)
class Gain:
    before: float
    after: float
    low: float
    high: float
    """With `low`, a 95% interval for `value`."""
    p: float
    """At most the chance that a useless change would look this good."""
    doubt: float
    """The chance that it does not help, given what was seen. Unlike `p`, it leans to neither side."""

    @property
    def value(self) -> float:
        return self.after - self.before


def gain(pairs: Sequence[Pair]) -> Gain:
    """The weighted mean change, and Gaffke's one-sided test of it.

    The test is a Bayesian bootstrap over families with one more family added: the heaviest kind, broken. With equal
    weights that is the exact sign test. With a rare, heavy label it allows for the loss that so few cases could
    easily have missed, which a variance taken from the changes seen does not.
    """
    total = sum(pair.weight for pair in pairs)
    if not total:
        return Gain(0.0, 0.0, 0.0, 0.0, 1.0, 1.0)
    changes: dict[str, float] = defaultdict(float)
    weights: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for pair in pairs:
        changes[pair.family] += pair.weight * (pair.after - pair.before)
        weights[pair.label][pair.family] += pair.weight
    heaviest = max(
        *(pair.weight for pair in pairs), *(fmean(families.values()) for families in weights.values())
    )  # fmt: skip
    random, sums = np.random.default_rng(0), np.zeros(_DRAWS)
    for change, times in sorted(Counter(round(change, 3) for change in changes.values()).items()):
        sums += change * random.gamma(times, size=_DRAWS)
    unseen, either = random.gamma(1, size=_DRAWS), np.subtract(*random.gamma(0.5, size=(2, _DRAWS)))
    p = float(np.mean(sums <= heaviest * unseen))
    # Half a fixed and half a broken family are the prior. Only a family's weight above the usual is feared lost.
    usual = min(total / len(changes), heaviest)
    doubt = float(np.mean(sums + usual * either <= (heaviest - usual) * unseen))
    sums += heaviest * either
    low, high = np.clip(np.quantile(sums / total, [0.025, 0.975]), -1, 1)
    before, after = (sum(pair.weight * getattr(pair, side) for pair in pairs) / total for side in ("before", "after"))
    return Gain(before, after, float(low), float(high), p, doubt)
