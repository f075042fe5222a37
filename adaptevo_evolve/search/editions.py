"""The search as earlier releases ran it.

Resuming replays the search over the journal, so a run must end with the search that it began with. Any other would
ask for different calls, and the ones already paid for would be lost.
"""

import random
from collections.abc import Sequence

from ..core.cases import Case
from .discovery import Attempt, Group, Survey
from .edits import Edit, may_have_moved
from .knowledge_search import KnowledgeSearch
from .proposer import Proposer
from .trial import Runner, Trial


class _FirstProposer(Proposer):
    def _contrasts(self, group: Group, survey: Survey, chance: random.Random) -> tuple[Attempt, ...]:
        """It draws no contrasts that it will not show, which changes the mistakes that it draws next."""
        return () if self._lean or group.reference == group.predicted else super()._contrasts(group, survey, chance)


class FirstEdition(KnowledgeSearch):
    """It takes cases in any order, surveys afresh each round, and blames an edit by leaving it out."""

    REMEMBERS = False
    PROPOSER = _FirstProposer

    def _in_order(self, cases: Sequence[Case]) -> list[Case]:
        return list(cases)

    def _cases_for_gate(self) -> float:
        return 128

    def _pick(self, runners: list[Runner], trial: Trial, groups: list[Group], survey: Survey) -> Runner | None:
        best = trial.race(runners)
        useful = best.edits if self._bench.rollouts.subject.lean else self._useful_edits(trial, best)
        if 0 < len(useful) < len(best.edits):
            runners = [*runners, trial.race([self._runner(useful)])]
            best = max(runners[-1], best, key=lambda runner: runner.rank)
        self._drop_all_but(best, runners)
        return self._if_helpful(best)

    def _useful_edits(self, trial: Trial, runner: Runner) -> list[Edit]:
        moved = [pair for [pair] in runner.evidence.pairs.values() if pair.right_after != pair.right_before]
        useless, suspects = [], {}
        for edit in runner.edits:
            own = [p for p in moved if may_have_moved(edit, self.draft, p.case, p.label_after, p.right_after)]
            if any(pair.right_before for pair in own):
                suspects[edit] = self._runner([other for other in runner.edits if other != edit]), own
            elif not own and edit.entry and edit.entry.confused_with:
                useless.append(edit)
        trial.run([(without, [pair.case for pair in own]) for without, own in suspects.values()])
        for edit, (without, own) in suspects.items():
            effects = [p.weight * (p.change - without.evidence.pairs[p.case.id][0].change) for p in own]
            if sum(effect * (1 if effect > 0 else 2.5) for effect in effects) <= 0:
                useless.append(edit)
        return [edit for edit in runner.edits if edit not in useless]


EDITIONS: dict[int, type[KnowledgeSearch]] = {1: FirstEdition, 2: KnowledgeSearch}
LATEST = max(EDITIONS)
