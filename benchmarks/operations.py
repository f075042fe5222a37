"""AdaptEvo's own speed, memory and estimates, against stand-in models."""

import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import dspy

import adaptevo_evolve as api
from adaptevo_evolve.api.tasks import EXAMPLES

from .data import write_task
from .fakes.claims import claims_model
from .fakes.server import FakeServer, Reply
from .fakes.world import RULES, World
from .store import WORK, Json

DELAY, IN_FLIGHT = 0.5, 64


def _serve(delay: float, urls: multiprocessing.Queue) -> None:
    world = World(0)

    with FakeServer(lambda body: Reply(world.answer(body), delay=delay)) as server:
        urls.put(server.url)
        time.sleep(1800)


@contextmanager
def _server(delay: float) -> Iterator[str]:
    """In a process of its own, so that its work is not counted as ours."""
    urls = multiprocessing.Queue()
    process = multiprocessing.Process(target=_serve, args=(delay, urls), daemon=True)
    process.start()
    try:
        yield urls.get(timeout=60)
    finally:
        process.kill()


def _task(cases: int, seed: int = 0) -> Path:
    settings = 'pass_label = "allowed"\n[evolve]\nevolve_rubric = false'
    return write_task(WORK / "tasks" / f"world-{cases}", RULES, World(seed).cases(cases, 0.1), settings)


def _fresh(name: str) -> Path:
    shutil.rmtree(WORK / name, ignore_errors=True)
    return WORK / name


def throughput() -> Json:
    """The share of the ideal rate of 128 calls a second, on 3,400 cases. Reading the task is included."""
    task, shares = _task(3400), {}
    with _server(DELAY) as url:
        options = {"api_base": url, "concurrency": IN_FLIGHT}
        jobs = {
            "rolling out": lambda: api.evaluate(task, "openai/m", cases=task / "cases.jsonl", **options)["calls"],
            "whole evolve": lambda: api.evolve(task, "openai/m", out=_fresh("throughput"), **options).summary["calls"],
        }
        assert api.evaluate and api.evolve  # import them before the clock starts
        for name, job in jobs.items():
            start = time.monotonic()
            calls, seconds = job(), time.monotonic() - start
            shares[name] = calls * DELAY / IN_FLIGHT / seconds
            print(f"{name}: {calls} calls in {seconds:.0f} s", file=sys.stderr)
    return {**shares, "help_seconds": median(_measure("--help")["seconds"] for _ in range(5))}


def _measure(*arguments: object) -> Json:
    start = time.monotonic()
    process = subprocess.Popen(
        [sys.executable, "-m", "adaptevo_evolve", *map(str, arguments)], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return {
        "seconds": time.monotonic() - start,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "megabytes": usage.ru_maxrss / 1e3,
    }


def scale() -> Json:
    results = {}
    with _server(0) as url:
        for cases in (3400, 34_000):
            out = _fresh("scale")
            results[str(cases)] = _measure(
                "evolve", _task(cases), "--model", "openai/m", "--api-base", url, "--out", out
            )
            results[str(cases)]["calls"] = json.loads((out / "summary.json").read_text("utf-8"))["calls"]
    return results


def estimates(seeds: range = range(3)) -> Json:
    """The dry run beside a counted run, at $1 and $4 for a million input and output tokens."""
    results, prices = {}, {"input_price": 1.0, "output_price": 4.0}
    with FakeServer(claims_model) as server:
        for seed in seeds:
            runs = {
                "claims": (EXAMPLES / "claims", "openai/m", {"api_base": server.url}),
                "simulated, 600 cases": (_task(600, seed), dspy.LM("simulated/m", engine=World(seed)), {}),
                "simulated, 3,400 cases": (_task(3400, seed), dspy.LM("simulated/m", engine=World(seed)), {}),
            }
            for name, (task, model, options) in runs.items():
                guess = api.estimate(task, model, seed=seed, **options, **prices)
                counted = api.evolve(task, model, out=_fresh("estimate"), seed=seed, **options, **prices).summary
                results[f"{name} {seed}"] = {key: {**guess[key], "counted": counted[key]} for key in ("calls", "cost")}
    return results
