"""The bundled task on a small local model."""

import itertools
from pathlib import Path
from typing import Any

from ..core.progress import Progress
from ..store.run import Run
from .evolve import evolve
from .tasks import EXAMPLES

DEMO_MODEL = "local/HuggingFaceTB/SmolLM2-360M-Instruct"


def demo(out: str | Path | None = None, *, progress: Progress | None = None, **options: Any) -> Run:
    """Run `evolve` on the marketplace example. Without `out`, it takes the first free folder under `runs/`."""
    names = (Path("runs") / ("demo" if number == 1 else f"demo-{number}") for number in itertools.count(1))
    out = out or next(name for name in names if not name.exists())
    if progress:
        progress.say(f"Evolving the marketplace example with {DEMO_MODEL}, into {out}.")
    return evolve(EXAMPLES / "marketplace", DEMO_MODEL, out=out, progress=progress, **options)
