"""Fill docs/benchmarks.md from the stored results. Each table stands between two comments with its name."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean, median

from .arena import CONTESTANTS
from .paper import CONFIGURATIONS
from .plot import plot
from .real import PUBLIC_CONTESTANTS
from .simulation import CASES
from .store import Json, read
from .targets import contest_rows, targets

DOCS = Path(__file__).parents[1] / "docs"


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


def _demo_contest() -> str:
    rows = []
    for name in CONTESTANTS:
        if runs := contest_rows(name):
            spent = [f"{fmean(run[key] for run in runs):,.0f}" for key in ("calls", "tokens")]
            mean = fmean(run["test"]["after"]["balanced"] for run in runs)
            rows.append([name, _points(mean), ", ".join(_change(run["test"]) for run in runs), *spent])
    return _table(["Contestant", "Mean balanced", "Change for each seed (95% interval)", "Calls", "Tokens"], rows)


def _public() -> str:
    found, rows = read("public-contest"), []
    for task in dict.fromkeys(key.split()[1] for key in found):
        rows.append([task, "majority", _points(found[f"rules-alone {task}"]["test"]["majority"]), "", "", 0])
        for name in PUBLIC_CONTESTANTS:
            if row := found.get(f"{name} {task}"):
                test, later = row["test"], row["later"].get("changed")
                changed = f"{_points(later['after']['balanced'])}, {_change(later)}" if later else ""
                rows.append([task, name, _points(test["after"]["balanced"]), _change(test), changed, row["calls"]])
    return _table(["Task", "Contestant", "Balanced", "Change (95% interval)", "Under changed rules", "Calls"], rows)


def _gain(row: Json) -> str:
    return f"{row['gain'] * 100:+.1f} ± {row['error'] * 100:.1f}"


def _variations(results: str, heading: str) -> str:
    """Rows whose key is a contestant and then a setting, with each setting's together."""
    rows = [
        [
            ", ".join(key.split()[1:]),
            key.split()[0],
            _gain(row),
            f"{row['harmed']} of {row['runs']}",
            f"{row['calls']:,.0f}",
        ]
        for key, row in read(results).items()
    ]
    settings = [row[0] for row in rows]
    headers = [heading, "Contestant", "Gain ± standard error", "Runs harmed", "Calls"]
    return _table(headers, sorted(rows, key=lambda row: settings.index(row[0])))


def _simulated(settings: Sequence[tuple[str, float, int]]) -> str:
    found, rows = read("simulation"), []
    for name, noise, cases in settings:
        if row := found.get(f"{name} {noise} {cases}"):
            rows.append(
                [
                    name,
                    f"{noise:.0%}",
                    cases,
                    _gain(row),
                    f"{row['harmed']} of {row['runs']}",
                    f"{row['calls']:,.0f}",
                    f"{row['tokens']:,.0f}",
                ]
            )
    return _table(["Contestant", "Noise", "Cases", "Gain ± standard error", "Runs harmed", "Calls", "Tokens"], rows)


def _paper() -> str:
    def cells(tests: list[Json]) -> list[str]:
        ela, bda = (_points(fmean(test["after"][metric] for test in tests)) for metric in ("ela", "bda"))
        return [f"{ela} / {bda}", ", ".join(_change(test, "ela") for test in tests)]

    rows = []
    for name in CONFIGURATIONS:
        if runs := [row for key, row in read("paper").items() if key.split()[0] == name]:
            periods = [run["test"] for run in runs], [run["later"]["changed"] for run in runs]
            rows.append([name, *cells(periods[0]), *cells(periods[1]), ", ".join(str(run["entries"]) for run in runs)])
    change = "ELA change for each seed"
    return _table(
        ["Configuration", "In period, ELA / BDA", change, "Out of period, ELA / BDA", change, "Entries"], rows
    )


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
        "targets": _table(["Target", "Measured", "Command", ""], targets()),
        "demo": _runs({f"seed {seed}": run for seed, run in demos.items()})
        + f"\n\nThe median gain is {_points(gain)} points.",
        "demo-contest": _demo_contest(),
        "norms": _runs(read("norms-run")),
        "public": _public(),
        "simulated-contest": _simulated([(name, 0.2, CASES) for name in CONTESTANTS]),
        "simulated-noise": _simulated(
            [(x, n, c) for n, c in [(0.0, CASES), (0.1, CASES), (0.3, CASES), (0.2, 150), (0.2, 2400)] for x in main]
        ),
        "simulated-budgets": _variations("budgets", "Budget"),
        "simulated-worlds": _variations("worlds", "World and cases"),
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


def write_page() -> None:
    path = DOCS / "benchmarks.md"
    path.write_text(filled(path.read_text("utf-8")), "utf-8")
    plot(DOCS / "simulation.png")
