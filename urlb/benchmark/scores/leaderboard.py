"""The ranking and the per-task means of a score table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from urlb.benchmark.config.selection import format_task_set
from urlb.benchmark.scores import statistics
from urlb.benchmark.scores.table import ENTRY_COLUMNS, FAILED, ScoreMatrix, build_score_matrices
from urlb.tasks import DOMAINS

LEADING_COLUMNS = [
    *("rank", "agent", "track", "iqm", "iqm_low", "iqm_high"),
    *("mean", "median", "optimality_gap"),
]
TRAILING_COLUMNS = [
    *("tasks", "seeds", "failed", "source", "missing"),
    *("protocol", "task_set", "code", "missing_tasks", "provisional", "version"),
]


def compute_task_means(scores: pd.DataFrame) -> pd.DataFrame:
    """Returns means and standard errors; NaN if a seed failed or is missing."""
    failed = scores["status"] == FAILED
    scores = scores.assign(failed=failed, missing=scores["score"].isna() & ~failed)
    means = scores.groupby([*ENTRY_COLUMNS, "task"], sort=False).agg(
        mean=("score", "mean"),
        stderr=("score", "sem"),
        normalized_mean=("normalized_score", "mean"),
        seeds=("seed", "size"),
        failed=("failed", "sum"),
        missing=("missing", "sum"),
    )
    means.loc[means["failed"] + means["missing"] > 0, means.columns[:3]] = np.nan
    columns = ["agent", "task", *means.columns[:-1], "protocol", "source", "missing", "version"]
    return means.reset_index()[columns]


def compute_leaderboard(
    scores: pd.DataFrame, tasks: list[str] | None = None, seeds: Sequence[int] | None = None
) -> pd.DataFrame:
    """Returns a ranking by IQM for each protocol, over the runs of `build_score_matrices`."""
    domains = dict.fromkeys([*DOMAINS, *scores["domain"].unique()])
    rows = [
        dict(zip(ENTRY_COLUMNS, key, strict=True)) | _make_leaderboard_row(matrix)
        for key, matrix in build_score_matrices(scores, tasks, seeds).items()
    ]
    table = pd.DataFrame(rows, columns=[*LEADING_COLUMNS, *domains, *TRAILING_COLUMNS])
    iqm_by_protocol = table["iqm"].astype(float).groupby(table["protocol"])
    table["rank"] = iqm_by_protocol.rank(method="min", ascending=False).astype("Int64")
    return table.sort_values(["protocol", "rank", "agent", "version"], ignore_index=True)


def list_domain_columns(leaderboard: pd.DataFrame) -> list[str]:
    """Returns the domains for which some agent has a mean."""
    names = leaderboard.columns[len(LEADING_COLUMNS) : leaderboard.columns.get_loc("tasks")]
    return [name for name in names if leaderboard[name].notna().any()]


def _make_leaderboard_row(matrix: ScoreMatrix) -> dict[str, Any]:
    values, domains = matrix.values, np.array(matrix.domains)
    missing_tasks = np.array(matrix.tasks)[np.isnan(values).any(axis=1)].tolist()
    failed_count = int((matrix.scores["status"] == FAILED).sum())
    row = {
        "track": matrix.scores["track"].iloc[0],
        "code": matrix.scores["code"].iloc[0],
        "tasks": len(matrix.tasks) - len(missing_tasks),
        "seeds": values.shape[1],
        "provisional": values.shape[1] == 1,
        "failed": failed_count,
        "missing": int(np.isnan(values).sum()) - failed_count,
        "task_set": format_task_set(matrix.tasks),
        "missing_tasks": format_task_set(missing_tasks),
    }
    if missing_tasks:
        return row
    row["iqm_low"], row["iqm_high"] = statistics.compute_interval(
        statistics.compute_iqm, values, matrix.domains
    )
    row |= {name: float(statistic(values, 1)) for name, statistic in statistics.AGGREGATES.items()}
    return row | {name: values[domains == name].mean() for name in set(matrix.domains)}
