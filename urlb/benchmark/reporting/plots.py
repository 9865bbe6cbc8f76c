"""The figures of scores. Each is created within `figure_style.use_style`."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from urlb.benchmark.reporting.figure_style import (
    COLUMN_WIDTH_INCHES,
    TEXT_WIDTH_INCHES,
    LineStyles,
    add_legend,
    count_max_lines,
    create_figure,
    format_step_label,
    plot_with_band,
    set_step_axis,
    wrap_label,
)
from urlb.benchmark.scores import statistics
from urlb.benchmark.scores.table import ScoreMatrix

TITLES = {"iqm": "IQM", "mean": "Mean", "median": "Median", "optimality_gap": "Optimality gap"}
SCORE_LABEL = "Normalised score"
IQM_LABEL = "IQM normalised score"
MAX_PANEL_COLUMNS = 4
MAX_TITLE_LINE_LENGTH = 20
MAX_BAR_LABEL_LINE_LENGTH = 26


def plot_intervals(agents: Mapping[str, ScoreMatrix], styles: LineStyles) -> Figure:
    figure = create_figure(_get_bar_plot_height(agents), TEXT_WIDTH_INCHES)
    all_axes = figure.subplots(1, len(TITLES), sharey=True)
    for axes, (name, statistic) in zip(all_axes, statistics.AGGREGATES.items(), strict=True):
        estimates = {
            label: (
                float(statistic(matrix.values, 1)),
                statistics.compute_interval(statistic, matrix.values, matrix.domains),
            )
            for label, matrix in agents.items()
        }
        _plot_interval_bars(axes, estimates, styles)
        axes.set_title(TITLES[name])
        axes.xaxis.set_major_locator(MaxNLocator(3))
    _label_interval_bars(all_axes[0], agents)
    figure.supxlabel(SCORE_LABEL)
    return figure


def plot_improvement(subject: str, agents: Mapping[str, ScoreMatrix], styles: LineStyles) -> Figure:
    """Returns the probability of improvement of `subject` over each other agent."""
    others = {label: matrix for label, matrix in agents.items() if label != subject}
    title = wrap_label(f"X = {_format_bar_label(subject, agents[subject])}")
    figure = create_figure(_get_bar_plot_height(others) + 0.13 * count_max_lines([title]))
    axes = figure.subplots()
    estimates = {
        label: statistics.compute_improvement_probability(
            matrix.values, agents[subject].values, matrix.domains
        )
        for label, matrix in others.items()
    }
    axes.axvline(0.5, color="0.5", linewidth=0.6, linestyle="--")
    _plot_interval_bars(axes, estimates, styles)
    _label_interval_bars(axes, others)
    axes.set(xlabel="P(X > Y)", ylabel="Agent Y", xlim=(-0.03, 1.03), xticks=[0, 0.5, 1])
    figure.suptitle(title, fontsize="medium")
    return figure


def plot_profiles(agents: Mapping[str, ScoreMatrix], styles: LineStyles) -> Figure:
    figure = create_figure()
    axes = figure.subplots()
    scores = np.concatenate([matrix.values.ravel() for matrix in agents.values()])
    thresholds = np.linspace(min(scores.min(), 0), max(scores.max(), 1), 101)
    for label, matrix in agents.items():
        fractions = statistics.compute_performance_profile(matrix.values, thresholds)
        axes.plot(thresholds, fractions, **styles[label])
    axes.set(xlabel=f"{SCORE_LABEL} (τ)", ylabel="Fraction of runs above τ", ylim=(-0.02, 1.02))
    add_legend(figure, list(agents), styles)
    return figure


def plot_mean_curves(points: pd.DataFrame, styles: LineStyles, stage: str, quantity: str) -> Figure:
    """`points` has each `label`'s `mean` and `sem` by `task` and `frame`."""
    figure, panels = create_step_panels(list(points["task"].unique()), stage)
    for (task, label), line in points.groupby(["task", "label"], sort=False):
        frames, mean, error = (line[name].to_numpy() for name in ("frame", "mean", "sem"))
        plot_with_band(panels[task], frames, mean, mean - error, mean + error, styles[label])
    figure.supylabel(quantity)
    add_legend(figure, list(points["label"].unique()), styles)
    return figure


def plot_pretraining(points: pd.DataFrame, styles: LineStyles) -> Figure:
    """`points` has each `label`'s `iqm`, `low` and `high` by `frame`, which is 0 from scratch."""
    return plot_iqm_curves(points, styles, "Pretraining", marker="o")


def plot_iqm_curves(
    points: pd.DataFrame, styles: LineStyles, stage: str = "Fine-tuning", marker: str = ""
) -> Figure:
    """`points` has each `label`'s `iqm`, `low` and `high` by `frame`."""
    figure = create_figure()
    axes = figure.subplots()
    for label, line in points.sort_values("frame").groupby("label", sort=False):
        if line["frame"].any():
            style = styles[label] | {"marker": marker}
            plot_with_band(axes, line["frame"], line["iqm"], line["low"], line["high"], style)
        else:
            axes.axhline(line["iqm"].iloc[0], **styles[label])
    set_step_axis(axes, stage)
    axes.set_ylabel(IQM_LABEL)
    add_legend(figure, list(points["label"].unique()), styles)
    return figure


def create_panels(titles: Sequence[str], aspect_ratio: float) -> tuple[Figure, list[Axes]]:
    """Returns a grid of axes. `aspect_ratio` is a panel's width over its height."""
    column_count = min(len(titles), MAX_PANEL_COLUMNS)
    row_count = math.ceil(len(titles) / column_count)
    width_inches = TEXT_WIDTH_INCHES if column_count > 1 else COLUMN_WIDTH_INCHES
    figure = create_figure(
        width_inches / column_count / aspect_ratio * row_count + 0.25, width_inches
    )
    for index, title in enumerate(titles, 1):
        text = wrap_label(title, MAX_TITLE_LINE_LENGTH)
        # An explicit y skips a slow layout pass.
        figure.add_subplot(row_count, column_count, index).set_title(text, y=1)
    return figure, figure.axes


def create_step_panels(names: Sequence[str], stage: str) -> tuple[Figure, dict[str, Axes]]:
    """Returns axes by the name of a task or metric, each against the steps of `stage`."""
    is_narrow = len(names) > 2
    titles = [name.replace("_", " ") for name in names]
    figure, all_axes = create_panels(titles, 1.2 if is_narrow else 1.6)
    for axes in all_axes:
        axes.xaxis.set_major_locator(MaxNLocator(3 if is_narrow else 5, steps=[1, 2, 5, 10]))
        set_step_axis(axes)
    figure.supxlabel(format_step_label(stage))
    return figure, dict(zip(names, all_axes, strict=True))


def _plot_interval_bars(
    axes: Axes, estimates: Mapping[str, tuple[float, statistics.Interval]], styles: LineStyles
) -> None:
    for row, (label, (_, (low, high))) in enumerate(estimates.items()):
        if not np.isnan(low):
            axes.barh(row, high - low, 0.6, left=low, color=styles[label]["color"], alpha=0.6)
    rows = np.arange(len(estimates))
    axes.vlines([value for value, _ in estimates.values()], rows - 0.3, rows + 0.3, color="black")
    axes.use_sticky_edges = False


def _label_interval_bars(axes: Axes, agents: Mapping[str, ScoreMatrix]) -> None:
    axes.set_yticks(range(len(agents)), _wrap_bar_labels(agents))
    axes.set_ylim(len(agents) - 0.5, -0.5)


def _get_bar_plot_height(agents: Mapping[str, ScoreMatrix]) -> float:
    """Returns inches: a margin, and for each agent a row as high as the tallest label."""
    line_count = count_max_lines(_wrap_bar_labels(agents))
    return 0.6 + (0.05 + 0.11 * line_count) * len(agents)


def _wrap_bar_labels(agents: Mapping[str, ScoreMatrix]) -> list[str]:
    labels = (_format_bar_label(label, matrix) for label, matrix in agents.items())
    return [wrap_label(label, MAX_BAR_LABEL_LINE_LENGTH) for label in labels]


def _format_bar_label(label: str, matrix: ScoreMatrix) -> str:
    return label + " (1 seed)" * (matrix.values.shape[1] == 1)
