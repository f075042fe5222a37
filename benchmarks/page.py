"""Fill docs/benchmarks.md from the stored results. Each table stands between two comments with its name."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean, median

from .arena import CONTESTANTS
from .real import DEMO_BUDGET
from .simulation import BUDGET, CASES, SMALLER_BUDGETS
from .store import Json, read

DOCS = Path(__file__).parents[1] / "docs"
NOISES = (0.0, 0.1, 0.2, 0.3)


def _table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [headers, ["---"] * len(headers), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines) if lines[2:] else "Not measured."


def _points(value: float) -> str:
    return f"{value * 100:.1f}"


def _change(test: Json, metric: str = "balanced") -> str:
    change = test["difference"][metric]
    return f"{change['value'] * 100:+.0f} ({change['low'] * 100:+.0f} to {change['high'] * 100:+.0f})"


def _moved(test: Json, metric: str) -> str:
    return f"{_points(test['before'][metric])} → {_points(test['after'][metric])}"


def _runs(rows: dict[str, Json]) -> str:
    def row(name: str, run: Json) -> list[object]:
        test, cost = run["test"], [f"{run['seconds'] / 60:.1f}", f"{run['gigabytes']:.1f}"]
        return [
            name,
            _moved(test, "balanced"),
            _change(test),
            _moved(test, "ela"),
            _points(test["majority"]),
            run["calls"],
            *cost,
        ]

    headers = ["Run", "Balanced", "Change (95% interval)", "ELA", "Majority", "Calls", "Minutes", "GB"]
    return _table(headers, [row(name, run) for name, run in rows.items()])


def _contest_rows(name: str) -> list[Json]:
    return [row for key, row in read("demo-contest").items() if key.split()[0] == name]


def _demo_contest() -> str:
    rows = []
    for name in CONTESTANTS:
        if runs := _contest_rows(name):
            spent = [f"{fmean(run[key] for run in runs):,.0f}" for key in ("calls", "tokens")]
            mean = fmean(run["test"]["after"]["balanced"] for run in runs)
            rows.append([name, _points(mean), ", ".join(_change(run["test"]) for run in runs), *spent])
    return _table(["Contestant", "Mean balanced", "Change for each seed (95% interval)", "Calls", "Tokens"], rows)


def _public() -> str:
    rows = []
    for key, row in read("public-contest").items():
        name, task = key.split()
        later = row["later"].get("changed")
        changed = f"{_points(later['after']['balanced'])}, {_change(later)}" if later else ""
        rows.append(
            [task, name, _points(row["test"]["after"]["balanced"]), _change(row["test"]), changed, row["calls"]]
        )
    return _table(["Task", "Contestant", "Balanced", "Change (95% interval)", "Under changed rules", "Calls"], rows)


def _simulated(settings: Sequence[tuple[str, float, int]]) -> str:
    found, rows = read("simulation"), []
    for name, noise, cases in settings:
        if row := found.get(f"{name} {noise} {cases}"):
            gain = f"{row['gain'] * 100:+.1f} ± {row['error'] * 100:.1f}"
            rows.append(
                [
                    name,
                    f"{noise:.0%}",
                    cases,
                    gain,
                    f"{row['harmed']} of {row['runs']}",
                    f"{row['calls']:,.0f}",
                    f"{row['tokens']:,.0f}",
                ]
            )
    return _table(["Contestant", "Noise", "Cases", "Gain ± standard error", "Runs harmed", "Calls", "Tokens"], rows)


def _paper() -> str:
    def both(test: Json) -> list[str]:
        return [f"{_points(test['after']['ela'])} / {_points(test['after']['bda'])}", _change(test, "ela")]

    headers = [
        "Configuration",
        "In period, ELA / BDA",
        "ELA change",
        "Out of period, ELA / BDA",
        "ELA change",
        "Entries",
    ]
    return _table(
        headers,
        [
            [name, *both(row["test"]), *both(row["later"]["changed"]), row["entries"]]
            for name, row in read("paper").items()
        ],
    )


def _targets() -> str:
    sim, rows = read("simulation"), []

    def add(target: str, figure: str, met: bool) -> None:
        rows.append([target, figure, "met" if met else "**missed**"])

    if (ours := _contest_rows("adaptevo")) and (theirs := _contest_rows("gepa")):
        mine, peer = (fmean(run["test"]["after"]["balanced"] for run in runs) for runs in (ours, theirs))
        half = fmean(run["at_half"]["balanced"] for run in ours)
        add("At least GEPA's gain, demo (real)", f"{_points(mine)} against {_points(peer)} balanced", mine >= peer)
        add(
            "GEPA's gain in half its calls, demo (real)",
            f"{_points(half)} by {DEMO_BUDGET // 2} calls, against {_points(peer)}",
            half >= peer,
        )
    public = read("public-contest")
    for task in (key.split()[1] for key in public if key.startswith("gepa")):
        mine, peer, placebo = (
            public[f"{name} {task}"]["test"]["after"]["balanced"] for name in ("adaptevo", "gepa", "placebo")
        )
        if max(mine, peer) > placebo:
            add(
                f"At least GEPA's gain, {task} (real)",
                f"{_points(mine)} against {_points(peer)} balanced",
                mine >= peer,
            )
    pairs = [
        (row, sim[key.replace("adaptevo", "gepa")])
        for key, row in sim.items()
        if key.replace("adaptevo ", "gepa ") in sim.keys() - {key}
    ]
    if read("budgets"):
        small = read("budgets")
        pairs += [(small[f"adaptevo {budget}"], small[f"gepa {budget}"]) for budget in SMALLER_BUDGETS]
        ahead = sum(ours["gain"] >= theirs["gain"] for ours, theirs in pairs)
        add("At least GEPA's gain (simulated)", f"in {ahead} of {len(pairs)} settings", ahead == len(pairs))
        half, peer = read("budgets")[f"adaptevo {BUDGET // 2}"]["gain"], sim[f"gepa 0.2 {CASES}"]["gain"]
        add(
            "GEPA's gain in half its calls (simulated, 20% noise)",
            f"+{_points(half)} by {BUDGET // 2:,} calls, against +{_points(peer)}",
            half >= peer,
        )
        mine, peer = (
            sim[f"{name} 0.2 {CASES}"]["gain"] / sim[f"{name} 0.0 {CASES}"]["gain"] for name in ("adaptevo", "gepa")
        )
        add(
            "80% of the gain kept at 20% noise, and more than GEPA (simulated)",
            f"{mine:.0%} against {peer:.0%}",
            mine >= 0.8 and mine > peer,
        )
    if safety := list(read("safety").values()):
        harmed, runs = (sum(row[key] for row in safety) for key in ("harmed", "runs"))
        add("At most 5 of 100 runs over a point worse (simulated, 150 cases)", f"{harmed} of {runs}", harmed <= 5)
    if engine := read("components").get("engine"):
        mine, single, served = engine.values()
        add(
            "Engine 5 times `generate`, and no slower than `serve` (real)",
            f"{mine / single:.1f} and {mine / served:.1f} times",
            mine >= max(5 * single, served),
        )
    return _table(["Target", "Measured", ""], rows)


def _parts() -> dict[str, str]:
    found = read("components")

    def rows(name: str) -> Iterable[tuple[str, Json]]:
        return found.get(name, {}).items()

    judge = found.get("judge", {})
    estimates = [
        [
            name,
            *(f"{row[key]['expected'] / row[key]['counted'] - 1:+.0%}" for key in ("calls", "cost")),
            "yes" if all(part["counted"] <= part["at_most"] for part in row.values()) else "**no**",
        ]
        for name, row in rows("estimates")
    ]
    return {
        "gate": _table(
            ["Candidate", "Accepted", "Share of the panel used"],
            [[k, f"{r['accepted']:.1%}", f"{r['share_of_panel']:.0%}"] for k, r in rows("gate")],
        ),
        "rubric-gate": _table(
            ["A check that", "Accepted"], [[k, f"{r['accepted']:.1%}"] for k, r in rows("rubric-gate")]
        ),
        "judge": _table(
            ["Dimension", "Repeat noise", "Defects ordered"],
            [
                [k.replace("_", " "), f"{r['noise']:.2f}", f"{r['accuracy']:.0%}"]
                for k, r in judge.get("dimensions", {}).items()
            ],
        ),
        "decoys": ", ".join(f"{kind} {share:.0%}" for kind, share in judge.get("decoys", {}).items()) + ".",
        "audit": _table(
            ["Seed", "Audit", "By entropy", "Random pick", "Audit over random"],
            [
                [k, r["audit"], r["entropy"], f"{r['random']:.0f}", f"{r['audit'] / r['random']:.1f}"]
                for k, r in rows("audit")
            ],
        ),
        "vision": _table(
            ["Cases", "ELA", "Majority"],
            [[r["cases"], _points(r["ela"]), _points(r["majority"])] for r in [found.get("vision")] if r],
        ),
        "compile": _table(
            ["Before", "After", "Calls"],
            [[_points(r["before"]), _points(r["after"]), r["calls"]] for r in [found.get("compile")] if r],
        ),
        "engine": _table(["Engine", "Requests a second"], [[k, f"{rate:.2f}"] for k, rate in rows("engine")]),
        "throughput": _table(["Measure", "Value"], [[k.replace("_", ", "), f"{v:.2f}"] for k, v in rows("throughput")]),
        "scale": _table(
            ["Cases", "Calls", "CPU seconds", "MB"],
            [[k, r["calls"], f"{r['cpu_seconds']:.0f}", f"{r['megabytes']:.0f}"] for k, r in rows("scale")],
        ),
        "estimates": _table(
            ["Task and seed", "Expected calls, off by", "Expected cost, off by", "Bounds held"], estimates
        ),
    }


def filled(text: str) -> str:
    demos, trained = read("demo"), read("training")
    gain = median([run["test"]["difference"]["balanced"]["value"] for run in demos.values()] or [0])
    alone = "".join(
        f"\n\nAfter the first stage alone, balanced accuracy is {_points(r['first_stage_alone']['balanced'])}."
        for r in trained.values()
    )
    main = ("adaptevo", "gepa")
    tables = {
        "targets": _targets(),
        "demo": _runs({f"seed {seed}": run for seed, run in demos.items()})
        + f"\n\nThe median gain is {_points(gain)} points.",
        "demo-contest": _demo_contest(),
        "norms": _runs(read("norms-run")),
        "public": _public(),
        "simulated-contest": _simulated([(name, 0.2, CASES) for name in CONTESTANTS]),
        "simulated-noise": _simulated(
            [(x, n, c) for n, c in [(0.0, CASES), (0.1, CASES), (0.3, CASES), (0.2, 150), (0.2, 2400)] for x in main]
        ),
        "simulated-budgets": _table(
            ["Contestant and budget", "Gain ± standard error", "Calls"],
            [
                [key, f"{row['gain'] * 100:+.1f} ± {row['error'] * 100:.1f}", f"{row['calls']:,.0f}"]
                for key, row in read("budgets").items()
            ],
        ),
        "training": _runs(trained) + alone,
        "paper": _paper(),
        **_parts(),
    }
    return re.sub(
        r"(<!-- ([\w-]+) -->\n).*?(<!-- end -->)",
        lambda found: f"{found[1]}{tables[found[2]]}\n{found[3]}",
        text,
        flags=re.S,
    )


def _plot() -> None:
    from matplotlib.figure import Figure

    sim, figure = read("simulation"), Figure(figsize=(9, 3.3), layout="constrained")
    by_calls, by_noise = figure.subplots(1, 2, sharey=True)
    by_calls.set(xlabel="Model calls", ylabel="Gain, points", title="Simulation at 20% noise")
    for name, title in (("adaptevo", "AdaptEvo"), ("gepa", "GEPA")):
        rows = [*(read("budgets")[f"{name} {budget}"] for budget in SMALLER_BUDGETS), sim[f"{name} 0.2 {CASES}"]]
        gains, errors = ([row[key] * 100 for row in rows] for key in ("gain", "error"))
        by_calls.errorbar([row["calls"] for row in rows], gains, errors, marker="o", label=title)
        rows = [sim[f"{name} {noise} {CASES}"] for noise in NOISES]
        by_noise.errorbar(
            [f"{noise:.0%}" for noise in NOISES],
            *([row[key] * 100 for row in rows] for key in ("gain", "error")),
            marker="o",
            label=title,
        )
    by_noise.set(xlabel="Reference noise", title=f"Simulation at {BUDGET:,} calls", ylim=(0, 32))
    for axes in (by_calls, by_noise):
        axes.legend(frameon=False, loc="lower right")
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "simulation.png", dpi=110)


def write_page() -> None:
    path = DOCS / "benchmarks.md"
    path.write_text(filled(path.read_text("utf-8")), "utf-8")
    _plot()
