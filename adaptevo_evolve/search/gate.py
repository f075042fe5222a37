"""The gate: a candidate is kept only if it beats the incumbent on cases that its proposer never saw."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from ..core.cases import Case
from .sequential import boundaries, cases_needed, chance_to_pass, critical, look_sizes, paired_z

SPENT_A_TEST = 0.5
HOPELESS = 0.04
FEWEST_CASES = 48
SEEN_OF_EACH_LABEL = 6


@dataclass(frozen=True)
class Pair:
    """One rollout of one case under the incumbent and under the candidate. A score is None if unscored."""

    case: Case
    weight: float
    before: float | None
    after: float | None
    right_before: bool
    right_after: bool
    label_after: str | None = None

    @property
    def change(self) -> float:
        """A candidate that loses a scored case gets the worst score, so it cannot win by dodging hard cases."""
        return 0.0 if self.before is None else (self.after or 0.0) - self.before


Observe = Callable[[Sequence[Case], int], list[Pair]]


class Evidence:
    """Pairs by case. Repeated rollouts of a case, and cases of one group, make one observation."""

    def __init__(self) -> None:
        self.pairs: dict[str, list[Pair]] = defaultdict(list)

    def add(self, pairs: Sequence[Pair]) -> None:
        for pair in pairs:
            self.pairs[pair.case.id].append(pair)

    def changes(self) -> list[float]:
        clusters: dict[str, float] = defaultdict(float)
        for pairs in self.pairs.values():
            clusters[pairs[0].case.cluster] += pairs[-1].weight * fmean(pair.change for pair in pairs)
        return list(clusters.values())

    @property
    def z(self) -> float:
        return paired_z(self.changes())

    def gain(self) -> tuple[float, float]:
        """The weighted mean change and its standard error."""
        changes, weight = self.changes(), sum(pairs[-1].weight for pairs in self.pairs.values()) or 1.0
        return sum(changes) / weight, math.sqrt(sum(change * change for change in changes)) / weight

    def moved(self, direction: int) -> list[Pair]:
        """One pair for each case that the candidate fixed (1) or broke (-1) in most of its rollouts."""
        return [
            max(pairs, key=lambda pair: direction * pair.change)
            for pairs in self.pairs.values()
            if direction * fmean(p.right_after - p.right_before for p in pairs) > 0.5
        ]

    def abandoned(self, kind: Callable[[Case], str]) -> str | None:
        """A label that the incumbent could find, and of whose cases the candidate gets a third as many or fewer."""
        before: dict[str, float] = defaultdict(float)
        after: dict[str, float] = defaultdict(float)
        for pairs in self.pairs.values():
            before[kind(pairs[0].case)] += fmean(pair.right_before for pair in pairs)
            after[kind(pairs[0].case)] += fmean(pair.right_after for pair in pairs)
        return next((label for label, hits in before.items() if hits >= 3 and after[label] <= hits / 3), None)


@dataclass(frozen=True)
class Verdict:
    status: Literal["accepted", "rejected", "not enough evidence"]
    reason: str
    evidence: Evidence
    alpha: float
    more_cases: int | None = None


class Gate:
    """Holds the chance that any useless candidate of a run is accepted to about `alpha`.

    Each test but the last stakes half of the alpha that is left. An accepted candidate gives its stake back, as in
    Wiens' fallback procedure, since it was either no false acceptance or already the one that alpha allows for.
    """

    def __init__(
        self, alpha: float, batch: int, rollouts: int, kind: Callable[[Case], str] = lambda c: c.label
    ) -> None:
        self.alpha_left = alpha
        self._batch, self._rollouts, self._kind = batch, rollouts, kind

    def test(
        self, panel: Sequence[Case], observe: Observe, last: bool = False, affordable: float = math.inf
    ) -> Verdict:
        """The `last` test of a run stakes all that is left. With few `affordable` pairs, it plans for those."""
        alpha = self.alpha_left * (1 if last else SPENT_A_TEST)
        rollouts = self._rollouts if len(panel) < 100 else min(self._rollouts, 2)
        if affordable < len(panel) * rollouts:
            panel, rollouts = panel[: max(int(min(affordable, len(panel))), 1)], 1
        evidence = Evidence()
        if not panel:
            return Verdict("rejected", "no validation case is affected by it", evidence, alpha)
        passed = self._race(panel, observe, evidence, alpha, rollouts)
        verdict = self._verdict(panel, observe, evidence, alpha, passed)
        if verdict.status != "accepted":
            self.alpha_left -= alpha
        return verdict

    def _race(self, panel: Sequence[Case], observe: Observe, evidence: Evidence, alpha: float, rollouts: int) -> bool:
        """Go through the panel once; then, if the agent's answers vary and it is close, go through it again."""
        repeats = rollouts > 1
        sizes = look_sizes(len(panel), self._batch)
        bounds = boundaries(tuple(sizes), alpha * (0.5 if repeats else 1))
        last_bound = critical(alpha / 2) if repeats else bounds[-1]
        # Repeats average out only the rerun noise, so they count as half a panel more.
        information = len(panel) * (1.5 if repeats else 1)
        for start, size, bound in zip([0, *sizes], sizes, bounds, strict=False):
            evidence.add(observe(panel[start:size], 0))
            if evidence.z >= bound:
                return True
            if chance_to_pass(evidence.z, size / information, last_bound) < HOPELESS:
                return False
        if not repeats or chance_to_pass(evidence.z, 1 / 1.5, last_bound) < 0.1:
            return False
        for index in range(1, rollouts):
            evidence.add(observe(panel, index))
        return evidence.z >= last_bound

    def _verdict(
        self, panel: Sequence[Case], observe: Observe, evidence: Evidence, alpha: float, passed: bool
    ) -> Verdict:
        if passed:
            evidence.add(observe(self._unseen_labels(panel, evidence), 0))
        gain, seen = evidence.gain()[0], len(evidence.pairs)
        result = f"{gain * 100:+.1f} points on {seen} of {len(panel)} validation cases"
        if gain <= 1e-9:
            return Verdict("rejected", f"no gain: {result}", evidence, alpha)
        if label := evidence.abandoned(self._kind):
            return Verdict("rejected", f"gains by abandoning '{label}': {result}", evidence, alpha)
        if passed:
            return Verdict("accepted", result, evidence, alpha)
        more = max(cases_needed(evidence.changes(), seen, critical(alpha / 2)) - len(panel), self._batch)
        reason = f"{result} could be chance; about {more:,} more validation cases would settle it"
        return Verdict("not enough evidence", reason, evidence, alpha, more)

    def _unseen_labels(self, panel: Sequence[Case], evidence: Evidence) -> list[Case]:
        """An early pass must not hide that a rare label was abandoned."""
        counts = Counter(self._kind(pairs[0].case) for pairs in evidence.pairs.values())
        wanted = []
        for case in panel:
            if case.id not in evidence.pairs and counts[self._kind(case)] < SEEN_OF_EACH_LABEL:
                counts[self._kind(case)] += 1
                wanted.append(case)
        return wanted


def smallest_provable_gain(cases: int, alpha: float) -> float:
    """The gain that a panel can prove at best: when a candidate breaks nothing and answers never vary."""
    bound = critical(alpha / 2)
    return min(1.0, math.ceil(((bound + math.sqrt(bound**2 + 4)) / 2) ** 2) / max(cases, 1))


def cases_to_prove(gain: float, alpha: float) -> float:
    """The panel that proves this gain four times in five, if a tenth of the answers change for other reasons."""
    return max(FEWEST_CASES, (critical(alpha) + 0.84) ** 2 * (gain + 0.1) / gain**2) if gain > 0 else math.inf
