"""Seeded, stratified splits that do not depend on row order."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from ..core.cases import Case
from ..core.text import digest
from .images import image_digest


def content_key(case: Case) -> str:
    """Equal for cases that the agent cannot tell apart, case and spacing aside."""
    seen = case.input
    images = [image_digest(image) for image in seen.images]
    return digest(seen.queue, seen.as_text().casefold().split(), images, sorted(seen.recorded.items()))


def _units(cases: Sequence[Case]) -> list[list[Case]]:
    """Sets of cases that must stay together: duplicates and groups, and whatever they connect."""
    parent: dict[str, str] = {}

    def root(key: str) -> str:
        while parent.setdefault(key, key) != key:
            parent[key] = parent[parent[key]]
            key = parent[key]
        return key

    keys = [content_key(case) for case in cases]
    for key, case in zip(keys, cases, strict=True):
        parent[root(case.cluster)] = root(key)
    units = defaultdict(list)
    for key, case in zip(keys, cases, strict=True):
        units[root(key)].append(case)
    return [sorted(unit, key=lambda case: case.id) for unit in units.values()]


def split(cases: Sequence[Case], share: float, seed: object) -> tuple[list[Case], list[Case]]:
    """Return the rest, and about `share` of each queue's and label's cases. Cases with a `split` keep it."""
    rest: list[Case] = []
    drawn: list[Case] = []
    seen: Counter[tuple[str, str]] = Counter()
    taken: Counter[tuple[str, str]] = Counter()
    for unit in sorted(_units(cases), key=lambda unit: digest(seed, unit[0].id)):
        stratum = (unit[0].queue, unit[0].label)
        seen[stratum] += len(unit)
        given = next((case.split for case in unit if case.split), None)
        wanted = given == "test" if given else taken[stratum] + len(unit) / 2 <= share * seen[stratum]
        taken[stratum] += len(unit) * wanted
        for case in unit:
            (drawn if (case.split == "test" if case.split else wanted) else rest).append(case)
    return rest, drawn


def train_and_test(cases: Sequence[Case], share: float, seed: int) -> tuple[list[Case], list[Case]]:
    """Training cases are distinct from each other and from every test case."""
    if not any(case.split == "test" for case in cases) and all(case.split for case in cases):
        cases = [replace(case, split=None) for case in cases]
    train, test = split(cases, share, ("test", seed))
    tested = {content_key(case) for case in test}
    copies = defaultdict(list)
    for case in train:
        if (key := content_key(case)) not in tested:
            copies[key].append(case)
    return [_one_of(same) for same in copies.values()], test


def _one_of(copies: list[Case]) -> Case:
    """Copies that disagree are votes on one case."""
    labels = Counter(case.label for case in copies)
    kept = max(copies, key=lambda case: labels[case.label])
    votes = tuple(vote for case in copies for vote in case.votes or [case.label]) if len(labels) > 1 else kept.votes
    return replace(kept, votes=votes, split=None)


def interleaved(cases: Sequence[Case], seed: object, rank: Callable[[Case], float] = lambda _: 0) -> list[Case]:
    """A shuffle in which every stretch holds each label in about its overall share. Within a label, `rank` leads."""
    strata = defaultdict(list)
    for case in sorted(cases, key=lambda case: (rank(case), digest(seed, case.id))):
        strata[case.queue, case.label].append(case)
    places = {case.id: (i + 0.5) / len(same) for same in strata.values() for i, case in enumerate(same)}
    return sorted(cases, key=lambda case: (places[case.id], case.queue, case.label))
