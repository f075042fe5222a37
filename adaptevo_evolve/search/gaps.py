"""Gaps in the policy: what reviewers keep doing that the rules do not say, or say otherwise."""

from collections import defaultdict

from ..core.text import count
from .context import Context
from .state import Draft, Gap

RECURS = 3


def conventions(context: Context) -> dict[tuple[str, str], list[str]]:
    """For each queue and label whose references the judge keeps doubting, those cases.

    A judge who knows only the rules doubts every case of a convention that they omit, so these lose no weight.
    """
    doubted = defaultdict(list)
    for id_, support in context.confidence.verdicts.items():
        if support.verdict in ("ambiguous", "unsupported") and (case := context.cases.get(id_)):
            doubted[case.queue, case.label].append(id_)
    return {place: ids for place, ids in doubted.items() if len(ids) >= RECURS}


def gaps(context: Context, draft: Draft) -> list[Gap]:
    found = [
        Gap(
            "conflict" if lesson.basis == "conflict" else "convention",
            context.cases[lesson.cases[0]].queue,
            lesson.entry.label,
            lesson.gap or f"{lesson.entry.trigger} {lesson.entry.boundary}",
            lesson.cases,
        )
        for lesson in draft.lessons
        if lesson.basis in ("convention", "conflict") and len(lesson.cases) > 1
    ]
    explained = {(gap.queue, gap.label) for gap in found}
    for (queue, label), ids in conventions(context).items():
        if (queue, label) not in explained:
            text = f"Reviewers gave this label to {count(len(ids), 'case')} that the rules do not clearly put there."
            found.append(Gap("doubt", queue, label, text, tuple(ids)))
    return sorted(found, key=lambda gap: gap.kind != "conflict")
