"""A sweep's table, sweep.csv, and its plot of score against pretraining length."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from urlb.benchmark.config.overrides import AGENT_PREFIX, format_value
from urlb.benchmark.config.suites import get_comparability_warning
from urlb.benchmark.reporting.render import render_csv
from urlb.benchmark.reporting.tables import BLANK, Table, format_interval, format_number
from urlb.benchmark.storage import files

FILENAME = "sweep.csv"
PLOT_STEM = "sweep_pretraining"
LENGTH_KEYS = "finetune_from", "pretrain_frames"
"""Sweeping one of these varies the length of pretraining."""
SCORE_COLUMNS = ["iqm", "iqm_low", "iqm_high", "mean", "seeds", "failed", "missing", "track"]


@dataclass(frozen=True)
class Sweep:
    table: pd.DataFrame
    """One row per combination, the highest IQM first. `selected` marks the winner."""
    keys: list[str]
    """The swept fields, which are columns of `table`."""
    command: str | None
    """Runs the winner on fresh seeds. None if no combination has all of its scores."""
    paths: list[Path]
    """sweep.csv, and the plot if there is one."""


def select_columns(ranking: pd.DataFrame) -> dict[str, Any]:
    """Returns a combination's cells, from a leaderboard that has only its row."""
    [row] = ranking.to_dict("records")
    names = [*SCORE_COLUMNS, "task_set", "protocol", "code"]
    return {name: row[name] for name in names} | {"name": row["agent"]}


def find_winner(table: pd.DataFrame) -> int | None:
    """Returns the first row of the highest IQM. A row with a failed or missing run has none."""
    return int(table["iqm"].idxmax()) if table["iqm"].notna().any() else None


def write_sweep(
    table: pd.DataFrame,
    keys: list[str],
    start_frames: list[int],
    command: str | None,
    directory: Path,
) -> Sweep:
    """`start_frames` has each row's pretraining length, which is 0 from scratch."""
    paths = [directory / FILENAME]
    if command and not set(keys).isdisjoint(LENGTH_KEYS):
        paths.append(_write_plot(table.assign(frame=start_frames), keys, directory / PLOT_STEM))
    table = table.assign(selected=table.index == find_winner(table))
    table = table.sort_values("iqm", ascending=False, kind="stable", ignore_index=True)
    files.write_atomic(paths[0], render_csv(table).encode())
    return Sweep(table, keys, command, paths)


def build_sweep_table(sweep: Sweep) -> Table:
    rows = sweep.table.to_dict("records")
    cells = [
        [
            "*" * row["selected"],
            row["agent"],
            *(format_value(row[key]) for key in sweep.keys),
            format_number(row["iqm"]),
            format_interval(row["iqm_low"], row["iqm_high"]),
            format_number(row["mean"]),
            str(row["seeds"]),
        ]
        for row in rows
    ]
    protocol = rows[0]["protocol"].partition("+")[0]
    notes = [
        "The winner (*) was selected on these seeds, so its score here is biased upward."
        if sweep.command
        else "No combination has all of its scores, so none is selected.",
        f"A combination with a failed or missing run has no score ({BLANK})."
        if sweep.table["iqm"].isna().any()
        else "",
        get_comparability_warning(protocol),
    ]
    return Table(
        f"Sweep under {protocol}, tasks: {rows[0]['task_set']}. "
        "This is a hyperparameter selection, not a benchmark ranking.",
        ["", "agent", *sweep.keys, "IQM", "95% interval", "mean", "seeds"],
        cells,
        [0, 1],
        list(filter(None, notes)),
    )


def _write_plot(table: pd.DataFrame, keys: list[str], stem: Path) -> Path:
    """Draws a line for each agent and each combination of the other fields."""
    from urlb.benchmark.reporting import figure_style, plots  # matplotlib is slow to import.

    line_keys = [key for key in keys if key != next(k for k in LENGTH_KEYS if k in keys)]
    labels = [
        " ".join(
            [row["agent"]]
            + [f"{key.removeprefix(AGENT_PREFIX)}={format_value(row[key])}" for key in line_keys]
        )
        for row in table.to_dict("records")
    ]
    points = table.assign(label=labels, low=table["iqm_low"], high=table["iqm_high"])
    points = points.dropna(subset="iqm")
    with figure_style.use_style():
        figure = plots.plot_pretraining(points, figure_style.assign_line_styles(labels))
        figure_style.save_figure(figure, stem)
    return stem.with_suffix(".pdf")
