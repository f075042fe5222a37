"""A DSPy optimizer that evolves knowledge for the user's own program."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import dspy
from dspy.teleprompt import Teleprompter
from dspy.utils.exceptions import AdapterParseError

from ..agents.toolbox import Toolbox
from ..core.cases import DEFAULT_QUEUE, Case, CaseInput, Queue
from ..core.errors import AdaptEvoError, BudgetSpent, InputError
from ..core.knowledge import Knowledge
from ..core.labels import fold
from ..core.progress import Progress
from ..core.rubric import Rubric
from ..core.settings import Settings
from ..core.text import clip, digest
from ..core.trajectory import Step, Trajectory
from ..data.config import ModelsConfig
from ..data.rules import make_queue
from ..data.task import MAX_LABELS
from ..judges.process import Judging
from ..judges.support import Confidence
from ..models.adapters import LeanAdapter
from ..models.content import as_text
from ..models.factory import Model, build_models, resolve_models
from ..models.faults import NoAnswer
from ..models.ledger import Ledger
from ..models.managed import ManagedLM
from ..search.knowledge_search import KnowledgeSearch
from .plan import merged
from .preflight import check_objective
from .wiring import Studio, open_journal

Metric = Callable[[dspy.Example, dspy.Prediction], Any]
RIGHT, WRONG = "a correct answer", "a wrong answer"


@dataclass(frozen=True)
class OptimizerResult:
    knowledge: Knowledge
    stop_reason: str
    candidates: list[dict[str, Any]]
    calls: int
    cost: float | None


class AdaptEvo(Teleprompter):
    """Evolves knowledge with the loop and gate of `evolve`, and appends it to each predictor's instructions.

    `rules` default to the program's instructions. `metric(example, prediction)` scores from 0 to 1; without one,
    `label_field` must match. Examples may have `votes` and `rationale`. `settings` are the keys of `[evolve]`.
    After `compile`, `result` holds the knowledge and every candidate's verdict.
    """

    def __init__(
        self,
        metric: Metric | None = None,
        *,
        rules: str | None = None,
        label_field: str | None = None,
        pass_label: str | None = None,
        reflect_model: Model | None = None,
        journal: str | Path | None = None,
        progress: Progress | None = None,
        **settings: Any,
    ) -> None:
        self.metric, self.rules, self.label_field, self.pass_label = metric, rules, label_field, pass_label
        self.reflect_model, self.journal, self.progress = reflect_model, journal, progress or Progress()
        # Instructions are seldom full enough for the support judge to weigh a reference against.
        self.settings = merged(Settings(support_judge=rules is not None, evolve_rubric=False), settings)
        self.result: OptimizerResult | None = None

    def compile(
        self,
        student: dspy.Module,
        *,
        trainset: Sequence[dspy.Example],
        teacher: Any = None,
        valset: Sequence[dspy.Example] | None = None,
    ) -> dspy.Module:
        """Return an improved copy. `valset`, if given, is the gate's panel."""
        predictors = student.predictors()
        lm = next((predictor.lm for predictor in predictors if predictor.lm), dspy.settings.lm)
        if not predictors or lm is None or not trainset:
            raise InputError(
                "compile needs a program with a predictor, a trainset, and a model: call dspy.configure(lm=...)"
            )
        given = {"agent": lm, "reflect": self.reflect_model, "judge": self.reflect_model}
        candidates: list[dict[str, Any]] = []
        with open_journal(self.journal) as journal:
            ledger = Ledger(journal, self.settings.max_calls, self.settings.max_cost)
            models = build_models(resolve_models(ModelsConfig(), given), self.settings, ledger, given)
            subject = _Program(student, [*trainset, *(valset or ())], self, models.agent)
            cases = [
                replace(c, split="train" if i < len(trainset) else "test") if valset else c
                for i, c in enumerate(subject.cases)
            ]
            check_objective(self.settings, subject.queues)
            confidence = Confidence(subject.queues, models.judge, self.settings, None, self.progress)
            judging = Judging(subject.queues, models.judge, self.progress)
            studio = Studio(self.settings, models, Toolbox(), confidence, judging, subject.queues, self.progress)
            bench = studio.workbench(studio.rollouts(subject=subject), cases, Rubric.load(), candidates.append)
            search = KnowledgeSearch(bench, cases, Knowledge(), {}, lambda _: None)
            try:
                reason = search.run()
            except BudgetSpent as spent:
                reason = str(spent)
        self.result = OptimizerResult(search.proven, reason, candidates, ledger.paid.calls, ledger.paid.cost)
        compiled = subject.with_knowledge(search.proven)
        compiled._compiled = True
        return compiled


class _GuardedLM(ManagedLM):
    """Stock adapters take a cut-off or filtered reply for a bad answer, and a program may swallow any error."""

    def __call__(self, prompt: Any = None, **options: Any) -> Any:
        try:
            response = super().__call__(prompt, **options)
        except AdaptEvoError as error:
            self.role.ledger.halt(error)
            raise
        if (finish := getattr(response, "finish_reason", "")) in ("length", "content_filter"):
            raise NoAnswer("cut_off" if finish == "length" else "filtered")
        return response


class _Program:
    """A user's program as the subject of evolution."""

    def __init__(
        self, student: dspy.Module, examples: Sequence[dspy.Example], optimizer: AdaptEvo, lm: ManagedLM
    ) -> None:
        self._student, self._metric, self._lm = student, optimizer.metric, _GuardedLM.wrap(lm, lm.role)
        self._adapter = dspy.settings.adapter or (LeanAdapter() if lm.role.lean else None)
        self._field = optimizer.label_field or _label_field(student, examples[0], bool(self._metric))
        self._programs: dict[str, dspy.Module] = {}
        self.lean = lm.role.lean
        answers = [str(example.get(self._field, "")) for example in examples]
        if not self._metric and not all(answers):
            raise InputError(f"some examples have no '{self._field}'. Give every one a value, or pass a metric.")
        # Free-form answers fall into no confusion table, so they form one group of mistakes.
        self._labels = (
            {fold(a): a for a in answers}
            if all(answers) and len({*answers}) <= min(MAX_LABELS, len(answers) / 2)
            else {}
        )
        rules = optimizer.rules or "\n\n".join(dict.fromkeys(p.signature.instructions for p in student.predictors()))
        labels = list(self._labels.values()) or [RIGHT, WRONG]
        self.queues: Mapping[str, Queue] = {
            DEFAULT_QUEUE: make_queue(DEFAULT_QUEUE, rules, labels, optimizer.pass_label)
        }
        self._examples = {f"e{index}-{digest(example.toDict())[:6]}": example for index, example in enumerate(examples)}
        self.cases = [self._case(id_, example) for id_, example in self._examples.items()]

    def _case(self, id_: str, example: dspy.Example) -> Case:
        inputs, answer = example.inputs().toDict(), str(example.get(self._field, ""))
        text = "\n".join(f"{name}: {value}" if len(inputs) > 1 else str(value) for name, value in inputs.items())
        if not self._labels:
            return Case(CaseInput(text, id_), RIGHT, rationale=answer and f"The expected answer is: {answer}")
        votes = tuple(self._labels.get(fold(str(vote)), str(vote)) for vote in example.get("votes") or ())
        return Case(CaseInput(text, id_), self._labels[fold(answer)], votes, str(example.get("rationale") or ""))

    def with_knowledge(self, knowledge: Knowledge) -> dspy.Module:
        program = self._student.deepcopy()
        for predictor in program.predictors():
            signature, text = predictor.signature, knowledge.for_agent(DEFAULT_QUEUE, self.lean)
            if self.lean and len(signature.input_fields) == 1 and self._field in signature.output_fields:
                [name], (examples, text) = signature.input_fields, knowledge.for_small_model(DEFAULT_QUEUE)
                demos = [dspy.Example({name: as_text(kind), self._field: label}) for kind, label in examples]
                predictor.demos = [*predictor.demos, *demos]
            if text:
                predictor.signature = signature.with_instructions(f"{signature.instructions}\n\n{as_text(text)}")
        return program

    def _runnable(self, knowledge: Knowledge) -> dspy.Module:
        """A copy whose predictors' own models also go through the journal and the budget."""
        if (text := knowledge.for_agent(DEFAULT_QUEUE, self.lean)) not in self._programs:
            program = self.with_knowledge(knowledge)
            for predictor in (predictor for predictor in program.predictors() if predictor.lm):
                predictor.lm = _GuardedLM.wrap(predictor.lm, self._lm.role)
            self._programs[text] = program
        return self._programs[text]

    def roll_out(self, case: Case, knowledge: Knowledge, explain: bool) -> Trajectory:
        example = self._examples[case.id]
        inputs = {name: as_text(value) if isinstance(value, str) else value for name, value in example.inputs().items()}
        try:
            with dspy.context(lm=self._lm, adapter=self._adapter):
                prediction = self._runnable(knowledge)(**inputs)
        except NoAnswer as failure:
            return Trajectory(case.input, failure.cause)
        except AdapterParseError:
            return Trajectory(case.input, "invalid")
        self._lm.role.ledger.raise_if_halted()  # the program may have swallowed an outage
        answer = str(prediction.get(self._field, ""))
        score = (
            float(fold(answer) == fold(str(example.get(self._field))))
            if not self._metric
            else self._score(example, prediction)
        )
        label = self._labels.get(fold(answer), clip(answer, 60)) if self._labels else RIGHT if score >= 1 else WRONG
        work = clip(json.dumps(prediction.toDict(), ensure_ascii=False, default=str), 4000)
        return Trajectory(case.input, "decided", label, work, (), (Step(work),), score if self._metric else None)

    def _score(self, example: dspy.Example, prediction: dspy.Prediction) -> float:
        assert self._metric
        value = self._metric(example, prediction)
        if not 0 <= (score := float(value.score if isinstance(value, dspy.Prediction) else value)) <= 1:
            raise AdaptEvoError(f"the metric returned {score}; it must score from 0 to 1, with 1 for a correct answer")
        return score


def _label_field(student: dspy.Module, example: dspy.Example, has_metric: bool) -> str:
    outputs = {name for predictor in student.predictors() for name in predictor.signature.output_fields}
    fields = sorted(set(example.labels().keys()) - {"rationale", "reasoning", "votes"})
    if len(fields) > 1:
        fields = [name for name in fields if name in outputs]
    if len(fields) != 1 and not has_metric:
        raise InputError(
            f"name the output to score with label_field=, or pass a metric (found: {', '.join(fields) or 'none'})"
        )
    return fields[0] if len(fields) == 1 else ""
