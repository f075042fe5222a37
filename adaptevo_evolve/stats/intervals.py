"""The interval for a change in test scores."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ..core.cases import Case
from ..core.text import Json

METRICS = ("ela", "bda", "balanced")
_DRAWS = 2000


def difference(cases: Sequence[Case], changes: np.ndarray) -> Json:
    """The mean paired change, with a 95% Bayesian bootstrap interval over groups.

    Half a fixed and half a broken case are added as a prior, so that a few cases which all moved the same way
    do not give an interval of no width.
    """
    labels = {label: i for i, label in enumerate(sorted({case.label for case in cases}))}
    clusters: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((3, len(labels))))
    for case, (exact, binary) in zip(cases, changes, strict=True):
        clusters[case.cluster][:, labels[case.label]] += (1, exact, binary)
    # Equal clusters share one gamma draw, which keeps this fast on large test sets.
    kinds, counts = np.unique(np.array(list(clusters.values())), axis=0, return_counts=True)

    def measure(sums: np.ndarray) -> np.ndarray:
        sizes = sums[:, 0].sum(1)
        return np.stack([sums[:, 1].sum(1) / sizes, sums[:, 2].sum(1) / sizes, (sums[:, 1] / sums[:, 0]).mean(1)])

    random = np.random.default_rng(0)
    draws = np.tensordot(random.gamma(counts, size=(_DRAWS, len(counts))), kinds, 1)
    fixed, broke = random.gamma(0.5 / len(labels), size=(2, _DRAWS, len(labels)))
    draws += np.stack([fixed + broke, fixed - broke, fixed - broke], 1)
    values = measure(np.tensordot(counts[None], kinds, 1))[:, 0]
    lows, highs = np.quantile(measure(draws), [0.025, 0.975], axis=1)
    return {
        name: {"value": float(values[i]), "low": float(lows[i]), "high": float(highs[i])}
        for i, name in enumerate(METRICS)
    }
