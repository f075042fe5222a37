"""Make and check task folders. Nothing here calls a model."""

import json
import shutil
from collections import Counter
from pathlib import Path
from typing import Any

from ..agents.tools import load_object, load_tools
from ..core.errors import InputError
from ..core.settings import suggest
from ..data.files import write_text
from ..data.tables import HUB_PREFIX
from ..data.task import Task, load_task
from .preflight import check_objective, starting_guidance

EXAMPLES = Path(__file__).parents[1] / "examples"
_RULES = """Say here what is being decided, and any rule that holds for every label.

## allowed
Nothing below applies.

## spam
Write each label's rule under a heading with its name, with its conditions and exceptions.
"""
_CASES = "text,label\nReplace these rows with a few hundred of your own.,allowed\nBuy followers now!,spam\n"


def init(
    folder: str | Path,
    *,
    rules: str | Path | None = None,
    cases: str | Path | None = None,
    example: str | None = None,
    pass_label: str | None = None,
    columns: dict[str, str] | None = None,
) -> Path:
    """Make a task folder: from your files, from a bundled example, or as a template. It overwrites nothing."""
    folder = Path(folder)
    if (folder / "task.toml").exists() or folder.is_file():
        raise InputError(
            f"{folder}: already {'holds a task' if folder.is_dir() else 'exists as a file'}. Nothing was changed."
        )
    if example is not None:
        if rules or cases:
            raise InputError("give either --example, or --rules and --cases")
        if example not in (known := sorted(path.parent.name for path in EXAMPLES.glob("*/task.toml"))):
            raise InputError(f"there is no example '{example}'{suggest(example, known)}")
        _copy_in(folder, [path for path in (EXAMPLES / example).iterdir() if path.is_file()])
        return folder
    if (rules is None) != (cases is None):
        raise InputError("give both --rules and --cases, or neither for a template")
    if rules is None or cases is None:
        _copy_in(folder, [], ("rules.md", _RULES), ("cases.csv", _CASES))
        names, pass_label = ["rules.md", "cases.csv"], "allowed"
    else:
        on_hub = str(cases).startswith(HUB_PREFIX)
        _copy_in(folder, [Path(rules), *([] if on_hub else [Path(cases)])])
        names = [Path(rules).name, str(cases) if on_hub else Path(cases).name]
    lines = [f"rules = {_quoted(names[0])}", f"cases = {_quoted(names[1])}"]
    lines.append(
        f"pass_label = {_quoted(pass_label)}"
        if pass_label
        else '# pass_label = "the label that means no rule is broken"'
    )
    if columns:
        lines += ["", "[columns]", *(f"{role} = {_quoted(name)}" for role, name in columns.items())]
    write_text(folder / "task.toml", "\n".join(lines) + "\n")
    return folder


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _copy_in(folder: Path, sources: list[Path], *texts: tuple[str, str]) -> None:
    if missing := next((source for source in sources if not source.exists()), None):
        raise InputError(f"{missing}: no such file")
    sources = [source for source in sources if source.resolve() != (folder / source.name).resolve()]
    names = [*(source.name for source in sources), *(name for name, _ in texts)]
    if taken := next((name for name in names if (folder / name).exists() or names.count(name) > 1), None):
        raise InputError(f"{folder / taken}: already exists. Nothing was changed.")
    folder.mkdir(parents=True, exist_ok=True)
    for source in sources:
        if source.is_dir():
            shutil.copytree(source, folder / source.name)
        else:
            shutil.copyfile(source, folder / source.name)
    for name, text in texts:
        write_text(folder / name, text)


def check(task: str | Path, *, cases: str | Path | None = None) -> dict[str, Any]:
    """Validate a task, and describe it. Raises `InputError` with every bad row. `rows` holds the cases as read."""
    loaded = load_task(task, cases)
    config = loaded.config
    check_objective(config.evolve, loaded.queues)
    knowledge, _ = starting_guidance(loaded)
    if config.evolve.judge_function:
        load_object(config.evolve.judge_function, loaded.folder)
    train, test = loaded.split(config.evolve.seed)
    counts = Counter((case.queue, case.label) for case in loaded.cases)
    warnings = _warnings(loaded, counts)
    if dropped := len(loaded.cases) - len(train) - len(test):
        warnings.append(f"{dropped} cases repeat another case, and are left out.")
    if shared := {case.group for case in train if case.group} & {case.group for case in test}:
        warnings.append(f"The split column puts {len(shared)} groups on both sides, which can flatter the test.")
    return {
        "description": config.description,
        "cases": len(loaded.cases),
        "train": len(train),
        "test": len(test),
        "with_votes": sum(bool(case.votes) for case in loaded.cases),
        "with_images": sum(bool(case.input.images) for case in loaded.cases),
        "queues": {
            name: {"pass_label": queue.pass_label, "labels": {label: counts[name, label] for label in queue.labels}}
            for name, queue in loaded.queues.items()
        },
        "tools": [tool.name for tool in load_tools(config, loaded.folder)],
        "mcp_servers": list(config.mcp),
        "later_tests": {name: len(later.cases) for name, later in loaded.later.items()},
        "knowledge_entries": len(knowledge.entries),
        "warnings": warnings,
        "rows": [{"id": c.id, "text": c.input.text, "label": c.label, "votes": list(c.votes)} for c in loaded.cases],
    }


def _warnings(task: Task, counts: Counter[tuple[str, str]]) -> list[str]:
    warnings = []
    for name, queue in task.queues.items():
        if queue.rules and (bare := [x for x in queue.labels if x not in queue.rules and x != queue.pass_label]):
            warnings.append(f"No '## ' heading in the rules names: {', '.join(bare)}.")
        if rare := [label for label in queue.labels if counts[name, label] < 5]:
            warnings.append(f"Under 5 cases, too few to learn from: {', '.join(rare)}.")
    return warnings
