"""Start and resume runs."""

import errno
import shutil
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ..core.errors import InputError, Stopped
from ..core.knowledge import Knowledge
from ..core.progress import Progress
from ..core.rubric import Rubric
from ..core.settings import Settings, TrainSettings, parse
from ..data.config import ModelsConfig
from ..data.task import load_task
from ..models.factory import ROLES, Model, is_lean, resolve_models
from ..models.journal import Journal
from ..models.ledger import Usage
from ..search.editions import EDITIONS
from ..store.folder import RunFolder, locked, require_unused
from ..store.run import Run, StoredRun
from ..training.protocol import load_trainer
from ..training.ranks import is_follower, share
from .estimate import Estimate
from .plan import Plan, make_plan, merged
from .stages import Stages
from .training import TrainingStages, follow
from .wiring import open_studio


def evolve(
    task: str | Path, model: Model | None = None, *, out: str | Path, progress: Progress | None = None, **options: Any
) -> Run:
    """Evolve knowledge and a rubric for a task folder, into the new run folder `out`.

    A model is a name or a `dspy.LM`. `options` are `reflect_model`, `judge_model`, `api_base`, `input_price`,
    `output_price`, `knowledge` and `rubric` to start from, and any key of task.toml's `[evolve]` table.
    If the budget ends the search, the result is tested all the same and `summary["status"]` is "stopped".
    Raises `InputError` for bad input, and `Stopped` when the run must be resumed to get a result.
    """
    return start(make_plan(task, model, **options), Path(out), progress or Progress())


def train(
    task: str | Path,
    model: Model | None = None,
    *,
    out: str | Path,
    stages: int | None = None,
    steps: int | None = None,
    trainer: str | None = None,
    configuration: str | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Run:
    """Alternate CA-GRPO with evolution. The other arguments are those of `evolve`."""
    if is_follower():
        follow()
        return Run(out)
    training = {"stages": stages, "steps": steps, "trainer": trainer, "configuration": configuration}
    plan = make_plan(task, model, training=training, **options)
    assert plan.training
    load_trainer(plan.training.trainer, plan.task.folder)  # fail before the folder is made
    run = start(plan, Path(out), progress or Progress())
    share()
    return run


def estimate(task: str | Path, model: Model | None = None, **options: Any) -> dict[str, Any]:
    """The calls, tokens and dollars that `evolve` would spend with these arguments. It calls no model."""
    return Estimate(make_plan(task, model, **options)).to_json()


def start(plan: Plan, out: Path, progress: Progress) -> Run:
    require_unused(out)
    Estimate(plan).notes()
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{out}: cannot be created ({error.strerror})") from error
    with locked(out):
        require_unused(out)
        try:
            _describe(plan, RunFolder(out))
            return _execute(plan, out, progress)
        except InputError:
            if not (out / "journal.jsonl").exists() or not (out / "journal.jsonl").stat().st_size:
                _clear(out)  # nothing was paid for, so the corrected command may use the same folder
            raise


def resume(
    run: str | Path,
    *,
    max_calls: int | None = None,
    max_cost: float | None = None,
    api_base: str | None = None,
    task: str | Path | None = None,
    progress: Progress | None = None,
) -> Run:
    """Continue a stopped run. No journalled call is made again. The caps are totals for the whole run.

    `task` says where the task folder is now, if it has moved.
    """
    stored = StoredRun(run)
    if stored.settings["training"] and is_follower():
        follow()
    else:
        _resume(stored, {"max_calls": max_calls, "max_cost": max_cost}, api_base, task, progress or Progress())
        if stored.settings["training"]:
            share()
    return Run(run)


def _resume(
    stored: StoredRun, caps: dict[str, Any], api_base: str | None, task: str | Path | None, progress: Progress
) -> None:
    run = stored.path
    with locked(run):
        summary = stored.summary if (stored.path / "summary.json").exists() else {}
        if summary.get("status") == "done":
            return
        if summary.get("rechecks"):
            raise InputError(
                f"{run}: was rechecked under new rules. Continue with: adaptevo evolve TASK --knowledge {run}"
            )
        plan = stored_plan(stored, task)
        settings = merged(plan.settings, caps)
        sunk = _sunk(plan, settings, Usage(**summary.get("detour", {})))
        plan = replace(plan, settings=settings, models=resolve_models(plan.models, {}, api_base), sunk=sunk)
        _write_settings(plan, RunFolder(stored.path))
        _execute(plan, run, progress)


def _sunk(plan: Plan, new: Settings, detour: Usage) -> Usage:
    """The part of a higher cap that went on ending the run under the old one. The search keeps what it had."""

    def part(old_cap: float | None, new_cap: float | None, was: float, spent: float) -> float:
        return was if old_cap is None or new_cap is None else max(min(max(spent, was), was + new_cap - old_cap), 0)

    calls = part(plan.settings.max_calls, new.max_calls, plan.sunk.calls, detour.calls)
    return Usage(int(calls), cost=part(plan.settings.max_cost, new.max_cost, plan.sunk.cost or 0, detour.cost or 0))


def stored_plan(stored: StoredRun, moved: str | Path | None = None) -> Plan:
    saved = stored.settings
    task = load_task(moved or saved["task"])
    if changed := [name for name, value in task.fingerprint().items() if value != saved["fingerprint"][name]]:
        raise InputError(
            f"{task.folder}: the {' and '.join(changed)} have changed since this run began. Restore them, or start a "
            f"new run from its knowledge: adaptevo evolve {task.folder} --knowledge {stored.path} --out NEW"
        )
    where = str(stored.path / "settings.json")
    training = saved["training"] and parse(TrainSettings, saved["training"], where)
    settings, models = parse(Settings, saved["settings"], where), parse(ModelsConfig, saved["models"], where)
    if (search := saved.get("search", 1)) not in EDITIONS:
        raise InputError(f"{where}: the run began with a later AdaptEvo. Upgrade AdaptEvo to continue it.")
    return Plan(
        task,
        settings,
        models,
        stored.versions(Knowledge)[0],
        stored.versions(Rubric)[0],
        training,
        search=search,
        sunk=Usage(**saved.get("sunk", {})),
    )


def _describe(plan: Plan, folder: RunFolder) -> None:
    """Store what reports and `decide` need, so that they work without the task folder. The settings come last."""
    train, test = plan.split
    sets = [("train", "", train), ("test", "", test), *(("test", name, t.cases) for name, t in plan.task.later.items())]
    folder.write_lines(
        "cases.jsonl",
        (
            {
                "id": c.id,
                "split": split,
                "test": name,
                "queue": c.queue,
                "text": c.input.as_text(),
                "label": c.label,
                "votes": c.votes,
            }
            for split, name, cases in sets
            for c in cases
        ),
    )
    folder.write("rules.json", {"queues": [asdict(queue) for queue in plan.task.queues.values()]})
    folder.save(plan.knowledge)
    folder.save(plan.rubric)
    _write_settings(plan, folder)


def _write_settings(plan: Plan, folder: RunFolder) -> None:
    models = {role: getattr(plan.models, role) for role in ROLES}
    folder.write(
        "settings.json",
        {
            "task": str(plan.task.file.resolve()),
            "fingerprint": plan.task.fingerprint(),
            "settings": plan.settings.model_dump(),
            "search": plan.search,
            "sunk": {"calls": plan.sunk.calls, "cost": plan.sunk.cost},
            "training": plan.training and plan.training.model_dump(),
            "models": {
                role: {**c.model_dump(), "style": "lean" if is_lean(c) else "full"} for role, c in models.items()
            },
            "task_config": plan.task.config.model_dump(exclude_unset=True, exclude={"models", "evolve", "train"}),
        },
    )


def _execute(plan: Plan, out: Path, progress: Progress) -> Run:
    folder = RunFolder(out)
    with open_studio(plan, progress, Journal(out / "journal.jsonl")) as studio:
        stages = (TrainingStages if plan.training else Stages)(plan, studio, folder)
        try:
            folder.write("summary.json", stages.summary("running", "running, or killed"))
            folder.write("summary.json", stages.run())
        except BaseException as error:
            full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            reason = (
                "interrupted" if isinstance(error, KeyboardInterrupt) else "the disk is full" if full else str(error)
            )
            with suppress(OSError):
                folder.write("summary.json", stages.summary("stopped", reason))
            if full:
                raise Stopped(reason) from error
            raise
        finally:
            folder.close()
    return Run(out)


def _clear(out: Path) -> None:
    for item in out.iterdir():
        if item.is_dir():
            shutil.rmtree(item)
        elif item.name != ".lock":
            item.unlink()
