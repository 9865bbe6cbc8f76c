"""The figures of what runs log while they train: metrics, state coverage and visited positions."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from urlb.benchmark.reporting.figure_style import COLOURS, LineStyles, add_legend
from urlb.benchmark.reporting.plots import create_panels, create_step_panels
from urlb.tasks import maze_layout

PROGRESS_COLUMNS = "episodes", "updates", "seconds"
MAX_LINE_POINTS = 200
MAX_MARKED_POINTS = 10
_GAP = np.full((1, 2), np.nan)


class RunMetrics(NamedTuple):
    label: str
    values: pd.DataFrame
    """By frame."""


def list_metric_names(runs: Sequence[RunMetrics]) -> list[str]:
    return sorted({name for run in runs for name in run.values}.difference(PROGRESS_COLUMNS))


def plot_metrics(runs: Sequence[RunMetrics], stage: str, styles: LineStyles) -> Figure:
    """Returns a panel for each metric, with a line for each run."""
    figure, panels = create_step_panels(list_metric_names(runs), stage)
    last_frame = max(run.values.index.max() for run in runs)
    lines = defaultdict(list)
    for label, values in runs:
        for name, column in zip(values.columns, values.to_numpy().T, strict=True):
            if name in panels:
                lines[name, label].append(_downsample_line(values.index.to_numpy(), column))
    for (name, label), run_lines in lines.items():
        # One artist for all of an agent's runs, which NaN separates, draws several times faster.
        points = np.concatenate([part for line in run_lines for part in (_GAP, line)][1:])
        marker = "." if max(map(len, run_lines)) <= MAX_MARKED_POINTS else ""
        panels[name].plot(*points.T, linewidth=0.7, marker=marker, **styles[label])
    for axes in panels.values():
        axes.set_xlim(0, 1.03 * last_frame or 1)
        axes.yaxis.set_major_formatter("{x:g}")  # An offset or exponent would overlap the title.
    add_legend(figure, list(dict.fromkeys(run.label for run in runs)), styles)
    return figure


def plot_positions(positions_by_label: Mapping[str, pd.DataFrame]) -> Figure:
    """Returns a map of the point-mass maze for each agent, from its `x`, `y` and `skill`."""
    figure, all_axes = create_panels(list(positions_by_label), aspect_ratio=1)
    limits = -maze_layout.HALF_WIDTH_M, maze_layout.HALF_WIDTH_M
    for axes, positions in zip(all_axes, positions_by_label.values(), strict=True):
        # Rasterising keeps a PDF of 10,000 points a panel small.
        colours = _assign_skill_colours(positions["skill"])
        axes.scatter("x", "y", 1.5, colours, data=positions, linewidths=0, rasterized=True)
        for x, y in maze_layout.WALL_HALF_EXTENTS_M:
            axes.add_patch(Rectangle((-x, -y), 2 * x, 2 * y, color="0.6", linewidth=0))
        axes.set(xlim=limits, ylim=limits, xticks=[], yticks=[], aspect="equal")
        axes.spines[:].set_visible(True)
    return figure


def _assign_skill_colours(skills: pd.Series) -> np.ndarray:
    """Returns RGBA [N, 4]. An agent without skills has one colour."""
    categories, indices = np.unique(skills.fillna(-1), return_inverse=True)
    if len(categories) <= len(COLOURS):
        return matplotlib.colors.to_rgba_array(COLOURS)[indices]
    return matplotlib.colormaps["turbo"](indices / (len(categories) - 1))


def _downsample_line(frames: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Returns the finite values as at most `MAX_LINE_POINTS` means of consecutive rows [N, 2]."""
    points = np.column_stack([frames, values])[np.isfinite(values)]
    starts = np.arange(0, len(points), math.ceil(len(points) / MAX_LINE_POINTS) or 1)
    return np.add.reduceat(points, starts) / np.diff(starts, append=len(points))[:, None]
