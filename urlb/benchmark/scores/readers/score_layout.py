"""Which column, or which part of its path, gives each field of a score file."""

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from urlb.benchmark.scores import names
from urlb.benchmark.scores.readers import csv_table
from urlb.benchmark.scores.readers.csv_table import CsvTable
from urlb.errors import InputError

REQUIRED_FIELDS = "agent", "task", "seed", "score"
RETURN_NAMES = "return reward episode_return episode_reward avg_return mean_return"
COLUMN_NAMES = {
    "agent": ["agent_name", "agent", "algorithm algo method", "exp_name"],
    "task": ["task", "env environment env_name task_name env_id"],
    "seed": ["seed", "run"],
    "score": [
        "score",
        " ".join(f"eval_{name}" for name in ["score", *RETURN_NAMES.split()]),
        RETURN_NAMES,
        "value",
        "normalized_score normalised_score",
    ],
    "frame": ["eval_frame", "frame frames", "env_step env_steps", "step steps timestep timesteps"],
    "status": ["status", "state"],
    "metric": ["metric"],
}
"""Each field's column names, in groups of descending priority."""
_FIELD_BY_NAME = {
    name: field for field, groups in COLUMN_NAMES.items() for g in groups for name in g.split()
} | {"rank": "rank", "iqm": "iqm"}
_GENERIC_NAMES = "", "eval", "evaluation", "score", "scores", "log", "logs", "progress", "metrics"
_MAX_PATH_DEPTH = 4


def open_score_file(path: Path) -> CsvTable:
    """Returns the table of a score file or a saved leaderboard."""
    return _parse_table(csv_table.read_text(path), str(path))


def open_dataframe(dataframe: pd.DataFrame, name: str) -> CsvTable:
    return _parse_table(dataframe.to_csv(index=any(dataframe.index.names)), name)


def find_columns(table: CsvTable) -> dict[str, str]:
    """Returns the column of each field that the table has."""
    columns = {}
    for field in COLUMN_NAMES:
        matches = match_names(field, table.columns)
        if len(matches) > 1:
            raise InputError(
                f"{table.name} has several {field} columns. Rename or remove all but one."
            )
        if matches:
            columns[field] = matches[0]
    return columns


def match_names(field: str, candidates: Sequence[str]) -> list[str]:
    """Returns the candidates in the first of the field's groups that has any."""
    groups = ([c for c in candidates if c in group.split()] for group in COLUMN_NAMES[field])
    return next(filter(None, groups), [])


def parse_path(path: Path) -> dict[str, str]:
    """Returns the agent, task and seed that a path such as AGENT/TASK/seed1.csv names."""
    fields: dict[str, str] = {}
    numbers = []
    for part in path.absolute().with_suffix("").parts[::-1][:_MAX_PATH_DEPTH]:
        name = names.to_snake_case(part)
        if seed := re.fullmatch(r"seed_?([0-9]{1,15})", name):
            fields.setdefault("seed", seed[1])
        elif re.fullmatch(r"[0-9]{1,15}", name):
            numbers.append(name)
        elif names.find_task(part):
            fields.setdefault("task", part)
            if numbers:  # A bare number is a seed only below a task.
                fields.setdefault("seed", numbers[0])
        elif name not in _GENERIC_NAMES:
            fields.setdefault("agent", part)
    return fields


def _parse_table(text: str, name: str) -> CsvTable:
    header = text.partition("\n")[0]
    if "__MIN" in header and "__MAX" in header:
        raise InputError(
            f"{name} is a wandb chart export, which has no agent, task or seed. Export the "
            "project's run table instead, with agent.name, task, seed and eval/episode_reward."
        )
    return csv_table.parse_table(text, name, _count_fields, REQUIRED_FIELDS)


def _count_fields(columns: list[str]) -> int:
    fields = {_FIELD_BY_NAME[column] for column in columns if column in _FIELD_BY_NAME}
    task_count = sum(names.find_task(column) is not None for column in columns)
    # A score matrix has a column for each task. One task name may be a cell of a data row.
    is_matrix = task_count > 1 or (task_count and "seed" in fields)
    return len(fields | {"task", "score"} if is_matrix else fields)
