"""Turn rows into cases, and report every bad row at once."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..core.cases import DEFAULT_QUEUE, Case, CaseInput
from ..core.errors import InputError
from ..core.labels import fold
from ..core.settings import suggest
from ..core.text import digest
from .cells import cell_list, cell_text, recorded_result
from .config import TaskConfig, resolve
from .images import checked_image
from .tables import HUB_PREFIX, Row, read_rows

_SPLITS: dict[str, Any] = {"": None, "test": "test"} | dict.fromkeys(
    ["train", "training", "validation", "valid", "val", "dev"], "train"
)
_REVIEWER = re.compile(r"(?:vote|reviewer|annotator|rater|label)(?: ?\d+| [a-z])")
_SHOWN_PROBLEMS = 200
Placed = tuple[str, Case]


class Problems:
    """Collects what is wrong with a file."""

    def __init__(self, source: Path | str) -> None:
        self._source = source
        self._found: list[tuple[str, str]] = []

    def add(self, place: str, problem: str) -> None:
        self._found.append((place, problem))

    def raise_any(self) -> None:
        found = sorted(self._found, key=lambda item: int(re.sub(r"\D", "", item[0]) or 0))
        lines = [f"{self._source}, {place}: {problem}" for place, problem in found[:_SHOWN_PROBLEMS]]
        if len(found) > _SHOWN_PROBLEMS:
            lines.append(f"... and {len(found) - _SHOWN_PROBLEMS:,} more")
        if lines:
            raise InputError("\n".join(lines))


def locate(folder: Path, name: str) -> Path | str:
    return name if name.startswith(HUB_PREFIX) else resolve(folder, name)


class CaseReader:
    """Reads one source of cases under a task's column mapping."""

    def __init__(self, config: TaskConfig, folder: Path, source: Path | str, labelled: bool = True) -> None:
        self.problems = Problems(source)
        self._config, self._source, self._labelled = config, source, labelled
        self._folders = [source.parent] if isinstance(source, Path) else []
        self._folders += [folder, *(resolve(folder, name) for name in config.image_folders)]
        self._names = {role: fold(name) for role, name in config.columns if isinstance(name, str)}
        self._queues = {fold(name): name for name in config.queues}
        self._reviewers: list[str] = []
        self._has_label_column = False

    def read(self) -> list[Placed]:
        """Cases with labels as typed. Bad rows are left out and noted in `problems`."""
        rows = read_rows(self._source, self._config.columns.text, self._config.encoding, self._config.sheet)
        columns = list(dict.fromkeys(name for row in rows for name in row.cells))
        if columns:
            self._reviewers = self._reviewer_columns(rows, columns)
            self._has_label_column = self._names["label"] in columns and self._names["label"] != self._names["vote"]
            self._require(columns)
        placed = []
        for row in rows:
            try:
                placed.append((row.place, self.case(row)))
            except InputError as error:
                self.problems.add(row.place, str(error))
        if self._labelled:
            placed = self._with_references(self._merge_votes(placed) if self._names["vote"] in columns else placed)
        return self._with_ids(placed)

    def case(self, row: Row) -> Case:
        if row.problem:
            raise InputError(row.problem)
        if len(self._queues) > 1 and fold(queue := self._cell(row, "queue")) not in self._queues:
            raise InputError(f"queue '{queue}' is not in task.toml{suggest(queue, list(self._queues.values()))}")
        tools = {name: fold(tool.column) for name, tool in self._config.tools.items() if tool.column}
        seen = CaseInput(
            text=self._cell(row, "text"),
            id=self._cell(row, "id"),
            queue=self._queues.get(fold(self._cell(row, "queue")), next(iter(self._config.queues), DEFAULT_QUEUE)),
            fields={name: cell_text(row.cells.get(fold(name))) for name in self._config.inputs},
            images=tuple(checked_image(i, self._folders) for i in cell_list(row.cells.get(self._names["images"]))),
            recorded={name: recorded_result(row.cells.get(column), self._folders) for name, column in tools.items()},
        )
        if not seen.as_text() and not seen.images:
            raise InputError(f"'{self._config.columns.text}' is empty")
        if not self._labelled:
            return Case(seen, "")
        if fold(split := self._cell(row, "split")) not in _SPLITS:
            raise InputError(f"split is '{split}'; expected train or test")
        if isinstance(row.cells.get(self._names["label"]), list | dict):
            raise InputError("the label is a list or an object; a case has one label")
        votes = [*cell_list(row.cells.get(self._names.get("votes", ""))), row.cells.get(self._names["vote"])]
        votes += [row.cells.get(name) for name in self._reviewers]
        return Case(
            seen,
            label="" if self._names["label"] == self._names["vote"] else self._cell(row, "label"),
            votes=tuple(filter(None, map(cell_text, votes))),
            rationale=self._cell(row, "rationale"),
            group=self._cell(row, "group"),
            split=_SPLITS[fold(split)],
        )

    def _cell(self, row: Row, role: str) -> str:
        return cell_text(row.cells.get(self._names[role]))

    def _reviewer_columns(self, rows: Sequence[Row], columns: list[str]) -> list[str]:
        if isinstance(self._config.columns.votes, list):
            return [fold(name) for name in self._config.columns.votes]
        if self._names["votes"] in columns:
            return []
        taken = {*self._names.values(), *map(fold, self._config.inputs)}
        labels = {fold(str(row.cells.get(self._names["label"]))) for row in rows}
        likely = [name for name in columns if _REVIEWER.fullmatch(name) and name not in taken]
        if self._names["label"] in columns:  # a column of reviewers' names holds no votes
            likely = [name for name in likely if any(fold(str(row.cells.get(name))) in labels for row in rows)]
        return likely if len(likely) > 1 else []

    def _require(self, columns: list[str]) -> None:
        mapping = self._config.columns
        roles = {"text", *mapping.model_fields_set} & self._names.keys()
        if not self._reviewers and not {self._names.get("votes"), self._names["vote"]} & set(columns):
            roles.add("label")
        if not self._labelled:
            roles &= {"text", "images"}
        if self._names["images"] in columns and "text" not in mapping.model_fields_set:
            roles.discard("text")
        if len(self._queues) > 1:
            roles.add("queue")
        wanted = [self._names[role] for role in sorted(roles)] + [fold(name) for name in self._config.inputs]
        wanted += [fold(tool.column) for tool in self._config.tools.values() if tool.column]
        wanted += self._reviewers if self._labelled else []
        if missing := [f"no column '{name}'{suggest(name, columns)}" for name in wanted if name not in columns]:
            raise InputError(
                f"{self._source}: {'; '.join(missing)}. "
                'Name your own columns in task.toml under [columns], as in text = "Comment".'
            )

    def _merge_votes(self, placed: list[Placed]) -> list[Placed]:
        """One row for each vote: rows with the same id, or else the same content, are one case."""
        merged: dict[str, Placed] = {}
        for place, case in placed:
            key = case.id or _content_id(case.input)
            first_place, first = merged.setdefault(key, (place, replace(case, votes=())))
            if first.input != case.input or (case.label and first.label and fold(case.label) != fold(first.label)):
                self.problems.add(place, f"is a vote on the case at {first_place}, but its text or label differs")
            label, rationale = first.label or case.label, first.rationale or case.rationale
            merged[key] = first_place, replace(first, label=label, rationale=rationale, votes=first.votes + case.votes)
        return list(merged.values())

    def _with_references(self, placed: list[Placed]) -> list[Placed]:
        return [(place, case) for place, case in ((p, self._referenced(p, c)) for p, c in placed) if case.label]

    def _referenced(self, place: str, case: Case) -> Case:
        if case.label:
            return case
        top = Counter(map(fold, case.votes)).most_common(2)
        if not top or self._has_label_column:
            self.problems.add(place, f"'{self._config.columns.label}' is empty")
        elif len(top) == 2 and top[0][1] == top[1][1]:
            self.problems.add(place, "the votes are tied and there is no label. Add a label column to settle it.")
        else:
            return replace(case, label=next(vote for vote in case.votes if fold(vote) == top[0][0]))
        return case

    def _with_ids(self, placed: list[Placed]) -> list[Placed]:
        """A missing id comes from the content, so it does not depend on row order."""
        first: dict[str, str] = {}
        for place, case in placed:
            if case.id and first.setdefault(case.id, place) != place:
                hint = 'If each row is one vote, set vote = "<column>" under [columns].'
                self.problems.add(place, f"id '{case.id}' is also at {first[case.id]}. {hint}")
        copies: Counter[str] = Counter()
        result = list(placed)
        for index, (place, case) in sorted(enumerate(placed), key=lambda item: fold(item[1][1].label)):
            if not case.id:
                copies[name := _content_id(case.input)] += 1
                name += f"-{copies[name]}" if copies[name] > 1 else ""
                result[index] = place, replace(case, input=replace(case.input, id=name))
        return result


def _content_id(case: CaseInput) -> str:
    return "c" + digest(case.queue, case.as_text(), [image[-200:].rpartition("/")[2] for image in case.images])[:10]
