"""Step 4: the proposer sees what the drafts fixed and broke, and mends the draft."""

from dataclasses import replace

import dspy

from .casebook import MOST_TOKENS_A_PART, Casebook
from .check import Check
from .context import FOLDS, Context
from .costs import Range, Shape, Work
from .proposer import MendDraft, Proposer, Request, assignments, joined
from .state import Draft, SearchState

WORTH_SAVING = 0.03
"""A draft with no gain is mended only if it fixed this share of the cases, so that some of it is good."""


class Revise(dspy.Module):
    """Only a draft that showed no gain is mended, and then it is checked again.

    Mending one that helps would swap a checked draft for an unchecked one, and on real tasks that gained nothing.
    The fold drafts are mended too, each from its own cases, so that the second check is out of fold as well.
    """

    def __init__(self, context: Context) -> None:
        self.context = context

    def pays(self, state: SearchState) -> bool:
        context, settings, found = self.context, self.context.settings, state.finding(self.context.shape.options[0])
        if not found or found.option == "precedents" or found.round < state.round or found.grade != "none":
            return False
        if context.held or settings.needs_proof or state.round >= settings.rounds or state.short:
            return False
        affordable = context.shape.can_check(Check.size(context, state, 1))
        return affordable and len(found.fixed) >= max(WORTH_SAVING * found.cases, 3)

    def forward(self, state: SearchState) -> SearchState:
        context, queues, old = self.context, len(self.context.shape.queues), [state.draft, *state.fold_drafts]
        book, work = Casebook(context, state, context.shape.options[0]), assignments(context, [None, *range(FOLDS)])
        proposer = Proposer(context, state.start, book.numbers)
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
        return replace(state, round=state.round + 1, draft=draft, fold_drafts=tuple(others))

    @staticmethod
    def cost(shape: Shape) -> list[Work]:
        """Most runs need none."""
        settings, draft = shape.settings, shape.knowledge_tokens * 1.5
        if not shape.profiles["reflect"].can_reason or not settings.gate:
            return []
        drafts = Range(0, (1 + FOLDS) * (settings.rounds - 1)) * len(shape.queues)
        read = Range(0, 2 * MOST_TOKENS_A_PART) + draft
        return [
            shape.call("reflect", read, draft.expected).times(drafts * Range(1, 2)),
            shape.call("reflect", draft, 50).times(drafts),
        ]
