"""Give each contestant the same models and training cases, and score what it returns on the same test cases."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import adaptevo_evolve as api
from adaptevo_evolve.agents.evaluator import Job
from adaptevo_evolve.api.estimate import Estimate
from adaptevo_evolve.api.plan import make_plan
from adaptevo_evolve.api.wiring import open_runtime
from adaptevo_evolve.core.knowledge import Knowledge
from adaptevo_evolve.models.journal import Journal
from adaptevo_evolve.store.run import StoredRun

from . import peers
from .store import Json

WRITERS = {"one-call": peers.one_call, "all-cases": peers.all_cases, "gepa": peers.gepa}
OURS: dict[str, Json] = {
    "adaptevo": {"precedents": "off"},
    "adaptevo-3-drafts": {"precedents": "off", "proposals": 3, "gate": False},
    "adaptevo-auto": {"precedents": "auto"},
}
CONTESTANTS = ("rules-alone", "one-call", "all-cases", "nearest", "nearest-both-sides", "regression", "gepa", *OURS)
USUAL = ("rules-alone", "one-call", "all-cases", "nearest", "regression", "gepa", "adaptevo")


def row(name: str, task: Path, folder: Path, **options: Any) -> Json:
    """`calls` and `tokens` are for learning. `answers` holds each test answer's label, by case id, to recount from."""
    plan = make_plan(task, **options)
    train, test = plan.split[0], sorted(plan.split[1], key=lambda case: case.id)
    if name == "references":
        return _scored(test, [case.label for case in test])
    if name == "regression":
        return _scored(test, peers.regression(train, test), calls=0, tokens=0, decision_tokens=0)
    if name in OURS:
        return _ours(task, folder / name, test, evolve_rubric=False, **{**options, **OURS[name]})
    folder.mkdir(parents=True, exist_ok=True)
    with open_runtime(plan, api.Progress(), Journal(journal := folder / f"{name}.jsonl")) as runtime:
        knowledge = WRITERS[name](runtime, train) if name in WRITERS else Knowledge()
        evaluator, precedents = runtime.evaluator(), None
        if name.startswith("nearest"):
            ours = runtime.context(Estimate(plan).budget, evaluator, plan.rubric).precedents
            precedents = ours if name == "nearest" else peers.BothSides(ours.pool, ours.mix.nearest)
        done = evaluator([Job(case.input, knowledge, precedents) for case in test], "Testing")
    paid = [record for record in Journal(journal) if "role" in record]
    testing = sum(len(trajectory.steps) or 1 for trajectory in done)
    return _scored(test, [t.label for t in done], **_spent(paid[:-testing], paid[-testing:], len(test)))


def _ours(task: Path, out: Path, test: Sequence[Any], **options: Any) -> Json:
    """Through the public API, into a run folder."""
    run = api.resume(out) if (out / "settings.json").exists() else api.evolve(task, out=out, **options)
    summary, lines = run.summary, list(StoredRun(out).lines("trajectories.jsonl"))
    if not summary["test"]:
        raise api.Stopped(summary["stop_reason"])
    answers = {line["id"]: line["label"] for line in lines if line.get("side") == "after" and not line["test"]}
    changed = summary["knowledge"]["changed"] or summary["precedents"]
    testing = sum(len(line["steps"]) or 1 for line in lines if line.get("side") in ("before", "after" * bool(changed)))
    paid = [record for record in Journal(out / "journal.jsonl") if "role" in record]
    # Guidance only lengthens a prompt, so the longer half of the test's calls are those made with it.
    after = sorted(paid[-testing:], key=lambda record: record.get("input_tokens", 0))[testing // 2 * bool(changed) :]
    decisions = sum(line.get("side") == "after" for line in lines)
    described = {"grade": summary["evidence"]["grade"], "shipped": summary["evidence"]["shipped"]}
    described |= {"training_cases": sum(case.split == "train" for case in StoredRun(out).cases())}
    described |= {"agent_calls": sum(record["role"] == "agent" for record in paid[:-testing])}
    return _scored(test, [answers[case.id] for case in test], **_spent(paid[:-testing], after, decisions), **described)


def _spent(learning: Sequence[Json], deciding: Sequence[Json], decisions: int) -> Json:
    def tokens(records: Sequence[Json]) -> int:
        return sum(record.get("input_tokens", 0) + record.get("output_tokens", 0) for record in records)

    return {"calls": len(learning), "tokens": tokens(learning), "decision_tokens": round(tokens(deciding) / decisions)}


def _scored(test: Sequence[Any], answers: Sequence[str | None], **more: Any) -> Json:
    labels = sorted({case.label for case in test})
    numbers = " ".join(str(labels.index(answer)) if answer in labels else "-" for answer in answers)
    ela = fmean(answer == case.label for case, answer in zip(test, answers, strict=True))
    return {"ela": ela, "cases": len(test), **more, "answers": numbers}
