"""From paths and DataFrames to score rows, which are not yet filtered or validated."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from urlb.benchmark.scores.readers import csv_table, original_urlb, score_layout
from urlb.benchmark.scores.readers.csv_table import CsvTable
from urlb.benchmark.scores.readers.curves import ORIGINAL_FILENAME
from urlb.benchmark.scores.readers.run_records import has_runs, read_pretraining_runs, read_records
from urlb.benchmark.scores.readers.score_csv import read_scores
from urlb.benchmark.scores.table import LOCAL, ScoreRow
from urlb.errors import InputError

MAX_RUNS = csv_table.MAX_ROWS
MAX_DIRECTORIES = 100_000
IGNORE_FILENAME = ".urlbignore"
type ScoreInput = Path | pd.DataFrame | CsvTable


class NoRunsError(InputError):
    def __init__(self, path: Path, hint: str = "") -> None:
        reason = "" if path.exists() else ": it does not exist"
        super().__init__(f"There are no fine-tuning runs in {path}{reason}. {hint}".strip())


@dataclass
class _DirectoryContents:
    protocol_directories: list[Path] = field(default_factory=list)
    original_runs: list[Path] = field(default_factory=list)
    score_tables: list[Path] = field(default_factory=list)
    """Each scores.csv that has no records beside it."""
    other_files: list[Path] = field(default_factory=list)


def load_scores(
    inputs: Sequence[ScoreInput], default_protocol: str, with_pretraining: bool = False
) -> list[ScoreRow]:
    distinct = {i.resolve() if isinstance(i, Path) else id(i): i for i in inputs[::-1]}
    items = [_resolve_input(item) for item in reversed(distinct.values())]
    contents = {p: _scan_directory(p) for p in items if isinstance(p, Path) and p.is_dir()}
    roots_by_source, directories_by_source = _group_by_source(contents)
    rows = read_records(directories_by_source)
    if with_pretraining:
        rows += read_pretraining_runs(directories_by_source)
    roots_with_records = {roots_by_source[source] for source in {row.source for row in rows}}
    for index, item in enumerate(items, 1):
        if isinstance(item, pd.DataFrame):
            table = score_layout.open_dataframe(item, f"DataFrame {index}")
            rows += read_scores(table, f"dataframe:{index}", default_protocol)
        elif isinstance(item, CsvTable):
            rows += read_scores(item, f"file:{item.name}", default_protocol, Path(item.name))
        elif item in contents:
            has_records = item in roots_with_records
            rows += _import_directory(item, contents[item], has_records, default_protocol)
        elif item.exists():
            rows += _read_file(item, item, default_protocol)
        else:
            raise NoRunsError(item)
        if len(rows) > MAX_RUNS:
            raise InputError(f"These paths have more than the limit of {MAX_RUNS:,} runs.")
    return rows


def _resolve_input(item: ScoreInput) -> ScoreInput:
    is_log = isinstance(item, Path) and item.name == ORIGINAL_FILENAME
    if isinstance(item, Path) and is_log and (item.parent / original_urlb.CONFIG_PATH).exists():
        return item.parent
    return item


def _scan_directory(root: Path) -> _DirectoryContents:
    contents = _DirectoryContents()
    for count, (directory, subdirectories, filenames) in enumerate(root.walk()):
        if count == MAX_DIRECTORIES:
            raise InputError(f"{root} has more than the limit of {MAX_DIRECTORIES:,} directories.")
        if IGNORE_FILENAME in filenames and directory != root:
            subdirectories.clear()
            continue
        if original_urlb.is_run_directory(directory, subdirectories, filenames):
            contents.original_runs.append(directory)
        if "runs" in subdirectories and has_runs(directory):
            contents.protocol_directories.append(directory)
            subdirectories[:] = set(subdirectories) - {"runs"}
        elif "scores.csv" in filenames and (
            root in (directory, directory.parent) or "by_task.csv" in filenames
        ):
            contents.score_tables.append(directory / "scores.csv")
        else:
            contents.other_files += [directory / name for name in sorted(filenames)]
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
    # The walk follows no symbolic link, but a protocol's directory may be one.
    contents.protocol_directories += (
        path for path in sorted(root.iterdir()) if path.is_symlink() and has_runs(path)
    )
    return contents


def _group_by_source(
    contents: dict[Path, _DirectoryContents],
) -> tuple[dict[str, Path], dict[str, list[Path]]]:
    """Returns each source's root and directories. A nested output directory is its own source."""
    roots = [root for root, found in contents.items() if found.protocol_directories]
    root_by_source: dict[str, Path] = {}
    directories_by_source: dict[str, list[Path]] = {}
    resolved_directories = set()
    for root in sorted(roots, key=lambda root: -len(root.resolve().parts)):
        for directory in contents[root].protocol_directories:
            if directory.resolve() not in resolved_directories:
                resolved_directories.add(directory.resolve())
                if root not in (directory, directory.parent):
                    source = f"folder:{directory.parent}"
                else:
                    source = LOCAL if len(roots) == 1 else f"folder:{root}"
                root_by_source[source] = root
                directories_by_source.setdefault(source, []).append(directory)
    return root_by_source, directories_by_source


def _import_directory(
    root: Path, contents: _DirectoryContents, has_records: bool, default_protocol: str
) -> list[ScoreRow]:
    rows = original_urlb.read_runs(contents.original_runs, f"original:{root}")
    for path in contents.score_tables:
        rows += _read_file(path, path, default_protocol)
    if rows or has_records:
        return rows
    tables = [path for path in contents.other_files if path.suffix in (".csv", ".tsv", ".xlsx")]
    skipped = []
    for path in tables:
        if "task" in score_layout.parse_path(path) and path.stem != "train":
            rows += _read_file(path, root, default_protocol)
        else:
            skipped.append(path)
    if not rows:
        hints = map(csv_table.describe_unsupported_format, contents.other_files)
        hint = f"To read a file such as {skipped[0]}, give its path." if skipped else None
        if contents.protocol_directories:
            hint = "`urlb report` plots its pretraining."
        raise NoRunsError(root, hint or next(filter(None, hints), ""))
    if skipped:
        message = f"Skipped {len(skipped)} files that are not a known task's, such as {skipped[0]}."
        warnings.warn(message, stacklevel=2)
    return rows


def _read_file(path: Path, source_path: Path, default_protocol: str) -> list[ScoreRow]:
    table = score_layout.open_score_file(path)
    return read_scores(table, f"file:{source_path}", default_protocol, path)
