"""Each target against the stored results. A target with no result has no row."""

from collections.abc import Iterator
from statistics import fmean

from .real import DEMO_BUDGET
from .simulation import BUDGET, CASES, SMALLER_BUDGETS
from .store import Json, read

Finding = tuple[str, str, bool]


def contest_rows(name: str) -> list[Json]:
    return [row for key, row in read("demo-contest").items() if key.split()[0] == name]


def _demo() -> Iterator[Finding]:
    if (ours := contest_rows("adaptevo")) and (theirs := contest_rows("gepa")):
        mine, peer = (fmean(run["test"]["after"]["balanced"] for run in runs) * 100 for runs in (ours, theirs))
        half = fmean(run["at_half"]["balanced"] for run in ours) * 100
        yield "At least GEPA's gain, demo (real)", f"{mine:.1f} against {peer:.1f} balanced", mine >= peer
        figure = f"{half:.1f} by {DEMO_BUDGET // 2} calls, against {peer:.1f}"
        yield "GEPA's gain in half its calls, demo (real)", figure, half >= peer


def _public() -> Iterator[Finding]:
    """The target holds only where one of the two beats the placebo."""
    found = {key: row["test"]["after"]["balanced"] * 100 for key, row in read("public-contest").items()}
    for task in (key.split()[1] for key in found if key.startswith("adaptevo")):
        mine, peer, placebo = (found[f"{name} {task}"] for name in ("adaptevo", "gepa", "placebo"))
        if max(mine, peer) > placebo:
            yield f"At least GEPA's gain, {task} (real)", f"{mine:.1f} against {peer:.1f} balanced", mine >= peer


def _simulated() -> Iterator[Finding]:
    found = {**read("simulation"), **read("budgets"), **read("worlds")}
    gain = {key: row["gain"] * 100 for key, row in found.items()}
    if safety := list(read("safety").values()):  # the sweep measures these last
        settings = [key.removeprefix("gepa ") for key in gain if key.startswith("gepa ")]
        ahead = sum(gain[f"adaptevo {setting}"] >= gain[f"gepa {setting}"] for setting in settings)
        yield "At least GEPA's gain (simulated)", f"in {ahead} of {len(settings)} settings", ahead == len(settings)
        final = gain[f"gepa 0.2 {CASES}"]
        for budget in reversed(SMALLER_BUDGETS):
            mine, share = gain[f"adaptevo {budget}"], {2: "half", 4: "a quarter of"}[BUDGET // budget]
            figure = f"{mine:+.1f} by {budget:,} calls, against {final:+.1f}"
            yield f"GEPA's gain in {share} its calls (simulated, 20% noise)", figure, mine >= final
        mine, peer = (gain[f"{name} 0.2 {CASES}"] / gain[f"{name} 0.0 {CASES}"] for name in ("adaptevo", "gepa"))
        target = "80% of the gain kept at 20% noise, and more than GEPA (simulated)"
        yield target, f"{mine:.0%} against {peer:.0%}", mine >= 0.8 and mine > peer
        harmed, runs = (sum(row[key] for row in safety) for key in ("harmed", "runs"))
        yield "At most 5 of 100 runs over a point worse (simulated, 150 cases)", f"{harmed} of {runs}", harmed <= 5


def _engine() -> Iterator[Finding]:
    if engine := read("components").get("engine"):
        mine, single, served = engine.values()
        figure = f"{mine / single:.1f} and {mine / served:.1f} times"
        yield "Engine 5 times `generate`, and no slower than `serve` (real)", figure, mine >= max(5 * single, served)


def targets() -> list[list[str]]:
    commands = {"contest": _demo, "public": _public, "sweep": _simulated, "part engine": _engine}
    return [
        [target, figure, f"`{command}`", "met" if met else "**missed**"]
        for command, findings in commands.items()
        for target, figure, met in findings()
    ]
