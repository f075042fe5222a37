"""Step 4: the proposer sees what the drafts fixed and broke, and mends the draft."""

from dataclasses import replace

import dspy

from .casebook import MOST_TOKENS_A_PART, Casebook
from .check import Check
from .context import FOLDS, Context
from .costs import Range, Shape, Work, case_tokens
from .proposer import MendDraft, Proposer, Request, assignments, joined
from .state import Draft, Finding, SearchState

WORTH_SAVING = 0.03
"""A draft with no gain is mended only if it fixed this share of the cases, so that some of it is good."""


class Revise(dspy.Module):
    """A draft that showed no gain must be checked again, so its fold drafts are mended too, each from its own cases."""

    def __init__(self, context: Context) -> None:
        self.context = context

    def pays(self, state: SearchState) -> bool:
        """A proved draft is left as it is: mending would forfeit the proof."""
        context, found = self.context, self._finding(state)
        if not found or found.round < state.round or state.round >= context.settings.rounds or state.short:
            return False
        if context.held or context.settings.needs_proof or found.grade == "proved":
            return False
        again = context.shape.can_check(Check.size(context, state, 1))
        return found.grade == "likely" or (again and len(found.fixed) >= max(WORTH_SAVING * found.cases, 3))

    def _finding(self, state: SearchState) -> Finding | None:
        return state.finding("both" if self.context.settings.precedents == "on" else "knowledge")

    def forward(self, state: SearchState) -> SearchState:
        context, found, queues = self.context, self._finding(state), len(self.context.shape.queues)
        assert found
        old = [state.draft, *state.fold_drafts * (found.grade == "none")]
        book = Casebook(context, state, found.option)
        proposer, work = (
            Proposer(context, state.start, book.numbers),
            assignments(context, [None, *range(len(old) - 1)]),
        )
        requests = {}
        for place, each in enumerate(work):
            pages = book.parts(each.cases, each.queue, 0, 1, most=1)
            if pages and (shown := proposer.show(old[place // queues], each.queue)):
                inputs = {"rules": pages[0].rules, "draft": shown, "cases": pages[0].content()}
                requests[place] = Request(each, MendDraft, inputs)
        mended = dict(zip(requests, proposer(list(requests.values()), "Revising"), strict=True))
        if any(draft.failure for draft in mended.values()):
            return state
        draft, *others = joined(proposer.finish(work, [mended.get(p, Draft()) for p in range(len(work))]), queues)
        context.progress.say("Revise: the proposer mended the draft.")
        return replace(state, round=state.round + 1, draft=draft, fold_drafts=tuple(others) or state.fold_drafts)

    def needs_check(self, state: SearchState) -> bool:
        found = self._finding(state)
        return bool(found and found.grade == "none" and found.round < state.round)

    @staticmethod
    def cost(shape: Shape) -> list[Work]:
        settings, draft = shape.settings, shape.knowledge_tokens * 1.5
        if not shape.profiles["reflect"].can_reason or not settings.gate:
            return []
        cases = min((case_tokens(shape.cases).expected + 30) * len(shape.cases), MOST_TOKENS_A_PART)
        drafts = Range(0.5 * min(settings.rounds - 1, 1), (1 + FOLDS) * (settings.rounds - 1)) * len(shape.queues)
        read = Range(cases / len(shape.queues), 2 * MOST_TOKENS_A_PART) + draft
        return [
            shape.call("reflect", read, draft.expected).times(drafts * Range(1, 2)),
            shape.call("reflect", draft, 50).times(drafts),
        ]
