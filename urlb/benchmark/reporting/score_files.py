"""scores.csv, by_task.csv and leaderboard.csv in a protocol's directory."""

import hashlib
import warnings
from pathlib import Path

import pandas as pd
from filelock import FileLock

from urlb.benchmark.reporting.render import render_csv
from urlb.benchmark.scores.leaderboard import compute_leaderboard, compute_task_means
from urlb.benchmark.scores.names import normalize_agent_name
from urlb.benchmark.scores.planned_runs import update_planned_runs
from urlb.benchmark.scores.readers import reference
from urlb.benchmark.scores.readers.run_records import read_records
from urlb.benchmark.scores.readers.score_csv import read_scores
from urlb.benchmark.scores.readers.score_layout import open_score_file
from urlb.benchmark.scores.table import (
    BASELINE,
    CSV_COLUMNS,
    DONE,
    LOCAL,
    ScoreRow,
    join_versions,
    to_dataframe,
)
from urlb.benchmark.storage import files
from urlb.errors import InputError


def require_runs_for_scores(directory: Path) -> None:
    """Raises `InputError` if scores.csv was copied without the runs that it is rebuilt from."""
    if (path := directory / "scores.csv").exists() and not (directory / "runs").exists():
        raise InputError(
            f"{path} has no runs directory beside it, so this command would overwrite its scores. "
            "Move the file, or give another --out. `urlb leaderboard` ranks several paths together."
        )


def write_score_files(
    directory: Path, tasks: list[str] | None = None, source: str = LOCAL
) -> pd.DataFrame:
    """Derives the files from the records. Returns the leaderboard, which alone has baselines."""
    directory.mkdir(parents=True, exist_ok=True)
    # Of two commands, the later to write must also be the later to read.
    with FileLock(directory / ".tables.lock"):
        rows, baselines = read_records({source: [directory]}), []
        if source != BASELINE:
            baselines = reference.select_baselines(reference.load_baselines(), rows, tasks)
            update_planned_runs(directory)
        scores = to_dataframe(rows)
        leaderboard = join_versions(compute_leaderboard(to_dataframe(rows + baselines), tasks))
        if rows:
            if source != BASELINE:
                _back_up_unrecorded_scores(directory / "scores.csv", rows)
            for name, table in {
                "scores": join_versions(scores)[CSV_COLUMNS],
                "by_task": join_versions(compute_task_means(scores)),
                "leaderboard": leaderboard,
            }.items():
                files.write_atomic(directory / f"{name}.csv", render_csv(table).encode())
    return leaderboard


def _back_up_unrecorded_scores(path: Path, rows: list[ScoreRow]) -> None:
    """Copies the file at `path` if it has a score that `rows` lack."""
    if not path.exists():
        return
    recorded = {(normalize_agent_name(row.agent), row.task, row.seed, row.score) for row in rows}
    try:
        if all(
            row.status != DONE or (row.agent, row.task, row.seed, row.score) in recorded
            for row in read_scores(open_score_file(path), LOCAL)
        ):
            return
    except InputError:
        pass  # A file that cannot be parsed may still hold scores.
    content = path.read_bytes()
    backup_path = path.with_stem(f"scores-{hashlib.sha256(content).hexdigest()[:8]}")
    files.write_atomic(backup_path, content)
    warnings.warn(
        f"{path} had scores without a record, and is kept as {backup_path}.", stacklevel=2
    )
