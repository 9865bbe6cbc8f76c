"""Leaderboards that were saved as CSV, and so have aggregates but no runs."""

import math
from pathlib import Path

import pandas as pd

from urlb.benchmark.scores import names
from urlb.benchmark.scores.leaderboard import LEADING_COLUMNS, TRAILING_COLUMNS
from urlb.benchmark.scores.readers.csv_table import CsvTable, raise_row_errors, read_columns
from urlb.benchmark.scores.table import split_agent_name
from urlb.errors import InputError


def is_leaderboard(table: CsvTable) -> bool:
    return "iqm" in table.columns and "seed" not in table.columns


def read_leaderboard(table: CsvTable) -> tuple[pd.DataFrame, list[str]]:
    """Returns the leaderboard, and its domain columns."""
    table.require_columns("rank", "agent", "iqm")
    columns = table.columns
    # The domains of a user's suite are recognised by their position.
    positional = (
        columns[len(LEADING_COLUMNS) : columns.index("tasks")] if "tasks" in columns else []
    )
    candidates = {*positional, *(task.domain.name for task in names.KNOWN_TASKS.values())}
    domains = [c for c in columns if c in candidates - {"", *LEADING_COLUMNS, *TRAILING_COLUMNS}]
    rows: dict[tuple[str, str, str], dict[str, object]] = {}
    errors = []
    for line, cells in table.rows.items():
        try:
            name = names.normalize_agent_name(cells["agent"])
            protocol = names.normalize_protocol_name(cells["protocol"])
            row: dict[str, object] = {"track": cells["track"], "source": cells["source"]}
            row["agent"], row["version"] = split_agent_name(name, cells["code"])
            row |= {"protocol": protocol, "task_set": cells["task_set"].lower() or "all"}
            for column in ("rank", "seeds", "iqm", "mean", *domains):
                is_expected = cells[column] or (column == "iqm" and cells["rank"])
                row[column] = table.parse_number(line, column) if is_expected else math.nan
            if rows.setdefault((protocol, name, cells["source"]), row) is not row:
                raise ValueError(f"{name} is listed twice")
        except ValueError as error:
            errors.append((table.format_location(line), error))
    raise_row_errors(errors)
    if not rows:
        raise InputError(f"{table.name} has a header but no agents.")
    return pd.DataFrame(rows.values()), domains


def read_task_means(leaderboard_path: Path) -> dict[tuple[str, str, str, str], float]:
    """Returns normalised means by (protocol, agent, source, task) from the adjacent by_task.csv."""
    path = leaderboard_path.with_name("by_task.csv")
    if leaderboard_path.name != "leaderboard.csv" or not path.exists():
        return {}
    table = read_columns(path, "agent", "task", "normalized_mean", "protocol", "source")
    means, errors = {}, []
    for line, row in table.rows.items():
        try:
            if row["normalized_mean"]:
                key = row["protocol"], row["agent"], row["source"], row["task"]
                means[key] = table.parse_number(line, "normalized_mean")
        except ValueError as error:
            errors.append((table.format_location(line), error))
    raise_row_errors(errors)
    return means
