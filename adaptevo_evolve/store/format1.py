"""Open a run that the first release wrote. It saved no state: resuming replayed a search that no longer exists."""

from dataclasses import asdict

from ..core.settings import Settings
from ..core.text import Json
from ..search.outcome import Evidence


def settings(stored: Settings) -> Settings:
    """It stored every default. Its `alpha` stays, so it still ships only what is proved."""
    return stored.model_copy(update={**dict.fromkeys(stored.unused()), "rounds": min(stored.rounds, 2)})


def evidence(summary: Json, stored: Settings) -> Evidence:
    """It accepted only what passed its gate, unless the gate was off."""
    if not summary["knowledge"]["changed"]:
        return Evidence(reason=summary["stop_reason"])
    if not stored.gate:
        return Evidence("untested", "knowledge", "the gate was off")
    return Evidence("proved", "knowledge", "it passed a test on validation cases that the proposer never saw")


def summary(old: Json, stored: Settings) -> Json:
    return {"evidence": asdict(evidence(old, stored)), "precedents": 0, "gaps": [], **old}
