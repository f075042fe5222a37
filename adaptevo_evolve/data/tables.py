"""Read rows from CSV, TSV, JSON, JSONL, Parquet, xlsx and Hugging Face data sets."""

import csv
import io
import itertools
import json
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.errors import InputError
from ..core.labels import fold
from .files import read_text, require_file

MAX_FILE_BYTES = 500_000_000
MAX_ROWS = 1_000_000
HUB_PREFIX = "hf://"
_HEADER_SEARCH_ROWS = 50
_SEPARATORS = ",\t;|"


@dataclass(frozen=True, slots=True)
class Row:
    place: str
    """Where a person finds it, such as `line 7`."""
    cells: dict[str, Any]
    """Values by folded column name."""
    problem: str = ""


def read_rows(source: Path | str, anchor: str, encoding: str | None = None, sheet: str | None = None) -> list[Row]:
    """`anchor` is a column that must exist. It tells the header from title rows above it."""
    rows = list(itertools.islice(_rows(source, fold(anchor), encoding, sheet), MAX_ROWS + 1))
    if len(rows) > MAX_ROWS:
        raise InputError(f"{source}: has over {MAX_ROWS:,} rows, which is the limit. Use a sample.")
    if not rows:
        raise InputError(f"{source}: has no cases")
    return rows


def _rows(source: Path | str, anchor: str, encoding: str | None, sheet: str | None) -> Iterator[Row]:
    if isinstance(source, str) or source.is_dir():
        return _dataset(source)
    require_file(source, MAX_FILE_BYTES)
    suffix = source.suffix.lower()
    if suffix in (".xlsx", ".xlsm"):
        return _workbook(source, anchor, sheet)
    if suffix == ".parquet":
        return _parquet(source)
    if suffix in (".xls", ".ods", ".numbers"):
        raise InputError(f"{source}: this spreadsheet format is not read. Save it as .xlsx or CSV.")
    text = read_text(source, encoding, MAX_FILE_BYTES)
    return _json(text, source) if suffix in (".json", ".jsonl", ".ndjson") else _delimited(text, source, anchor)


def record_row(place: str, record: Any) -> Row:
    if not isinstance(record, dict):
        return Row(place, {}, "expected an object with named fields")
    cells = {fold(str(key)): value for key, value in record.items()}
    return Row(place, cells, "two fields have the same name" if len(cells) < len(record) else "")


def json_row(place: str, line: str) -> Row:
    try:
        return record_row(place, json.loads(line, object_pairs_hook=_unique))
    except (ValueError, RecursionError) as error:
        return Row(place, {}, f"not valid JSON ({getattr(error, 'msg', error)})")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        raise ValueError("two fields have the same name")
    return record


def _json(text: str, path: Path) -> Iterator[Row]:
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    try:
        document = json.loads(text, object_pairs_hook=_unique)
    except (ValueError, RecursionError) as error:
        if path.suffix.lower() == ".json" and lines and json_row("", lines[0][1]).problem:
            raise InputError(f"{path}: not valid JSON: {error}") from None
        return (json_row(f"line {number}", line) for number, line in lines)
    if isinstance(document, dict):
        lists = [v for v in document.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
        if len(lists) > 1:
            raise InputError(f"{path}: holds several lists of records. Keep one, with a 'split' field if needed.")
        document = lists[0] if lists else [document]
    if not isinstance(document, list):
        raise InputError(f"{path}: expected a list of objects")
    return (record_row(f"item {number}", record) for number, record in enumerate(document, 1))


def _delimited(text: str, path: Path, anchor: str) -> Iterator[Row]:
    csv.field_size_limit(MAX_FILE_BYTES)
    head = text[:200_000].split("\n")[:_HEADER_SEARCH_ROWS]

    def fit(separator: str) -> tuple[bool, int]:
        rows = [next(csv.reader([line], delimiter=separator, skipinitialspace=True), []) for line in head]
        header = next((row for row in rows if anchor in map(fold, row)), None)
        return (True, len(header)) if header else (False, max(map(len, rows)))

    separator = max(_SEPARATORS, key=fit)
    try:
        lines = list(_lines(text, delimiter=separator))
    except InputError as error:
        # Many programs write tab-separated text with no quoting at all.
        lines = list(_lines(text, delimiter=separator, quoting=csv.QUOTE_NONE)) if separator == "\t" else []
        if len({len(cells) for _, cells in lines if len(cells) > 1}) != 1:
            raise InputError(f"{path}, {error}") from None
    return _under_header(lines, anchor, str(path))


def _lines(text: str, **dialect: Any) -> Iterator[tuple[str, list[str]]]:
    reader = csv.reader(io.StringIO(text), strict=True, skipinitialspace=True, **dialect)
    start = 1
    try:
        for cells in reader:
            yield f"line {start}", cells
            start = reader.line_num + 1
    except csv.Error:
        raise InputError(f'line {start}: a quotation mark is not closed, or text follows one. Write " as "".') from None


def _names(cells: Sequence[Any]) -> list[str]:
    return [fold(str(cell)) if cell is not None else "" for cell in cells]


def _filled(cells: Iterable[Any]) -> int:
    return sum(cell is not None and bool(str(cell).strip()) for cell in cells)


def _under_header(lines: Sequence[tuple[str, Sequence[Any]]], anchor: str, where: str) -> Iterator[Row]:
    lines = [(place, cells) for place, cells in lines if _filled(cells)]
    top = [cells for _, cells in lines[:_HEADER_SEARCH_ROWS]]
    if not top:
        return
    widest = max(range(len(top)), key=lambda i: _filled(top[i]))
    starts = [
        i for i, cells in enumerate(top) if anchor in _names(cells) and _filled(cells) >= min(2, _filled(top[widest]))
    ]
    start = starts[0] if starts else widest
    header = _names(top[start])
    if twice := sorted({name for name in header if name and header.count(name) > 1}):
        raise InputError(f"{where}, {lines[start][0]}: more than one column is named '{twice[0]}'. Rename one.")
    width = max(i for i, name in enumerate(header) if name) + 1
    for place, cells in lines[start + 1 :]:
        if str(cells[0]).strip().casefold() == str(top[start][0]).strip().casefold() and _names(cells) == header:
            continue
        problem = f"has more cells than the header's {width}. Put quotes around a cell that holds the separator."
        values = {name: cell for name, cell in itertools.zip_longest(header, cells) if name}
        yield Row(place, values, problem if _filled(cells[width:]) else "")


def _workbook(path: Path, anchor: str, sheet: str | None) -> Iterator[Row]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
                raise InputError(f"{path}: unpacks to over {MAX_FILE_BYTES // 10**6} MB, which is the limit")
        book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
        sheets = {}
        for page in book.worksheets:
            if page.title == sheet or (sheet is None and page.sheet_state == "visible"):
                page.reset_dimensions()
                sheets[page.title] = [(f"row {n}", row) for n, row in enumerate(page.iter_rows(values_only=True), 1)]
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path}: not a readable xlsx workbook ({error})") from error
    if not sheets:
        raise InputError(f"{path}: has no sheet named '{sheet}'. Its sheets: {', '.join(book.sheetnames)}")
    fitting = [name for name, rows in sheets.items() if any(anchor in _names(r) for _, r in rows[:_HEADER_SEARCH_ROWS])]
    if len(fitting) > 1:
        raise InputError(f'{path}: several sheets hold cases ({", ".join(fitting)}). Set sheet = "..." in task.toml.')
    return _under_header(sheets[(fitting or list(sheets))[0]], anchor, str(path))


def _parquet(path: Path) -> Iterator[Row]:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(path)
        if file.metadata.num_rows > MAX_ROWS:
            raise InputError(f"{path}: has over {MAX_ROWS:,} rows, which is the limit. Use a sample.")
        table = file.read()
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path}: not a readable Parquet file ({error})") from error
    records = table.to_pylist()
    if b"huggingface" in (table.schema.metadata or {}):
        import datasets

        records = list(_named_labels(datasets.Dataset(table)))
    return (record_row(f"row {number}", record) for number, record in enumerate(records, 1))


def _dataset(source: Path | str) -> Iterator[Row]:
    """`hf://owner/name`, `hf://owner/name:config`, or a folder written by `save_to_disk`."""
    import datasets

    datasets.disable_progress_bars()
    try:
        if isinstance(source, str):
            name, _, config = source.removeprefix(HUB_PREFIX).partition(":")
            loaded = datasets.load_dataset(name, config or None)
        else:
            loaded = datasets.load_from_disk(str(source))
    except Exception as error:
        raise InputError(f"{source}: cannot be loaded as a Hugging Face data set ({error})") from error
    parts = dict(loaded) if isinstance(loaded, dict) else {"train": loaded}
    for part, dataset in parts.items():
        split = {"split": "test" if part == "test" else "train"} if "test" in parts and len(parts) > 1 else {}
        for number, record in enumerate(_named_labels(dataset), 1):
            yield record_row(f"{part} row {number}", {**split, **record})


def _named_labels(dataset: Any) -> Iterator[dict[str, Any]]:
    """Records with class numbers replaced by their names, and images left as bytes."""
    names = {
        column: getattr(feature, "feature", feature).names
        for column, feature in dataset.features.items()
        if hasattr(getattr(feature, "feature", feature), "names")
    }

    def named(value: Any, known: list[str]) -> Any:
        if isinstance(value, list):
            return [named(item, known) for item in value]
        return known[value] if value is not None and value >= 0 else None

    for batch in dataset.with_format("arrow").iter(1000):
        for record in batch.to_pylist():
            yield {**record, **{column: named(record[column], known) for column, known in names.items()}}
