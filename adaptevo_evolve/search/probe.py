"""Try each edit alone where its trigger seems to apply, before any call is spent on cases at large."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from ..core.cases import Case
from ..core.knowledge import Knowledge
from .discovery import Attempt, Discovery
from .edits import Edit, words
from .workbench import Workbench

MOST_INDEXED = 1000
WAVES, WAVE = 3, 2
LEAD = 2
"""An edit's tries end once it has this many more hits than misfires, or the reverse."""


class Lookup:
    """Finds the cases that share rare words with a text."""

    def __init__(self, cases: Sequence[Case]) -> None:
        self._cases = cases[:MOST_INDEXED]
        self._places: dict[str, list[int]] = defaultdict(list)
        for place, case in enumerate(self._cases):
            for word in set(words(case.input.as_text())):
                self._places[word].append(place)

    def nearest(self, text: str) -> list[Case]:
        """The best match first; among equals, the earlier case. A word in most cases matches none."""
        scores: dict[int, float] = defaultdict(float)
        for word in sorted(set(words(text)) & self._places.keys()):
            if (rarity := len(self._cases) / len(self._places[word])) >= 2:
                for place in self._places[word]:
                    scores[place] += math.log(rarity)
        return [self._cases[place] for place in sorted(scores, key=lambda place: (-scores[place], place))]


class Probe:
    """An entry drawn from a wrong reference fixes that case and misfires on its neighbours.

    It applies to too few cases for a random sample to show that. A trigger that shares no word with the cases gets
    no probe, and is left to the screen.
    """

    def __init__(self, bench: Workbench, discovery: Discovery, usable: Callable[[Case], bool]) -> None:
        self._bench, self._discovery, self._usable = bench, discovery, usable
        self._lookup = Lookup(discovery.cases)

    def misfiring(self, alone: dict[Edit, Knowledge], draft: Knowledge) -> dict[Edit, tuple[Attempt, ...]]:
        """The edits that misfire more than they hit, each with the right answers that it broke."""
        near = {edit: self._near(edit, draft) for edit in alone}
        right = self._bench.objective.is_right
        lead: Counter[Edit] = Counter()
        broken: dict[Edit, list[Attempt]] = defaultdict(list)
        for start in range(0, WAVES * WAVE, WAVE):
            jobs = [
                (edit, case) for edit in alone if abs(lead[edit]) < LEAD for case in near[edit][start : start + WAVE]
            ]
            before = self._discovery.latest([case for _, case in jobs], draft)
            after = self._bench.rollouts.get_many([(case, alone[edit], 0) for edit, case in jobs], "Trying candidates")
            for (edit, case), old, new in zip(jobs, before, after, strict=True):
                was_right, is_right = right(case, old.trajectory), right(case, new)
                swayed = edit.entry and edit.entry.label == new.label != old.trajectory.label
                if is_right:
                    lead[edit] += not was_right
                elif was_right or swayed:
                    lead[edit] -= 1
                    broken[edit] += [old] * was_right
        return {edit: tuple(broken[edit]) for edit in alone if lead[edit] <= -LEAD}

    def _near(self, edit: Edit, draft: Knowledge) -> list[Case]:
        entries = [edit.entry] if edit.entry else [entry for entry in draft.entries if entry.id in edit.targets]
        queues = {entry.queue for entry in entries}
        found = self._lookup.nearest(" ".join(entry.trigger or entry.notes for entry in entries))
        return [case for case in found if queues & {"", case.queue} and self._usable(case)]
