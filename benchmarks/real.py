"""Runs of the product, and contests, on real small models."""

import json
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import adaptevo_evolve as api
from adaptevo_evolve.api.plan import make_plan
from adaptevo_evolve.api.tasks import EXAMPLES

from .arena import brief, contest_row, contestants
from .data import public_task
from .store import LARGE, MEDIUM, WORK, Json, measured

DEMO = EXAMPLES / "marketplace"
DEMO_BUDGET = 600
SEEDS = (0, 1, 2)
PUBLIC = {"train": 120, "test": 40, "budget": 160}
PUBLIC_CONTESTANTS = ("rules-alone", "placebo", "gepa", "adaptevo")
KNOWLEDGE = Path(__file__).parents[1] / "knowledge"


def timed_command(out: Path, *arguments: object) -> Json:
    """Run the `adaptevo` command in a process of its own. The memory is the largest of any such process so far."""
    shutil.rmtree(out, ignore_errors=True)
    start = time.monotonic()
    command = [sys.executable, "-m", "adaptevo_evolve", *map(str, arguments), "--out", str(out)]
    subprocess.run(command, stdout=sys.stderr, check=True)
    summary = api.Run(out).summary
    cost = {
        "seconds": time.monotonic() - start,
        "gigabytes": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6,
    }
    return {**cost, **{key: summary[key] for key in ("calls", "stop_reason", "knowledge", "rubric")}, **brief(summary)}


def _keep(knowledge: api.Knowledge, name: str, command: str) -> None:
    if knowledge.entries:
        (KNOWLEDGE / f"{name}.md").write_text(f"{knowledge.to_markdown()}\n<!-- Made by: {command} -->\n", "utf-8")


def demo(seeds: Sequence[int] = SEEDS) -> None:
    for seed in seeds:

        def run(seed: int = seed) -> Json:
            row = timed_command(WORK / f"demo-{seed}", "demo", "--seed", seed)
            _keep(api.Run(WORK / f"demo-{seed}").knowledge, f"marketplace-seed-{seed}", f"adaptevo demo --seed {seed}")
            return row

        print(measured("demo", str(seed), run))


def _journal(name: str, earlier_run: Path) -> Path:
    """Replies of an earlier run of the same model need not be computed again. They are still counted."""
    path = WORK / f"{name}.jsonl"
    if not path.exists() and (earlier_run / "journal.jsonl").exists():
        shutil.copyfile(earlier_run / "journal.jsonl", path)
    return path


def demo_contest(seeds: Sequence[int] = SEEDS, names: Sequence[str] | None = None) -> None:
    _loaded = api.language_model(MEDIUM)
    for seed in seeds:
        plan, journal = make_plan(DEMO, MEDIUM, seed=seed), _journal(f"contest-{seed}", WORK / f"demo-{seed}")
        for name in names or contestants(plan):
            row = measured("demo-contest", f"{name} {seed}", lambda: contest_row(name, plan, DEMO_BUDGET, journal)[0])  # noqa: B023
            print(name, seed, row["calls"], row["test"]["after"], flush=True)


def _public_task(name: str, data_dir: Path | None) -> Path:
    task = public_task(name, data_dir, 0, PUBLIC["train"], PUBLIC["test"])
    with (task / "task.toml").open("r+", encoding="utf-8") as file:
        settings = file.read().replace("[evolve]", "[evolve]\nproposals = 2\nrounds = 1")  # for speed
        file.seek(0)
        file.write(settings)
    return task


def norms_run(data_dir: Path | None) -> None:
    task = _public_task("judging_norms", data_dir)
    print(
        measured("norms-run", "evolve", lambda: timed_command(WORK / "judging_norms", "evolve", task, "--model", LARGE))
    )


def public_contest(tasks: Sequence[str], data_dir: Path | None, names: Sequence[str] = PUBLIC_CONTESTANTS) -> None:
    _loaded = api.language_model(LARGE)
    for task in tasks:
        plan, journal = make_plan(_public_task(task, data_dir), LARGE), _journal(f"contest-{task}", WORK / task)
        for name in names:

            def run(name: str = name, task: str = task) -> Json:
                row, knowledge = contest_row(name, plan, PUBLIC["budget"], journal, also_half=False)  # noqa: B023
                if name == "adaptevo" and task not in ("judging_norms", "hatecheck"):
                    _keep(knowledge, task, f"python -m benchmarks public {task}")
                return row

            row = measured("public-contest", f"{name} {task}", run)
            print(name, task, row["calls"], row["test"]["after"], flush=True)


def training() -> None:
    def run() -> Json:
        out, model = WORK / "train", "local/HuggingFaceTB/SmolLM2-135M-Instruct"
        row = timed_command(out, "train", DEMO, "--model", model)
        first = api.Run(out).summary["training"][0]["policy"]
        return {**row, "first_stage_alone": api.evaluate(DEMO, first)["test"]["after"]}

    print(measured("training", "two stages", run))


def hosted(task: Path, model: str, budget: int, max_cost: float, out: Path, **options: object) -> list[Json]:
    """Every contestant on the user's own task and models. One journal holds all calls, so the cap covers them all."""
    plan = make_plan(task, model, max_cost=max_cost, **options)
    identity = {"fingerprint": plan.task.fingerprint(), "models": plan.models.model_dump(), "seed": plan.settings.seed}
    if measured("comparison", "settings", lambda: {**identity, "budget": budget}, out) != json.loads(
        json.dumps({**identity, "budget": budget})
    ):
        raise api.InputError(f"{out}: holds a comparison with other settings. Choose another --out.")
    rows = []
    for name in contestants(plan):
        row = measured(
            "comparison",
            name,
            lambda name=name: contest_row(name, plan, budget, out / "journal.jsonl", max_cost)[0],
            out,
        )
        rows.append({"optimizer": name, **row})
    return rows
