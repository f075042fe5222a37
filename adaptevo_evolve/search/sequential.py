"""The statistics of a paired test that looks at its data several times."""

import math
from collections.abc import Sequence
from functools import lru_cache
from statistics import NormalDist

import numpy as np

_NORMAL = NormalDist()


def paired_z(changes: Sequence[float]) -> float:
    """McNemar's statistic, with its continuity correction, extended to weighted changes.

    It scales by the raw sum of squares, not the sample variance, so a handful of cases can never look certain,
    and a case whose answer did not change has no effect at all.
    """
    total, squares = sum(changes), sum(change * change for change in changes)
    if squares < 1e-12:
        return 0.0
    step = squares / sum(map(abs, changes))
    return math.copysign(max(abs(total) - step, 0.0), total) / math.sqrt(squares)


def critical(alpha: float) -> float:
    return -_NORMAL.inv_cdf(alpha)


def look_sizes(cases: int, batch: int) -> list[int]:
    """How many cases have been seen at each look: whole batches, each about a third more than the last."""
    sizes = [batch]
    while sizes[-1] < cases:
        sizes.append(sizes[-1] + batch * max(1, round(sizes[-1] / 3 / batch)))
    return [*sizes[:-1], cases]


@lru_cache(maxsize=256)
def boundaries(sizes: tuple[int, ...], alpha: float) -> tuple[float, ...]:
    """The z to pass at each look, such that a useless candidate passes any of them with chance `alpha`.

    This is Lan and DeMets' method with alpha spent in proportion to the cases seen. The density of the running sum
    among the paths that have not yet crossed is carried from look to look on a grid.
    """
    grid = np.linspace(-6, 6, 2401)
    density = (np.abs(grid) < 1e-9).astype(float)
    bounds = []
    for earlier, size in zip((0, *sizes), sizes, strict=False):
        share = (size - earlier) / sizes[-1]
        kernel = np.exp(-(grid**2) / (2 * share))
        density = np.convolve(density, kernel / kernel.sum(), "same")
        crossing = np.cumsum(density[::-1])[::-1] <= alpha * share
        bounds.append(float(grid[crossing.argmax()]) / math.sqrt(size / sizes[-1]))
        density[crossing] = 0
    return tuple(bounds)


def chance_to_pass(z: float, seen: float, bound: float) -> float:
    """The chance of ending above `bound`, after the share `seen` of the data, under a flat prior on the effect."""
    return _NORMAL.cdf((z - bound * math.sqrt(seen)) / math.sqrt(1 - seen)) if seen < 1 else float(z >= bound)


def cases_needed(changes: Sequence[float], cases: int, bound: float) -> int:
    """The panel size at which a gain as large as the one seen would pass four times in five."""
    return math.ceil(cases * sum(change * change for change in changes) * ((bound + 0.84) / sum(changes)) ** 2)
