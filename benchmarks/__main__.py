"""`python -m benchmarks`. Each command stores its results under `benchmarks/results/`, and skips those it has."""

import json
import logging
import os
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from adaptevo_evolve.ui.cli.app import with_exit_codes
from adaptevo_evolve.ui.console import table

from . import components, gates, operations, paper, real, simulation
from .arena import CONTESTANTS
from .fakes.world import WORLDS
from .store import measured

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
DataDir = Annotated[Path | None, typer.Option(help="Read the public data from here in place of downloading it.")]
Names = Annotated[list[str] | None, typer.Option("--only", help="Run only this contestant.")]


@app.command()
def simulate(
    seed: int = 0,
    noise: float = 0.2,
    cases: int = simulation.CASES,
    budget: int = simulation.BUDGET,
    world: Annotated[str, typer.Option(help=", ".join(WORLDS))] = "usual",
    only: Names = None,
    as_json: Annotated[bool, typer.Option("--json")] = False,
) -> None:
    """Every contestant in one simulated world. Stores nothing."""
    if world not in WORLDS:
        raise typer.BadParameter(f"choose from {', '.join(WORLDS)}", param_hint="--world")
    rows = simulation.simulate(seed, noise, cases, budget, only or CONTESTANTS, world)
    if as_json:
        print(json.dumps([{key: row[key] for key in ("optimizer", "gain", "calls")} for row in rows]))
    else:
        table(
            ["Optimizer", "Gain, points", "Calls"],
            [[r["optimizer"], f"{r['gain'] * 100:+.1f}", r["calls"]] for r in rows],
        )


@app.command()
@with_exit_codes
def hosted(
    task: Path,
    model: Annotated[str, typer.Option()],
    max_cost: Annotated[float, typer.Option(help="Dollars, for all contestants and tests together.")],
    budget: Annotated[int, typer.Option(help="Calls for each contestant.")] = 1000,
    out: Path = Path("runs/comparison"),
    reflect_model: str | None = None,
    api_base: str | None = None,
    input_price: float | None = None,
    output_price: float | None = None,
    seed: int = 0,
) -> None:
    """Run the comparison on your own task and models. Run it again to go on after a stop."""
    options = {
        "reflect_model": reflect_model,
        "api_base": api_base,
        "input_price": input_price,
        "output_price": output_price,
    }
    rows = real.hosted(task, model, budget, max_cost, out, seed=seed, **options)
    figures = [
        [r["optimizer"], r["calls"], r["tokens"], *(f"{r['test']['after'][m]:.1%}" for m in ("ela", "balanced"))]
        for r in rows
    ]
    table(["Optimizer", "Calls", "Tokens", "ELA", "Balanced"], figures)


@app.command()
def contest(seed: list[int] | None = None, only: Names = None) -> None:
    """Every contestant on the demo task, with SmolLM2-360M."""
    real.demo_contest(seed or real.SEEDS, only)


@app.command()
def public(tasks: list[str], data_dir: DataDir = None, only: Names = None) -> None:
    """Four contestants on judging_norms, hatecheck, hearsay, diversity_1 to _5 or diversity_2-5, with SmolLM2-1.7B."""
    real.public_contest(tasks, data_dir, only or real.PUBLIC_CONTESTANTS)


@app.command("paper")
def paper_table(seed: list[int] | None = None) -> None:
    """The paper's six configurations, in miniature."""
    paper.table(seed or paper.SEEDS)


@app.command()
def norms(data_dir: DataDir = None) -> None:
    """`adaptevo evolve` on judging_norms, with SmolLM2-1.7B."""
    real.norms_run(data_dir)


@app.command()
def audit(data_dir: DataDir = None) -> None:
    """How many wrong references the audit finds in judging_norms."""
    print(measured("components", "audit", lambda: components.audit(data_dir)))


@app.command()
def docs() -> None:
    """Write the tables and the plot of docs/benchmarks.md from the stored results."""
    from .page import write_page

    write_page()


_PARTS = {
    "gate": lambda: gates.knowledge_gate(range(1000)),
    "rubric-gate": lambda: gates.rubric_gate(range(200)),
    "judge": components.judge,
    "vision": components.vision,
    "compile": components.compiled,
    "engine": components.engine,
    "throughput": operations.throughput,
    "scale": operations.scale,
    "estimates": operations.estimates,
}


@app.command(help=f"Measure single parts: {', '.join(_PARTS)}.")
def part(names: list[str]) -> None:
    if len(names) == 1:
        print(measured("components", names[0], _PARTS[names[0]]))
        return
    for name in names:  # a child process is charged with its parent's peak memory, so no part may follow another
        subprocess.run([sys.executable, "-m", "benchmarks", "part", name], check=True)


app.command("sweep", help="The simulation over seeds, noise and numbers of cases.")(simulation.sweep)
app.command("demo", help="`adaptevo demo` over three seeds, with time and memory.")(lambda: real.demo())
app.command("training", help="Two stages of `adaptevo train` on the demo task.")(real.training)

if __name__ == "__main__":
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    logging.getLogger("dspy.clients.lm").setLevel(logging.ERROR)
    app()
