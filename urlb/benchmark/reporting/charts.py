"""Which figures a protocol's section of the report has, and their captions."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from urlb.benchmark.config.run import COVERAGE_METRIC, POSITIONS
from urlb.benchmark.reporting import metric_plots, plots, summary
from urlb.benchmark.reporting.figure_style import LineStyles
from urlb.benchmark.scores import learning_curves
from urlb.benchmark.scores.learning_curves import Agents
from urlb.benchmark.scores.readers.curves import read_log
from urlb.benchmark.scores.table import DONE

MAX_PLOTTED_AGENTS = 20
_INTERVAL_CAPTION = "95% confidence intervals, which need three seeds."
CAPTIONS = {
    "intervals": ("Aggregates", f"Bars are {_INTERVAL_CAPTION}"),
    "iqm": (
        "IQM against fine-tuning steps",
        f"At the evaluations that all of an agent's runs have. Bands are {_INTERVAL_CAPTION}",
    ),
    "improvement": (
        "Probability of improvement",
        "The probability that a run of X scores higher than a run of Y on a random task. "
        f"Bars are {_INTERVAL_CAPTION}",
    ),
    "profiles": ("Performance profiles", "Higher is better."),
    "pretraining": (
        "IQM against pretraining steps",
        f"A horizontal line is an agent trained from scratch. Bands are {_INTERVAL_CAPTION}",
    ),
    "curves": ("Learning curves", "Means over seeds, with a band of one standard error."),
    "coverage": (
        "State coverage",
        "The fraction of the domain's grid cells that pretraining has visited. "
        "Means over seeds, with a band of one standard error.",
    ),
    "positions": (
        "Visited positions",
        "In the point-mass maze, over all of the pretraining of each agent's first seed. "
        "Each skill has a colour.",
    ),
    "metrics": ("Metrics", "Each line is one run, up to the last step that it has logged."),
}


class Chart(NamedTuple):
    kind: str
    """A key of `CAPTIONS`."""
    figure: Figure
    task: str = ""
    """Distinguishes the charts of one kind."""
    note: str = ""


def plot_scores(
    agents: Agents, pretraining_points: pd.DataFrame | None, styles: LineStyles
) -> Iterator[Chart]:
    ranked = {label: matrix for label, matrix in agents.items() if matrix.is_complete}
    task_points, iqm_points = learning_curves.compute_fine_tuning_points(agents)
    if ranked:
        yield Chart("intervals", plots.plot_intervals(ranked, styles))
    if not iqm_points.empty:
        note = _describe_absent_curves(ranked, iqm_points)
        yield Chart("iqm", plots.plot_iqm_curves(iqm_points, styles), note=note)
    if len(ranked) > 1:
        yield Chart(
            "improvement", plots.plot_improvement(summary.select_subject(ranked), ranked, styles)
        )
    if ranked:
        yield Chart("profiles", plots.plot_profiles(ranked, styles))
    if pretraining_points is not None:
        yield Chart("pretraining", plots.plot_pretraining(pretraining_points, styles))
    if not task_points.empty:
        note = _describe_absent_curves(agents, task_points)
        figure = plots.plot_mean_curves(task_points, styles, "Fine-tuning", "Episode return")
        yield Chart("curves", figure, note=note)


def _describe_absent_curves(agents: Mapping[str, object], points: pd.DataFrame) -> str:
    plotted_labels = set(points["label"])
    absent = ", ".join(label for label in agents if label not in plotted_labels)
    return absent and f"Without a curve: {absent}."


def plot_logs(runs: pd.DataFrame, styles: LineStyles) -> Iterator[Chart]:
    """Plots all pretraining runs, and the fine-tuning runs that have no score."""
    runs = runs[(runs["stage"] == "pretrain") | (runs["status"] != DONE)]
    runs = runs[runs["metrics_path"].notna()]
    labels = runs.sort_values("version", kind="stable")["label"].unique()[:MAX_PLOTTED_AGENTS]
    runs = runs[runs["label"].isin(labels)]
    logs: dict[tuple[str, str], list[metric_plots.RunMetrics]] = {}
    coverages: dict[tuple[str, str], list[dict[float, float]]] = {}
    positions = {}
    for run in runs.itertuples():
        if (metrics := read_log(run.metrics_path)).empty:
            continue
        stage = "Pretraining" if run.stage == "pretrain" else "Fine-tuning"
        logs.setdefault((stage, run.task), []).append(metric_plots.RunMetrics(run.label, metrics))
        if COVERAGE_METRIC in metrics:
            coverage = metrics[COVERAGE_METRIC].dropna().to_dict()
            coverages.setdefault((run.domain, run.label), []).append(coverage)
        if run.label not in positions and (path := run.metrics_path.with_name(POSITIONS)).exists():
            positions[run.label] = read_log(path, "x", "y", "skill")

    if not (points := learning_curves.compute_mean_points(coverages)).empty:
        yield Chart(
            "coverage", plots.plot_mean_curves(points, styles, "Pretraining", "State coverage")
        )
    if positions:
        yield Chart("positions", metric_plots.plot_positions(positions))
    for (stage, task), task_logs in logs.items():
        if metric_plots.list_metric_names(task_logs):
            yield Chart("metrics", metric_plots.plot_metrics(task_logs, stage, styles), task)
