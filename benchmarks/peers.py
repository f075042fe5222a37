"""DSPy's own optimizers, and an append-only loop, on the same agent as ours.

Whatever a peer writes goes where our knowledge goes, under rules that it cannot lose. Its feedback holds what our
proposer is shown: the reference, the rationale and the rules at issue, and the votes too.
"""

import contextlib
import io
import logging
import random
from collections.abc import Iterator, Sequence
from typing import Any

import dspy
from dspy.teleprompt.gepa.instruction_proposal import InstructionProposer

from adaptevo_evolve.api.wiring import Studio
from adaptevo_evolve.core.cases import Case
from adaptevo_evolve.core.errors import BudgetSpent
from adaptevo_evolve.core.knowledge import Entry, Knowledge
from adaptevo_evolve.core.trajectory import Trajectory
from adaptevo_evolve.data.splits import interleaved
from adaptevo_evolve.models.adapters import LeanAdapter, TagAdapter
from adaptevo_evolve.models.faults import NoAnswer
from adaptevo_evolve.models.managed import draw

SEED_INSTRUCTION = "Give the case its label."


def guidance(text: str, examples: Sequence[tuple[str, str]] = ()) -> Knowledge:
    notes = [Entry("K0", notes=text)] if text and text != SEED_INSTRUCTION else []
    shown = [
        Entry(f"K{n}", trigger=case, boundary=f"The label is {label}.") for n, (case, label) in enumerate(examples, 1)
    ]
    return Knowledge((*notes, *shown))


def feedback(studio: Studio, case: Case, label: str | None) -> str:
    votes = f" Votes: {', '.join(case.votes)}." if case.votes else ""
    rules = (
        ""
        if label == case.label
        else " Rules: " + " ".join(studio.queues[case.queue].excerpt(case.label, label or "").split())
    )
    return f"Decision: {label}\nReference: {case.label}\n{votes} {case.rationale}{rules}".strip()


class _ShortLines(LeanAdapter):
    """Gives a peer's small proposer the same help as ours: a reply that always parses."""

    def pattern(self, signature: Any) -> str:
        return super().pattern(signature).replace("[^\\n]+", "[A-Za-z][^\\n]{0,200}")


def _adapter(studio: Studio) -> dspy.Adapter:
    return _ShortLines() if studio.models.reflect.role.lean else TagAdapter()


class _Program(dspy.Module):
    """One predictor for a peer to optimize, whose instructions and demos become the agent's guidance."""

    def __init__(self, studio: Studio, cases: Sequence[Case]) -> None:
        self.decide = dspy.Predict(dspy.Signature("case -> label", SEED_INSTRUCTION))
        agent, by_id = studio.agent(), {case.id: case for case in cases}

        def roll_out(id_: str, knowledge: Knowledge) -> Trajectory:
            # As with DSPy's default cache, asking the same thing again costs nothing.
            with draw(id_, 0), dspy.context(lm=studio.models.agent, trace=None, warn_on_type_mismatch=False):
                return agent(by_id[id_].input, knowledge=knowledge, explain=False).trajectory

        self.roll_out = roll_out

    def knowledge(self) -> Knowledge:
        return guidance(
            self.decide.signature.instructions, [(demo["case"], demo["label"]) for demo in self.decide.demos]
        )

    def forward(self, id: str, case: str) -> dspy.Prediction:
        done = self.roll_out(id, self.knowledge())
        prediction = dspy.Prediction(label=done.label or "", **({"work": done.work().text} if done.rationale else {}))
        if dspy.settings.trace is not None:
            dspy.settings.trace.append((self.decide, {"case": case}, prediction))
        return prediction


def _examples(cases: Sequence[Case]) -> list[dspy.Example]:
    return [dspy.Example(id=c.id, case=c.input.as_text(), label=c.label).with_inputs("id", "case") for c in cases]


@contextlib.contextmanager
def _quietly(studio: Studio) -> Iterator[None]:
    logging.disable(logging.ERROR)
    try:
        with (
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()),
            dspy.context(lm=studio.models.agent, adapter=_adapter(studio), disable_history=True),
        ):
            yield
    finally:
        logging.disable(logging.NOTSET)


def gepa(studio: Studio, train: Sequence[Case], budget: int) -> Knowledge:
    """Its validation size and minibatch were the best of three settings on tuning seeds. A small model reads fewer."""
    minibatch = 8 if studio.models.reflect.role.lean else 20
    cases = interleaved(train, studio.settings.seed)
    size = min(len(cases) // 2, max(budget // 12, 20))
    by_id, ledger = {case.id: case for case in cases}, studio.models.ledger

    def metric(gold: dspy.Example, prediction: dspy.Prediction, *_: Any, **__: Any) -> dspy.Prediction:
        text = feedback(studio, by_id[gold.id], prediction.label)
        return dspy.Prediction(score=float(prediction.label == gold.label), feedback=text)

    def spent(_: Any) -> bool:
        """It stops between iterations, so it may pass the budget by part of one. The calls are reported as made."""
        try:
            ledger.require("agent", 2 * minibatch + 1)
        except BudgetSpent:
            return True
        return ledger.halted.is_set()

    optimizer = dspy.GEPA(
        metric,
        max_metric_calls=2 * budget,
        reflection_lm=studio.models.reflect,
        instruction_proposer=InstructionProposer(adapter=_adapter(studio)),
        reflection_minibatch_size=minibatch,
        num_threads=16,
        seed=studio.settings.seed,
        gepa_kwargs={"stop_callbacks": spent},
    )
    with _quietly(studio):
        best = optimizer.compile(
            _Program(studio, cases), trainset=_examples(cases[size:]), valset=_examples(cases[:size])
        )
    ledger.raise_if_halted()
    return best.knowledge()


def gepa_on_sure_cases(studio: Studio, train: Sequence[Case], budget: int) -> Knowledge:
    """What a careful user would do with votes: leave out each case where over a quarter oppose the reference."""
    return gepa(studio, [case for case in train if studio.confidence.doubt(case) <= 0.25] or train, budget)


def mipro(studio: Studio, train: Sequence[Case], budget: int) -> Knowledge:
    cases = interleaved(train, studio.settings.seed)
    size, candidates = min(len(cases) // 2, max(budget // 12, 20)), 4
    optimizer = dspy.MIPROv2(
        lambda gold, prediction, *_: prediction.label == gold.label,
        prompt_model=studio.models.reflect,
        task_model=studio.models.agent,
        auto=None,
        num_candidates=candidates,
        num_threads=16,
        seed=studio.settings.seed + 1,
    )
    with _quietly(studio):
        best = optimizer.compile(
            _Program(studio, cases),
            trainset=_examples(cases[size:]),
            valset=_examples(cases[:size]),
            num_trials=max((budget - 12 * candidates) // size - 1, 1),
            minibatch=False,
            program_aware_proposer=False,  # the program is only a wrapper
            data_aware_proposer=not studio.models.reflect.role.lean,
        )
    studio.models.ledger.raise_if_halted()
    return best.knowledge()


class Reflect(dspy.Signature):
    """Learn from the agent's mistakes. Write the lessons that its playbook lacks."""

    playbook: str = dspy.InputField()
    mistakes: str = dspy.InputField()
    lessons: str = dspy.OutputField()


def append_only(studio: Studio, train: Sequence[Case], budget: int) -> Knowledge:
    """In the manner of ACE, and not ACE: after each batch, reflect on the mistakes and append, with no test."""
    cases, rollouts, lessons = interleaved(train, studio.settings.seed), studio.rollouts(), []
    with contextlib.suppress(BudgetSpent):
        for start in range(0, len(cases), 16):
            batch = cases[start : start + 16]
            done = rollouts.get(batch, guidance("\n".join(lessons)))
            wrong = [(case, t.label) for case, t in zip(batch, done, strict=True) if t.label != case.label]
            shown = "\n\n".join(
                f"Case: {case.input.as_text()}\n{feedback(studio, case, label)}" for case, label in wrong[:6]
            )
            if wrong:
                with (
                    contextlib.suppress(NoAnswer),
                    draw(start),
                    dspy.context(lm=studio.models.reflect, adapter=_adapter(studio)),
                ):
                    lessons.append(dspy.Predict(Reflect)(playbook="\n".join(lessons), mistakes=shown).lessons)
    return guidance("\n".join(lessons))


def labelled_examples(studio: Studio, train: Sequence[Case], budget: int) -> Knowledge:
    cases = interleaved(train, studio.settings.seed)[:16]
    random.Random(studio.settings.seed).shuffle(cases)
    return guidance("", [(" ".join(case.input.as_text().split()), case.label) for case in cases])
