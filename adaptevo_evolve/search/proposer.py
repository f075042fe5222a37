"""Turn groups of mistakes into vetted edits, and remember what was tried."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ..core.cases import Case
from ..core.knowledge import Knowledge
from ..models.faults import NoAnswer
from ..models.managed import draw
from ..models.parallel import parallel
from .diagnosis import Brief, ConflictFinder, Diagnoser, Diagnosis
from .discovery import Attempt, Discovery, Group, Survey
from .edits import Edit, refusal
from .workbench import Workbench

GROUPS_A_ROUND = 6
MISTAKES_SHOWN = 6
CONTRASTS_SHOWN = 2
REJECTIONS_SHOWN = 6


class Proposer:
    def __init__(self, bench: Workbench, discovery: Discovery, tools: dict[str, str]) -> None:
        self.shown: dict[str, Case] = {}
        self.missing_checks: list[str] = []
        self._bench, self._discovery = bench, discovery
        self._lean = bench.models.reflect.role.lean
        self._diagnoser = Diagnoser(self._lean, tools, bench.settings.max_knowledge_chars)
        self._conflicts = ConflictFinder()
        self._rejected: dict[Edit, str] = {}
        self._broken: dict[str, tuple[Attempt, ...]] = {}
        self._studied: Counter[tuple[str, str, str]] = Counter()

    def choose(self, survey: Survey, knowledge: Knowledge) -> list[Group]:
        """The costliest groups first. One that was studied before makes way for others."""

        def priority(group: Group) -> float:
            cost = sum(self._bench.weight(attempt.case) for attempt in group.attempts)
            return cost * (0.25 if group.reference == group.predicted else 1) / (1 + self._studied[group.key])

        groups = sorted(survey.groups, key=priority, reverse=True)
        return (_by_label(groups, survey.right, knowledge) if self._lean else groups)[:GROUPS_A_ROUND]

    def propose(self, groups: Sequence[Group], survey: Survey, knowledge: Knowledge, turn: int) -> list[list[Edit]]:
        """Alternative sets of edits, each covering as many of the groups as it can."""
        bench = self._bench
        variants = bench.settings.proposals or (4 if self._lean else 1)
        self._studied.update(group.key for group in groups)
        briefs = self._with_defects(
            [self._brief(g, survey, knowledge, turn, v) for g in groups for v in range(variants)]
        )

        def diagnose(brief: Brief) -> Diagnosis:
            with draw("diagnose", turn, brief.variant):
                found: Diagnosis = self._diagnoser(brief, len(bench.rollouts.subject.queues) > 1)
            return found

        diagnoses = parallel(diagnose, briefs, bench.models.reflect, bench.progress, "Diagnosing")
        self.missing_checks += [diagnosis.missing_check for diagnosis in diagnoses if diagnosis.edits]
        sound = self._vet(briefs, diagnoses, turn)
        bundles: list[list[Edit]] = [[] for _ in range(variants)]
        for variant, bundle in enumerate(bundles):
            first = variant % len(groups)  # the order of entries sways an agent, so it varies too
            for group in (*groups[first:], *groups[:first]):
                if options := [edits for brief, edits in sound if brief.group.key == group.key]:
                    bundle += [edit for edit in options[variant % len(options)] if not _clashes(edit, bundle)]
        return [bundle for bundle in bundles if bundle]

    def remember(self, edits: Sequence[Edit], reason: str, broken: Sequence[Attempt] = ()) -> None:
        """The cases that an edit broke become contrasts for the next try at its label."""
        self._rejected.update(dict.fromkeys(edits, reason))
        self._broken.update((edit.entry.label, tuple(broken)) for edit in edits if edit.entry and broken)

    def _brief(self, group: Group, survey: Survey, knowledge: Knowledge, turn: int, variant: int) -> Brief:
        chance = random.Random(f"{self._bench.settings.seed} {turn} {variant} {group.key}")

        contrasts = self._contrasts(group, survey, chance)
        group = replace(group, attempts=self._surest(group.attempts, MISTAKES_SHOWN, chance))
        self.shown.update((attempt.case.id, attempt.case) for attempt in (*group.attempts, *contrasts))
        related = [
            f"{edit.describe()} (Rejected: {reason}.)"
            for edit, reason in self._rejected.items()
            if not edit.entry or {edit.entry.label, edit.entry.confused_with} <= {group.reference, group.predicted, ""}
        ]
        queue = self._bench.rollouts.subject.queues[group.queue]
        return Brief(group, contrasts, queue, knowledge, tuple(related[-REJECTIONS_SHOWN:]), variant)

    def _contrasts(self, group: Group, survey: Survey, chance: random.Random) -> tuple[Attempt, ...]:
        others = [a for a in survey.right if (a.case.queue, a.case.label) == (group.queue, group.predicted)]
        broken = [a for a in self._broken.get(group.reference, ()) if a.case.queue == group.queue and a not in others]
        drawn = (*broken[:1], *self._surest(others, CONTRASTS_SHOWN, chance))[:CONTRASTS_SHOWN]
        return () if self._lean or group.reference == group.predicted else drawn

    def _surest(self, attempts: Sequence[Attempt], count: int, chance: random.Random) -> tuple[Attempt, ...]:
        shuffled = chance.sample(list(attempts), len(attempts))
        return tuple(sorted(shuffled, key=lambda attempt: -self._bench.confidence.of(attempt.case))[:count])

    def _with_defects(self, briefs: list[Brief]) -> list[Brief]:
        judged = self._discovery.with_defects([attempt for brief in briefs for attempt in brief.group.attempts[:3]])
        found = {attempt.case.id: attempt for attempt in judged}
        return [
            replace(
                brief, group=replace(brief.group, attempts=tuple(found.get(a.case.id, a) for a in brief.group.attempts))
            )
            for brief in briefs
        ]

    def _vet(self, briefs: list[Brief], diagnoses: list[Diagnosis], turn: int) -> list[tuple[Brief, list[Edit]]]:
        bench = self._bench
        proposed = [(brief, edit) for brief, found in zip(briefs, diagnoses, strict=True) for edit in found.edits]
        reasons = [self._refusal(brief, edit) for brief, edit in proposed]
        # A small model's yes or no about a conflict is noise, so the gate alone judges its proposals.
        unclear = [i for i, (_, edit) in enumerate(proposed) if edit.entry and not reasons[i] and not self._lean]
        conflicts = parallel(
            lambda i: self._conflict(*proposed[i]), unclear, bench.models.reflect, bench.progress, "Vetting"
        )
        for index, conflict in zip(unclear, conflicts, strict=True):
            reasons[index] = conflict
        refused = [(edit.describe(), reason) for (_, edit), reason in zip(proposed, reasons, strict=True) if reason]
        for brief, found in zip(briefs, diagnoses, strict=True):
            if not found.edits:
                reason = found.failure or f"has no edit: {found.missing_check}"
                refused.append((f"for {brief.group.describe()}", reason))
        for text, reason in refused:
            bench.record(
                {
                    "kind": "knowledge",
                    "round": turn,
                    "verdict": "refused",
                    "reason": f"the proposal {reason}",
                    "edits": [text],
                }
            )
        kept: dict[int, tuple[Brief, list[Edit]]] = {}
        for (brief, edit), why in zip(proposed, reasons, strict=True):
            if why:
                self._rejected.setdefault(edit, why)
            else:
                kept.setdefault(id(brief), (brief, []))[1].append(edit)
        return list(kept.values())

    def _refusal(self, brief: Brief, edit: Edit) -> str | None:
        if edit in self._rejected:
            return "was rejected before"
        limit = self._bench.settings.max_knowledge_chars
        return refusal(edit, brief.knowledge, brief.queue, list(self.shown.values()), limit, self._lean)

    def _conflict(self, brief: Brief, edit: Edit) -> str | None:
        try:
            with draw("conflict"):
                reason = self._conflicts(edit.entry, brief.queue)
        except NoAnswer as failure:
            return f"could not be checked against the rules ({failure.cause})"
        return f"contradicts the rules: {reason}" if reason else None


def _clashes(edit: Edit, bundle: Sequence[Edit]) -> bool:
    text = edit.entry and edit.entry.for_agent()
    return any(
        {*edit.targets} & {*other.targets} or (other.entry and other.entry.for_agent() == text) for other in bundle
    )


def _by_label(groups: list[Group], right: list[Attempt], knowledge: Knowledge) -> list[Group]:
    """A small proposer describes one label's cases, whatever they were taken for.

    A small agent drifts to the labels that its knowledge names, so the label on the other side gets an entry too.
    """
    merged: dict[tuple[str, str], Group] = {}
    for group in groups:
        first = merged.setdefault((group.queue, group.reference), replace(group, attempts=()))
        merged[group.queue, group.reference] = replace(first, attempts=first.attempts + group.attempts)
    for group in groups:
        named = any(entry.label == group.predicted for entry in knowledge.for_queue(group.queue))
        others = tuple(a for a in right if (a.case.queue, a.case.label) == (group.queue, group.predicted))
        if len(others) > 1 and not named:
            merged.setdefault(
                (group.queue, group.predicted), Group(group.queue, group.predicted, group.predicted, others)
            )
    return list(merged.values())
