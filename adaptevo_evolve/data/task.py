"""Load a task folder."""

import difflib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..core.cases import DEFAULT_QUEUE, Case, Queue
from ..core.errors import InputError
from ..core.labels import fold
from ..core.settings import suggest
from ..core.text import digest
from .config import QueueConfig, TaskConfig, read_config, resolve
from .reader import CaseReader, Placed, Problems, locate
from .rules import headings, make_queue, read_rules
from .splits import TrainedCases, content_key, is_drawn, train_and_test

MAX_LABELS = 200
Queues = Mapping[str, Queue]


@dataclass(frozen=True)
class LaterTest:
    """Out-of-period cases, with the rules in force for them."""

    queues: Queues
    cases: Sequence[Case]


@dataclass(frozen=True)
class Task:
    file: Path
    config: TaskConfig
    queues: Queues
    cases: Sequence[Case]
    later: Mapping[str, LaterTest] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        return self.file.parent

    def split(self, seed: int, trained: Collection[str] = ()) -> tuple[list[Case], list[Case]]:
        """The training cases and the test cases. No case that a run with this seed trained on is drawn for the test."""
        earlier = TrainedCases(self.file).of(seed) if is_drawn(self.cases) else set()
        return train_and_test(self.cases, self.config.test_share, seed, earlier.union(trained))

    def fingerprint(self) -> dict[str, str]:
        """Hashes that change when the rules or cases do, but not when rows are reordered or saved another way."""
        sets = [(self.queues, self.cases), *((test.queues, test.cases) for test in self.later.values())]
        return {
            "rules": digest([[(q.name, q.document, q.pass_label) for q in queues.values()] for queues, _ in sets]),
            "cases": digest([sorted(map(_case_digest, cases)) for _, cases in sets], self.config.test_share),
        }


def _case_digest(case: Case) -> str:
    return digest(
        case.id, case.input.as_text(), content_key(case), case.label, case.votes, case.rationale, case.group, case.split
    )


def load_task(path: str | Path, cases: str | Path | None = None) -> Task:
    """Read the task in a folder or a .toml file. `cases` replaces the file that it names."""
    file = Path(path) if Path(path).suffix == ".toml" else Path(path) / "task.toml"
    if not file.is_file():
        raise InputError(f"{path}: no task.toml here. Make a task with: adaptevo init {path} --rules FILE --cases FILE")
    config, folder = read_config(file), file.parent
    _check_references(config, file)
    source = locate(folder, config.cases) if cases is None else locate(Path(), str(cases))
    queues, read = read_labelled(config, folder, source, rule_documents(config, folder))
    later = {}
    for name, test in config.tests.items():
        documents = rule_documents(config, folder, test.rules)
        later[name] = LaterTest(*read_labelled(config, folder, locate(folder, test.cases), documents, queues))
    return Task(file, config, queues, read, later)


def _queue_configs(config: TaskConfig) -> dict[str, QueueConfig]:
    return config.queues or {DEFAULT_QUEUE: QueueConfig(rules=config.rules or "")}


def _check_references(config: TaskConfig, file: Path) -> None:
    queues = list(_queue_configs(config))
    named = [queue for tool in config.tools.values() for queue in tool.queues]
    named += [queue for server in config.mcp.values() for queue in server.queues]
    named += [queue for test in config.tests.values() if isinstance(test.rules, dict) for queue in test.rules]
    if unknown := next((queue for queue in named if queue not in queues), None):
        raise InputError(f"{file}: there is no queue '{unknown}'{suggest(unknown, queues)}")
    mapping = config.columns
    votes = mapping.votes if isinstance(mapping.votes, list) else [mapping.votes]
    answers = {fold(name) for name in (mapping.label, mapping.rationale, mapping.vote, *votes)}
    for column in (mapping.text, *config.inputs, *(tool.column for tool in config.tools.values())):
        if column and fold(column) in answers:
            raise InputError(f"{file}: column '{column}' holds the reference, so the agent must not see it")


def rule_documents(config: TaskConfig, folder: Path, changed: str | Mapping[str, str] = "") -> dict[str, str]:
    """Each queue's rules. `changed` replaces the top-level `rules` file, or some queues' own."""
    shared = changed if changed and isinstance(changed, str) else config.rules
    if not config.queues:
        own = changed.get(DEFAULT_QUEUE) if isinstance(changed, Mapping) else None
        return {DEFAULT_QUEUE: read_rules(resolve(folder, own or shared or ""))}
    if shared and not config.rules:
        raise InputError(f'{shared}: say which queue these rules are for, as in rules = {{ queue = "file.md" }}')
    files = {name: queue.rules for name, queue in config.queues.items()}
    files.update(changed if isinstance(changed, Mapping) else {})
    return {name: read_rules(*(resolve(folder, f) for f in (shared, file) if f)) for name, file in files.items()}


def read_labelled(
    config: TaskConfig, folder: Path, source: Path | str, documents: Mapping[str, str], earlier: Queues | None = None
) -> tuple[dict[str, Queue], list[Case]]:
    """Cases with every label in one spelling, and the queues whose labels they use."""
    reader = CaseReader(config, folder, source)
    placed = reader.read()
    queues, spellings = {}, {}
    for name, own in _queue_configs(config).items():
        given = own.pass_label if own.pass_label is not None else config.pass_label
        pass_label = None if given is None else str(given).strip()
        declared = [str(label).strip() for label in own.labels or config.labels]
        known = [*(earlier[name].labels if earlier else ()), *declared, *([pass_label] if pass_label else [])]
        rows = [(place, case) for place, case in placed if case.queue == name]
        spellings[name] = _spellings(rows, known, bool(declared), documents[name], reader.problems)
        pass_label = spellings[name][fold(pass_label)] if pass_label else None
        queues[name] = make_queue(name, documents[name], list(spellings[name].values()), pass_label)
    reader.problems.raise_any()
    for queue in queues.values():
        _check_labels(queue, [case for _, case in placed if case.queue == queue.name], source, bool(earlier))

    def respelled(case: Case) -> Case:
        spelling = spellings[case.queue]
        return replace(case, label=spelling[fold(case.label)], votes=tuple(spelling[fold(v)] for v in case.votes))

    return queues, [respelled(case) for _, case in placed]


def _spellings(rows: list[Placed], known: list[str], closed: bool, document: str, problems: Problems) -> dict[str, str]:
    """Each label's spelling: that of task.toml, else of its heading, else the commonest in the file."""
    titled = headings(document)
    spellings = {fold(label): label for label in reversed(known)}
    typed = Counter(case.label for _, case in rows)
    counts = Counter(fold(case.label) for _, case in rows)
    if len(counts) > MAX_LABELS:
        problems.add(rows[0][0], f"there are {len(counts):,} different labels, and the limit is {MAX_LABELS}")
        return spellings
    for label in sorted(typed, key=lambda label: (-typed[label], not label.islower(), label)):
        if not closed and (fold(label) in titled or not _is_typo(fold(label), counts, {*spellings, *titled})):
            spellings.setdefault(fold(label), titled.get(fold(label), label))
    for vote in {fold(vote) for _, case in rows for vote in case.votes} & titled.keys():
        spellings.setdefault(vote, titled[vote])
    for place, case in rows:
        for kind, label in [("label", case.label), *(("vote", vote) for vote in dict.fromkeys(case.votes))]:
            if fold(label) not in spellings:
                hint = suggest(label, list(spellings.values()))
                problems.add(
                    place, f"unknown {kind} '{label}'{hint}. If it is a real label, list all in labels = [...]."
                )
    return spellings


def _is_typo(label: str, counts: Counter[str], named: set[str]) -> bool:
    """A label that the rules do not name, and that is a rare near-copy of one that they do."""
    close = difflib.get_close_matches(label, named - {label}, n=1, cutoff=0.75)
    return label not in named and bool(close) and counts[label] * 3 <= counts[close[0]]


def _check_labels(queue: Queue, cases: list[Case], source: Path | str, later: bool) -> None:
    used = sorted({fold(case.label) for case in cases})
    passing = queue.pass_label
    if passing and fold(passing) not in used and passing not in queue.rules and len(used) > 1 and not later:
        raise InputError(f"{source}: no case has the pass label '{passing}'{suggest(passing, used)}")
    if len(queue.labels) < 2:
        raise InputError(f"{source}: queue '{queue.name}' has fewer than two labels, so there is nothing to decide")
