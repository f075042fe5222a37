"""Score any knowledge on the test cases, paired against none."""

from pathlib import Path
from typing import Any

from ..core.errors import InputError
from ..core.knowledge import Knowledge
from ..core.progress import Progress
from ..models.factory import Model
from .held_out import Side, final_evaluation, spending
from .plan import make_plan
from .wiring import open_journal, open_studio


def evaluate(
    task: str | Path,
    model: Model | None = None,
    *,
    knowledge: str | Path | Knowledge | None = None,
    journal: str | Path | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Return `test` and `later` as in a run's summary: `before` has no knowledge, and `after` has this.

    With `cases=FILE` every case in that file is tested. With `journal=FILE`, running again repeats no paid call.
    """
    plan = make_plan(task, model, knowledge=knowledge, **options)
    test = plan.task.cases if options.get("cases") else plan.split[1]
    if not test:
        raise InputError(f"{task}: has too few cases to hold any back for a test")
    with open_journal(journal) as record, open_studio(plan, progress or Progress(), record) as studio:
        results = final_evaluation(plan.task, test, Side(studio, Knowledge()), Side(studio, plan.knowledge))
        described = {"model": plan.models.agent.name, "knowledge": {"entries": len(plan.knowledge.entries)}}
        return {"format": 1, "status": "done", **described, **spending(studio.models.ledger), **results}
