"""Header, delimiter and number parsing for CSV files, workbooks and DataFrames."""

import csv
import io
import itertools
import math
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from urlb.benchmark.scores.names import casefold_name, to_snake_case
from urlb.errors import InputError

MAX_BYTES = 50_000_000
MAX_ROWS = 200_000
MAX_COLUMNS = 2000
MAX_HEADER_LINE = 50
MAX_LISTED_ERRORS = 20
DELIMITERS = ",;\t|"
FORMULA_PREFIX = r"'*\s*[=+\-@]"
"""Text that a spreadsheet would evaluate, as it is or after it drops an apostrophe."""
CONVERSION_HINT = (
    "Save it as CSV with the columns agent, task, seed and score (and frame, for curves), "
    "or pass such a DataFrame to urlb.leaderboard."
)
_UNSUPPORTED_FORMATS = {
    suffix: name
    for name, suffixes in {
        "JSON": "json jsonl ndjson",
        "a NumPy array": "npy npz",
        "a pickle": "pkl pickle pt pth",
        "a Parquet or Arrow table": "parquet feather arrow",
        "HDF5": "h5 hdf5",
        "a spreadsheet in another format than xlsx": "xls xlsb ods numbers",
        "a TensorBoard log": "tfevents",
        "a wandb log": "wandb",
        "a compressed archive": "gz zip tar tgz bz2 xz zst",
    }.items()
    for suffix in suffixes.split()
}

_PLAIN_NUMBER = re.compile(r"[0-9]{1,15}(\.([0-9]{1,2}|[0-9]{4,}))?")
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?")
_GROUPED_NUMBER = re.compile(
    r"[+-]?[1-9]\d{0,2}(?P<separator>[.,\s'])\d{3}((?P=separator)\d{3})*((?!(?P=separator))[.,]\d+)?"
)
_AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9][.,]\d{3}")  # No task's return reaches 10,000.
_ESCAPING_APOSTROPHE = re.compile(f"^'(?={FORMULA_PREFIX})")

HeaderScorer = Callable[[list[str]], int]
"""Counts the recognised columns among snake-case names."""


@dataclass
class CsvTable:
    name: str
    """The path, or a label for a DataFrame."""
    delimiter: str
    columns: list[str]
    """In snake case."""
    rows: dict[int, defaultdict[str, str]] = field(default_factory=dict)
    """By line number. An absent cell is blank."""
    _decimal_separators: dict[str, set[str]] = field(default_factory=dict)

    def format_location(self, line: int) -> str:
        return f"{self.name}, row {line}"

    def require_columns(self, *columns: str) -> None:
        if absent := [name for name in columns if name not in self.columns]:
            raise InputError(
                f"{self.name} has no {' or '.join(absent)} column. It needs {', '.join(columns)}, "
                f"and has {', '.join(filter(None, self.columns))}."
            )

    def parse_number(self, line: int, column: str, is_count: bool = False) -> float:
        """Returns a cell's finite value, or raises `ValueError`. `is_count` reads 1.000 as 1000."""
        cell = self.rows[line][column]
        if not cell:
            raise ValueError(f"the {column} is blank")
        if _PLAIN_NUMBER.fullmatch(cell):  # The common case
            return float(cell)
        text = casefold_name(cell).replace("\N{MINUS SIGN}", "-")
        if grouped := _GROUPED_NUMBER.fullmatch(text):
            separator = grouped["separator"]
            if is_count or self._is_thousands_separator(text, separator, column):
                text = text.replace(separator, "")
        text = text.replace(",", ".")
        if not _NUMBER.fullmatch(text) or not math.isfinite(float(text)):
            raise ValueError(f"the {column} {cell!r} is not a finite number")
        return float(text)

    def _is_thousands_separator(self, text: str, separator: str, column: str) -> bool:
        if not _AMBIGUOUS_NUMBER.fullmatch(text):
            return separator not in ".," or {".", ","} <= set(text)
        if column not in self._decimal_separators:
            cells = (row[column] for row in self.rows.values())
            matches = (re.findall("[.,]", c) for c in cells if not _AMBIGUOUS_NUMBER.fullmatch(c))
            self._decimal_separators[column] = {match[-1] for match in matches if match}
        default = {"."} if separator == "." and self.delimiter != ";" else set()
        decimal_separators = self._decimal_separators[column] or default
        if len(decimal_separators) != 1:
            integer = text.replace(separator, "")
            raise ValueError(f"the {column} {text!r} is ambiguous: write {text}0 or {integer}")
        return separator not in decimal_separators


def raise_row_errors(errors: Sequence[tuple[str, object]]) -> None:
    """Raises one `InputError` for all (location, error) pairs, if there are any."""
    lines = [
        f"{location}: {error}{'' if str(error).endswith(('.', '?')) else '.'}"
        for location, error in errors[:MAX_LISTED_ERRORS]
    ]
    if len(errors) > MAX_LISTED_ERRORS:
        lines.append(f"There are {len(errors) - MAX_LISTED_ERRORS:,} more errors.")
    if lines:
        raise InputError("\n".join(lines))


def describe_unsupported_format(path: Path) -> str | None:
    for suffix in path.name.lower().split(".")[1:]:
        if suffix in _UNSUPPORTED_FORMATS and path.suffix.lower() not in (".csv", ".tsv", ".xlsx"):
            return f"{path} is {_UNSUPPORTED_FORMATS[suffix]}, which is not read. {CONVERSION_HINT}"
    return None


def read_columns(path: Path, *columns: str) -> CsvTable:
    table = parse_table(read_text(path), str(path), lambda n: len({*n} & {*columns}), columns)
    table.require_columns(*columns)
    return table


def read_text(path: Path) -> str:
    """Returns a CSV file's text, or a workbook's first sheet as CSV."""
    if message := describe_unsupported_format(path):
        raise InputError(message)
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 10**6} MB.")
        if path.suffix.lower() == ".xlsx":
            return _convert_workbook(path, content)
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def parse_table(
    text: str, name: str, score_header: HeaderScorer, expected_columns: Sequence[str]
) -> CsvTable:
    """Returns the table below the line that `score_header` rates highest."""
    lines = io.StringIO(text, newline=None)
    position = _find_header(itertools.islice(lines, MAX_HEADER_LINE), score_header)
    if position is None:
        raise InputError(
            f"{name} has no header that names the columns {', '.join(expected_columns)} "
            f"in its first {MAX_HEADER_LINE} lines."
        )
    header_index, delimiter = position
    lines.seek(0)
    rows = _split_rows(name, itertools.islice(lines, header_index, None), delimiter, header_index)
    header = next(rows)[1]
    table = CsvTable(name, delimiter, [*map(to_snake_case, header)])
    width = max(index for index, column in enumerate(table.columns, 1) if column)
    if width > MAX_COLUMNS:
        raise InputError(f"{name} has {width:,} columns, and the limit is {MAX_COLUMNS:,}.")
    for line, cells in rows:
        if cells[0].lower() == header[0].lower() and [*map(to_snake_case, cells)] == table.columns:
            continue
        if cells[0].startswith("#") and _is_comment(cells, len(header)):
            continue
        if any(cells[width:]):
            raise InputError(
                f"{table.format_location(line)} has more cells than the header. "
                f"Quote a name or number that contains {delimiter!r}."
            )
        if len(table.rows) == MAX_ROWS:
            raise InputError(f"{name} has more than the limit of {MAX_ROWS:,} rows.")
        table.rows[line] = row = defaultdict(str)
        for column, cell in zip(table.columns, cells, strict=False):
            if cell:
                row[column] = _ESCAPING_APOSTROPHE.sub("", cell) if cell[0] == "'" else cell
    return table


def _convert_workbook(path: Path, content: bytes) -> str:
    try:
        with pd.ExcelFile(io.BytesIO(content), engine="openpyxl") as workbook:
            first, *others = workbook.sheet_names
            row_limit = MAX_HEADER_LINE + MAX_ROWS + 1
            sheet = pd.read_excel(
                workbook, header=None, dtype=object, na_filter=False, nrows=row_limit
            )
    except Exception as error:  # openpyxl's errors for a corrupt file share no base class.
        raise InputError(f"{path} is not a valid xlsx workbook: {error}.") from None
    if others:
        warnings.warn(f"Only the first sheet of {path}, {first!r}, is read.", stacklevel=2)
    return sheet.to_csv(header=False, index=False)


def _find_header(lines: Iterator[str], score_header: HeaderScorer) -> tuple[int, str] | None:
    """Returns the header's line index and delimiter."""
    best, best_score = None, 1.0
    for (index, line), delimiter in itertools.product(enumerate(lines), DELIMITERS):
        cells = line[: csv.field_size_limit()].split(delimiter)[:MAX_COLUMNS]
        # A commented line can be the header, as NumPy writes it, but loses a tie.
        match_score = score_header([*map(to_snake_case, cells)]) - 0.5 * line.startswith("#")
        if len(cells) > 1 and match_score > best_score:
            best, best_score = (index, delimiter), match_score
    return best


def _split_rows(
    name: str, lines: Iterator[str], delimiter: str, skipped_count: int
) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = skipped_count + 1
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield line, stripped
            line = skipped_count + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{name}, row {line} is not valid CSV: {error}.") from None


def _is_comment(cells: list[str], column_count: int) -> bool:
    """An agent may be named #1, so such a row is data if it fills the table's width."""
    return cells[0].startswith("# ") or len(cells) < column_count or not any(cells[1:])
