"""Runs of the product on real small models."""

import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import adaptevo_evolve as api
from adaptevo_evolve.api.tasks import EXAMPLES

from .store import WORK, Json, measured

DEMO = EXAMPLES / "marketplace"
SEEDS = (0,)


def brief(results: Json) -> Json:
    def part(test: Json) -> Json:
        return {key: test[key] for key in ("cases", "unscored", "majority", "before", "after", "difference")}

    return {"test": part(results["test"]), "later": {name: part(test) for name, test in results["later"].items()}}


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
    return {**cost, **{key: summary[key] for key in ("calls", "knowledge", "evidence")}, **brief(summary)}


def demo(seeds: Sequence[int] = SEEDS) -> None:
    for seed in seeds:
        print(measured("demo", str(seed), partial(timed_command, WORK / f"demo-{seed}", "demo", "--seed", seed)))


def training() -> None:
    def run() -> Json:
        out, model = WORK / "train", "local/HuggingFaceTB/SmolLM2-135M-Instruct"
        return timed_command(out, "train", DEMO, "--model", model)

    print(measured("training", "two stages", run))
