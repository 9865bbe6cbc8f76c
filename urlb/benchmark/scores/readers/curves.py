"""What a run logged: our metrics.csv, or the original URLB's eval.csv."""

import csv
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from urlb.benchmark.scores.readers import csv_table
from urlb.benchmark.scores.table import Curve
from urlb.errors import InputError

ORIGINAL_FILENAME = "eval.csv"
SCORED_FRAME = 100_000
"""The frame at which an imported run is scored, however long it ran."""
SCORE_METRIC = "eval/score"


class Evaluation(NamedTuple):
    line: int
    frame: float
    score: float


def read_original_evaluations(path: Path) -> list[Evaluation]:
    table = csv_table.read_columns(path, "frame", "episode_reward")
    evaluations = []
    for line in table.rows:
        try:
            frame = table.parse_number(line, "frame", is_count=True)
            evaluations.append(Evaluation(line, frame, table.parse_number(line, "episode_reward")))
        except ValueError as error:
            raise InputError(f"{table.format_location(line)}: {error}.") from None
    return evaluations


def read_log(path: Path, *columns: str) -> pd.DataFrame:
    """Returns `columns`, or all, of a run's CSV file by frame. Empty until the run writes it."""
    selected = ["frame", *columns] if columns else None
    try:
        return pd.read_csv(path, dtype=float, index_col="frame", usecols=selected)
    except (FileNotFoundError, pd.errors.EmptyDataError):
        return pd.DataFrame(columns=columns, dtype=float)
    except ValueError as error:
        raise _make_corrupt_log_error(path, error) from None


def read_curve(metrics_path: Path) -> Curve:
    """Returns the evaluations in a metrics.csv, several times faster than `read_log` would."""
    try:
        header, *rows = [*csv.reader(metrics_path.read_text("utf-8").splitlines())] or [[]]
        if SCORE_METRIC not in header:
            return ()
        frame, score = header.index("frame"), header.index(SCORE_METRIC)
        return tuple((float(row[frame]), float(row[score])) for row in rows if row and row[score])
    except FileNotFoundError:
        return ()
    except (ValueError, IndexError, csv.Error) as error:
        raise _make_corrupt_log_error(metrics_path, error) from None


def load_run_curve(run: Any) -> Curve:
    """Returns the evaluations of a row of the score table."""
    return run.curve if run.metrics_path is None else read_curve(run.metrics_path)


def _make_corrupt_log_error(path: Path, error: Exception) -> InputError:
    return InputError(f"{path} is not a table of numbers by frame: {error}.")
