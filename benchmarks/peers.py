"""What ours is compared with. Whatever a peer writes goes where our knowledge goes, under the same rules."""

import contextlib
import io
import json
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import dspy
from dspy.teleprompt.gepa.instruction_proposal import InstructionProposer

from adaptevo_evolve.agents.evaluator import BuiltIn
from adaptevo_evolve.agents.precedents import Mix, Precedents
from adaptevo_evolve.api.wiring import Runtime
from adaptevo_evolve.core.cases import Case, CaseInput
from adaptevo_evolve.core.guidance import Guidance, Precedent
from adaptevo_evolve.core.knowledge import Entry, Knowledge
from adaptevo_evolve.data.splits import interleaved
from adaptevo_evolve.models.adapters import ADAPTERS, ask
from adaptevo_evolve.models.managed import draw
from adaptevo_evolve.models.parallel import using

SEED_INSTRUCTION = "Give the case its label."
GEPA_MINIBATCH = 35


def as_knowledge(text: str) -> Knowledge:
    return Knowledge((Entry("K1", notes=text),) if text and text != SEED_INSTRUCTION else ())


def _listed(cases: Sequence[Case]) -> str:
    rows = ({"case": case.input.as_text(), "label": case.label} for case in cases)
    return "\n".join(json.dumps(row, ensure_ascii=False) for row in rows)


def all_cases(runtime: Runtime, train: Sequence[Case]) -> Knowledge:
    return as_knowledge(f"Cases that reviewers have labelled:\n{_listed(train)}")


class WriteGuide(dspy.Signature):
    """Read the rules and the labelled cases. Write the guide, of up to 6,000 characters, that will best help an agent
    to label new cases as these were labelled. The agent will have the rules and your guide, but not the cases."""

    rules: str = dspy.InputField()
    cases: str = dspy.InputField()
    guide: str = dspy.OutputField()


def one_call(runtime: Runtime, train: Sequence[Case]) -> Knowledge:
    rules, lm = "\n\n".join(queue.document for queue in runtime.queues.values()), runtime.models.reflect
    with using(lm), draw("guide"):
        config = {"max_tokens": lm.role.profile.long_reply_tokens}
        return as_knowledge(ask(dspy.Predict(WriteGuide), rules=rules, cases=_listed(train), config=config).guide)


class BothSides(Precedents):
    """The nearest cases, of which no label may have over half, so that a boundary is seen from both sides."""

    def __init__(self, pool: Sequence[Precedent], shown: int) -> None:
        super().__init__(pool, Mix(nearest=100))
        self._shown = shown

    def for_case(self, case: CaseInput) -> tuple[Precedent, ...]:
        chosen: list[Precedent] = []
        for precedent in reversed(super().for_case(case)):
            if sum(other.label == precedent.label for other in chosen) < self._shown // 2:
                chosen.append(precedent)
        return tuple(reversed(chosen[: self._shown]))


def regression(train: Sequence[Case], test: Sequence[Case]) -> list[str]:
    """TF-IDF of character n-grams with logistic regression. It calls no model."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    features = TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 4), sublinear_tf=True)
    model = make_pipeline(features, LogisticRegression(C=20, max_iter=1000))
    model.fit([case.input.as_text() for case in train], [case.label for case in train])
    return list(map(str, model.predict([case.input.as_text() for case in test])))


class _Program(dspy.Module):
    """One predictor for GEPA to optimize, whose instructions become the agent's knowledge."""

    def __init__(self, runtime: Runtime, cases: Sequence[Case]) -> None:
        self.decide = dspy.Predict(dspy.Signature("case -> label", SEED_INSTRUCTION))
        agent, by_id = BuiltIn(runtime.agent(), runtime.models.agent), {case.id: case for case in cases}
        # As with DSPy's default cache, asking the same thing again costs nothing.
        self.roll_out = lambda id_, knowledge: agent(by_id[id_].input, Guidance(knowledge), 0)

    def forward(self, id: str, case: str) -> dspy.Prediction:
        done = self.roll_out(id, as_knowledge(self.decide.signature.instructions))
        prediction = dspy.Prediction(label=done.label or "", **({"work": done.work().text} if done.rationale else {}))
        if dspy.settings.trace is not None:
            dspy.settings.trace.append((self.decide, {"case": case}, prediction))
        return prediction


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    logging.disable(logging.ERROR)
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)


def gepa(runtime: Runtime, train: Sequence[Case]) -> Knowledge:
    """DSPy's own, with about as many rollouts as ours makes: 2.3 for each case. A third of the cases validate."""
    cases = interleaved(train, runtime.settings.seed)
    by_id, size = {case.id: case for case in cases}, len(cases) // 3
    examples = [dspy.Example(id=c.id, case=c.input.as_text(), label=c.label).with_inputs("id", "case") for c in cases]

    def metric(gold: dspy.Example, prediction: dspy.Prediction, *_: Any, **__: Any) -> dspy.Prediction:
        case, right = by_id[gold.id], prediction.label == gold.label
        votes = f" Votes: {', '.join(case.votes)}." if case.votes else ""
        rules = "" if right else " ".join(runtime.queues[case.queue].excerpt(case.label, prediction.label).split())
        feedback = f"Reference: {case.label}.{votes} {case.rationale} {rules and 'Rules: ' + rules}".strip()
        return dspy.Prediction(score=float(right), feedback=feedback)

    adapter = ADAPTERS[runtime.models.reflect.role.profile.style]
    optimizer = dspy.GEPA(
        metric,
        max_metric_calls=int(2.3 * len(cases)),
        reflection_lm=runtime.models.reflect,
        instruction_proposer=InstructionProposer(adapter=adapter),
        reflection_minibatch_size=min(GEPA_MINIBATCH, size),
        num_threads=min(runtime.settings.concurrency, 100),
        seed=runtime.settings.seed,
    )
    with _quietly(), dspy.context(lm=runtime.models.agent, adapter=adapter, disable_history=True), draw("gepa"):
        best = optimizer.compile(_Program(runtime, cases), trainset=examples[size:], valset=examples[:size])
    runtime.models.ledger.raise_if_halted()
    return as_knowledge(best.decide.signature.instructions)
