"""Measure what each new entry does: where the agent cites it, or where taking it out changes the answer."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import dspy

from ..agents.evaluator import Job
from ..core.cases import Case
from ..core.knowledge import Knowledge
from .context import Context
from .costs import Range, Shape, Work
from .state import Answers, Lesson, SearchState, Trace

REMOVED_ON = 6


class TraceEntries(dspy.Module):
    """The draft was written from these cases, so this shows where an entry acts, and not how well it generalises."""

    def __init__(self, context: Context) -> None:
        self.context = context

    def forward(self, state: SearchState) -> SearchState:
        context, lessons, knowledge = self.context, state.draft.numbered(state.next_id), state.knowledge()
        if state.choice.option not in ("knowledge", "both"):
            return state
        left, cite = context.budget.rollouts_left(state), context.shape.profiles["agent"].can_reason
        cases = self._telling(state, lessons)[: min(context.shape.traced, left if cite else left // 2)]
        done = context.evaluator([Job(case.input, knowledge, cite=cite) for case in cases], "Tracing entries")
        now = dict(zip((case.id for case in cases), context.objective.answers(cases, done), strict=True))
        used = defaultdict(list)
        for case, trajectory in zip(cases, done, strict=True):
            for id_ in {entry.id for entry in knowledge.for_queue(case.queue)}.intersection(trajectory.cited):
                used[id_].append(case.id)
        changed = [c for c, t in zip(cases, done, strict=True) if not t.cited and t.label != state.survey[c.id].label]
        for id_, case in self._needed(knowledge, lessons, changed, now, min(left - len(cases), context.shape.traced)):
            used[id_].append(case.id)

        def trace(ids: list[str]) -> Trace:
            moved = [id_ for id_ in ids if now[id_].right != state.survey[id_].right]
            fixed = tuple(id_ for id_ in moved if now[id_].right)
            return Trace(tuple(ids), fixed, tuple(id_ for id_ in moved if id_ not in fixed))

        return replace(state, traces={x.entry.id: trace(used[x.entry.id]) for x in lessons} if cases else {})

    def _telling(self, state: SearchState, lessons: Sequence[Lesson]) -> list[Case]:
        """In turn: cases that the check broke, the survey's mistakes, and those that the entries rest on."""
        broke = state.choice.finding.broke if state.choice.finding else ()
        wrong = [id_ for id_, answer in state.survey.items() if not answer.right]
        named = [id_ for row in itertools.zip_longest(*(lesson.cases for lesson in lessons)) for id_ in row]
        ids = dict.fromkeys(id_ for row in itertools.zip_longest(broke, wrong, named) for id_ in row)
        return [self.context.cases[id_] for id_ in ids if id_ in state.survey and state.survey[id_].score is not None]

    def _needed(
        self, knowledge: Knowledge, lessons: Sequence[Lesson], changed: Sequence[Case], now: Answers, most: int
    ) -> list[tuple[str, Case]]:
        """Each entry is taken out on a few changed cases: first its own, then those that got its label."""
        trials = []
        for lesson in lessons:
            own = [case for case in changed if lesson.entry.queue in ("", case.queue)]
            own.sort(key=lambda case: (case.id not in lesson.cases, now[case.id].label != lesson.entry.label))
            without = knowledge.replacing((lesson.entry.id,), None)
            trials.append([(lesson.entry.id, case, without) for case in own[:REMOVED_ON]])
        chosen = [trial for row in itertools.zip_longest(*trials) for trial in row if trial][:most]
        chosen.sort(key=lambda trial: trial[0])
        done = self.context.evaluator([Job(case.input, without) for _, case, without in chosen], "Taking entries out")
        return [
            (id_, c) for (id_, c, _), t in zip(chosen, done, strict=True) if t.scored and t.label != now[c.id].label
        ]

    @staticmethod
    def cost(shape: Shape) -> list[Work]:
        return [shape.rollouts(Range(shape.traced * 0.8, shape.traced * 2), "knowledge")]
