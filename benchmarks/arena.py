"""Give each contestant the same models, cases and budget, and score what it returns on the same test cases."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from adaptevo_evolve.api.held_out import Side, final_evaluation
from adaptevo_evolve.api.plan import Plan, merged
from adaptevo_evolve.api.wiring import Studio, open_studio
from adaptevo_evolve.core.cases import Case
from adaptevo_evolve.core.errors import BudgetSpent
from adaptevo_evolve.core.knowledge import Knowledge
from adaptevo_evolve.core.progress import Progress
from adaptevo_evolve.models.journal import Journal
from adaptevo_evolve.search.knowledge_search import KnowledgeSearch

from . import peers
from .store import Json

PLACEBO = "Read the case carefully, think about every rule, and give the label that fits best."
OURS = {
    "adaptevo": {},
    "adaptevo-no-confidence": {"agreement": "off", "support_judge": False},
    "adaptevo-no-gate": {"gate": False},
}
OTHERS: dict[str, Callable[[Studio, Sequence[Case], int], Knowledge]] = {
    "rules-alone": lambda *_: Knowledge(),
    "placebo": lambda *_: peers.guidance(PLACEBO),
    "labelled-examples": peers.labelled_examples,
    "append-only": peers.append_only,
    "miprov2": peers.mipro,
    "gepa": peers.gepa,
    "gepa-sure-cases": peers.gepa_on_sure_cases,
}
CONTESTANTS = (*OTHERS, *OURS)


def contestants(plan: Plan) -> list[str]:
    """Without votes, every case is a sure one, and GEPA would be paid for twice."""
    voted = any(case.votes for case in plan.split[0])
    return [name for name in CONTESTANTS if voted or name != "gepa-sure-cases"]


@dataclass
class Entrant:
    knowledge: Knowledge
    usage: Json
    """Calls and tokens of every role together, and the calls of each."""


@contextlib.contextmanager
def _studio(
    plan: Plan, journal: Journal | None, budget: int | None = None, max_cost: float | None = None
) -> Iterator[Studio]:
    """Contestants share a journal to save time, but each is charged for every call that it asks for."""
    with open_studio(plan, Progress(), journal) as studio:
        ledger = studio.models.ledger
        ledger.max_cost = max_cost
        if budget is not None:  # planning stops at the budget; the firm cap is far enough off never to bind
            ledger.max_calls = ledger.paid.calls + 3 * budget
            ledger.hold_back(ledger.max_calls - budget, 0.0)
        yield studio


def compete(
    name: str, plan: Plan, budget: int, journal: Journal | None = None, max_cost: float | None = None
) -> Entrant:
    plan = replace(plan, settings=merged(plan.settings, {"evolve_rubric": False, **OURS.get(name, {})}))
    train = plan.split[0]
    with _studio(plan, journal, budget, max_cost) as studio:
        ledger = studio.models.ledger
        if name in OURS:
            bench = studio.workbench(studio.rollouts(), train, plan.rubric, lambda _: None)
            search = KnowledgeSearch(bench, train, Knowledge(), studio.tool_texts, lambda _: None)
            with contextlib.suppress(BudgetSpent):
                search.run()
            knowledge = search.proven
        else:
            knowledge = OTHERS[name](studio, train, budget)
        used = ledger.used
        usage = {"calls": used.calls, "tokens": used.input_tokens + used.output_tokens, "cost": used.cost}
        return Entrant(
            knowledge, {**usage, "roles": {role: u.calls for role, u in sorted(ledger.used_by.items()) if u.calls}}
        )


def held_out(plan: Plan, knowledge: Knowledge, journal: Journal | None, max_cost: float | None = None) -> Json:
    with _studio(plan, journal, max_cost=max_cost) as studio:
        results = final_evaluation(plan.task, plan.split[1], Side(studio, Knowledge()), Side(studio, knowledge))
    return brief(results)


def brief(results: Json) -> Json:
    def part(test: Json) -> Json:
        return {key: test[key] for key in ("cases", "unscored", "majority", "before", "after", "difference")}

    return {"test": part(results["test"]), "later": {name: part(test) for name, test in results["later"].items()}}


def contest_row(
    name: str, plan: Plan, budget: int, journal_path: Path, max_cost: float | None = None, also_half: bool = True
) -> tuple[Json, Knowledge]:
    """`at_half` is what ours reaches with half of the budget."""
    journal_path.parent.mkdir(parents=True, exist_ok=True)
    journal = Journal(journal_path)
    entrant = compete(name, plan, budget, journal, max_cost)
    row = {"budget": budget, **entrant.usage, **held_out(plan, entrant.knowledge, journal, max_cost)}
    if name == "adaptevo" and also_half:
        early = compete(name, plan, budget // 2, journal, max_cost).knowledge
        row["at_half"] = held_out(plan, early, journal, max_cost)["test"]["after"]
    return row, entrant.knowledge
