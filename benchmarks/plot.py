"""Gain against calls and against noise, from the stored simulation results."""

from pathlib import Path

from .simulation import BUDGET, CASES, NOISES, SMALLER_BUDGETS
from .store import read


def plot(path: Path) -> None:
    from matplotlib.figure import Figure

    sim, figure = read("simulation"), Figure(figsize=(9, 3.3), layout="constrained")
    by_calls, by_noise = figure.subplots(1, 2, sharey=True)
    for name, title in (("adaptevo", "AdaptEvo"), ("gepa", "GEPA")):
        budgets = [*(read("budgets")[f"{name} {budget}"] for budget in SMALLER_BUDGETS), sim[f"{name} 0.2 {CASES}"]]
        noises = [sim[f"{name} {noise} {CASES}"] for noise in NOISES]
        for axes, places, rows in (
            (by_calls, [row["calls"] for row in budgets], budgets),
            (by_noise, [f"{noise:.0%}" for noise in NOISES], noises),
        ):
            gains, errors = ([row[key] * 100 for row in rows] for key in ("gain", "error"))
            axes.errorbar(places, gains, errors, marker="o", label=title)
    by_calls.set(xlabel="Model calls made", ylabel="Gain, points", title="Simulation at 20% noise", xlim=(0, None))
    by_noise.set(xlabel="Reference noise", title=f"Simulation with {BUDGET:,} calls allowed", ylim=(0, 32))
    for axes in (by_calls, by_noise):
        axes.legend(frameon=False, loc="lower right")
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
