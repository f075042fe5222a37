"""Results as JSON. Each row is saved when it is measured, so a stopped benchmark goes on from there."""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import filelock

from adaptevo_evolve.data.files import write_json

RESULTS = Path(__file__).parent / "results"
WORK = Path(__file__).parent / "work"
SMALL, MEDIUM, LARGE = (f"local/HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M", "1.7B"))
Json = dict[str, Any]


def read(name: str, folder: Path = RESULTS) -> Json:
    path = folder / f"{name}.json"
    return json.loads(path.read_text("utf-8")) if path.exists() else {}


def save(name: str, results: Json, folder: Path = RESULTS) -> Json:
    rounded = json.loads(json.dumps(results), parse_float=lambda text: round(float(text), 5))
    write_json(folder / f"{name}.json", rounded)
    return rounded


def measured(name: str, key: str, measure: Callable[[], Json], folder: Path = RESULTS) -> Json:
    """The stored row, or a new measurement. Delete a row or its file to measure again."""
    if key not in read(name, folder):
        row = measure()
        folder.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(Path(tempfile.gettempdir()) / f"adaptevo-{name}.lock"):  # benchmarks run side by side
            save(name, {**read(name, folder), key: row}, folder)
    return read(name, folder)[key]
