"""CSV that a spreadsheet opens as text."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import IO, Any

AUDIT_COLUMNS = ("id", "queue", "label", "doubt", "confidence", "votes", "verdict", "cause", "reason", "text")
DECISION_COLUMNS = ("id", "label", "status", "review", "rationale", "evidence", "text")


def _cell(value: Any) -> Any:
    """A leading apostrophe stops a cell from being run as a formula."""
    if isinstance(value, list):
        value = "|".join(value)
    if (
        isinstance(value, str)
        and re.match(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]", value)
        and not re.fullmatch(r"-?\d+", value)
    ):
        return f"'{value}"
    return value


def write_csv(file: IO[str], columns: Sequence[str], rows: Iterable[dict[str, Any]]) -> None:
    file.write("\ufeff")  # Excel needs it to read UTF-8
    writer = csv.writer(file, quoting=csv.QUOTE_ALL)
    writer.writerow(columns)
    for row in rows:
        writer.writerow([_cell(row.get(column)) for column in columns])
        file.flush()
