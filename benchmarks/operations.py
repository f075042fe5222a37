"""AdaptEvo's own speed, memory and estimates, against stand-in models."""

import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from statistics import median

import adaptevo_evolve as api

from .data import write_task
from .fakes import topics
from .fakes.claims import claims_model
from .fakes.server import FakeServer, Reply
from .store import WORK, Json

DELAY, IN_FLIGHT = 0.5, 64
MODEL = "openai/gpt-4o-mini"  # only its name: the server is scripted


def _serve(delay: float, urls: multiprocessing.Queue) -> None:
    with FakeServer(lambda body: Reply(topics.topics_model(body), delay=delay)) as server:
        server.requests = server.headers = deque(maxlen=1)
        urls.put(server.url)
        time.sleep(3600)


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
    return write_task(_fresh(f"topics-{cases}"), topics.RULES, topics.cases(cases, seed), settings)


def _fresh(name: str) -> Path:
    shutil.rmtree(WORK / name, ignore_errors=True)
    return WORK / name


def throughput() -> Json:
    """The share of the ideal rate of 128 calls a second, on 3,400 cases. Reading the task is included."""
    task, shares = _task(3400), {}
    with _server(DELAY) as url:
        options = {"api_base": url, "concurrency": IN_FLIGHT}
        jobs = {
            "rolling out": lambda: api.evaluate(task, MODEL, cases=task / "cases.jsonl", **options)["calls"],
            "whole evolve": lambda: api.evolve(task, MODEL, out=_fresh("throughput"), **options).summary["calls"],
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
        for cases in (10_000, 30_000, 100_000):
            out = _fresh("scale")
            results[str(cases)] = _measure(
                "evolve", _task(cases), "--model", MODEL, "--api-base", url, "--precedents", "on", "--out", out
            )
            results[str(cases)]["calls"] = json.loads((out / "summary.json").read_text("utf-8"))["calls"]
    return results


class Waves(api.Progress):
    """Counts the batches of calls that wait on one another."""

    def __init__(self) -> None:
        self.titles: list[str] = []

    def bar(self, title: str, total: int) -> AbstractContextManager:
        self.titles.append(title)
        return super().bar(title, total)


def estimates() -> Json:
    """The dry run beside a counted run, at $1 and $4 for a million input and output tokens."""
    results, prices = {}, {"input_price": 1.0, "output_price": 4.0}
    runs = {
        "claims": (api.init(_fresh("claims"), example="claims"), claims_model),
        **{f"{cases:,} made-up cases": (_task(cases), topics.topics_model) for cases in (200, 600, 3400)},
    }
    for name, (task, model) in runs.items():
        with FakeServer(model) as server:
            options, waves = {"api_base": server.url, **prices}, Waves()
            guess = api.estimate(task, MODEL, **options)
            counted = api.evolve(task, MODEL, out=_fresh("estimate"), progress=waves, **options).summary
        results[name] = {key: {**guess[key], "counted": counted[key]} for key in ("calls", "cost")}
        results[name]["waves"] = len(waves.titles)
    return results
