"""Scores against the steps of fine-tuning or pretraining, aggregated over runs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from urlb.benchmark.scores import statistics
from urlb.benchmark.scores.readers.curves import load_run_curve
from urlb.benchmark.scores.table import ScoreMatrix, build_score_matrices, task_sort_key

Agents = dict[str, ScoreMatrix]
"""By label, in order of rank."""
RunCurves = Mapping[tuple[str, str], Sequence[Mapping[float, float]]]
"""By task and label, each seed's values by frame."""
_IQM_COLUMNS = ["label", "frame", "iqm", "low", "high"]


def compute_fine_tuning_points(agents: Agents) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns the `compute_mean_points` of returns, and each ranked agent's IQM by `frame`."""
    curves: dict[tuple[str, str], list[dict[float, float]]] = {}
    iqm_rows: list[tuple[Any, ...]] = []
    for label, matrix in agents.items():
        expert_scores = {}
        for run in matrix.scores.sort_values("seed").itertuples():
            curves.setdefault((run.task, label), []).append(dict(load_run_curve(run)))
            expert_scores[run.task] = run.expert_score
        if matrix.is_complete:
            frames, returns = _stack_curves(c for task in matrix.tasks for c in curves[task, label])
            divisors = np.array([[expert_scores[task]] for task in matrix.tasks])
            iqm_rows += (
                (label, frame, *_estimate_iqm(values / divisors, matrix.domains))
                for frame, values in zip(
                    frames, returns.reshape(len(frames), *matrix.values.shape), strict=True
                )
            )
    return compute_mean_points(curves), pd.DataFrame(iqm_rows, columns=_IQM_COLUMNS)


def compute_mean_points(curves: RunCurves) -> pd.DataFrame:
    """Returns the `mean` and `sem` by `task`, `label` and `frame`, where all seeds have a value."""
    rows: list[tuple[Any, ...]] = []
    for task, label in sorted(curves, key=lambda key: task_sort_key(key[0])):
        frames, values = _stack_curves(curves[task, label])
        seed_count = values.shape[1]
        errors = np.full(len(frames), np.nan)
        if seed_count > 1:
            errors = values.std(axis=1, ddof=1) / seed_count**0.5
        rows += ((task, label, *p) for p in zip(frames, values.mean(axis=1), errors, strict=True))
    return pd.DataFrame(rows, columns=["task", "label", "frame", "mean", "sem"])


def compute_pretraining_points(
    scores: pd.DataFrame, agents: Mapping[str, Agents], seeds: Sequence[int] | None
) -> dict[str, pd.DataFrame]:
    """Returns IQM by pretraining length, under the first protocol of each `protocol_group`."""
    points_by_protocol = {}
    for _, group in scores[scores["protocol_group"] != ""].groupby("protocol_group"):
        if group["start_frame"].nunique() < 2:
            continue
        protocols = sorted(set(group["protocol"]))
        tasks = set.intersection(*(set(t) for _, t in group.groupby("protocol")["task"]))
        rows = []
        for label, plotted in (item for name in protocols for item in agents[name].items()):
            runs = plotted.scores[plotted.scores.index.isin(group.index)]
            rows += [
                (label, runs["start_frame"].iloc[0], *_estimate_iqm(matrix.values, matrix.domains))
                for matrix in build_score_matrices(
                    runs, sorted(tasks, key=task_sort_key), seeds
                ).values()
                if matrix.is_complete
            ]
        points = pd.DataFrame(rows, columns=_IQM_COLUMNS)
        if (points.groupby("label")["frame"].nunique() > 1).any():
            points_by_protocol[protocols[0]] = points.drop_duplicates(["label", "frame"])
    return points_by_protocol


def _stack_curves(curves: Iterable[Mapping[float, float]]) -> tuple[list[float], np.ndarray]:
    """Returns the frames that all curves have, if at least two, and the values [frames, curves]."""
    curves = list(curves)
    frames = sorted(set(curves[0]).intersection(*curves[1:]))
    frames = frames if len(frames) > 1 else []
    values = [[curve[frame] for curve in curves] for frame in frames]
    return frames, np.array(values).reshape(len(frames), len(curves))


def _estimate_iqm(values: np.ndarray, domains: Sequence[str]) -> tuple[float, float, float]:
    """Returns the IQM, and the bounds of its 95% interval."""
    iqm = statistics.compute_iqm
    return float(iqm(values)), *statistics.compute_interval(iqm, values, domains)
