"""The size, fonts, colours and file formats that all figures share."""

import contextlib
import io
import itertools
import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.ticker import EngFormatter

from urlb.benchmark.storage import files

COLUMN_WIDTH_INCHES = 3.25
"""One column of a two-column paper, such as ICML's."""
TEXT_WIDTH_INCHES = 5.5
"""The text of a one-column paper, such as NeurIPS's or ICLR's."""
DOTS_PER_INCH = 200
POINTS_PER_INCH = 72
SMALL_FONT_POINTS = 7
MAX_LABEL_LENGTH = 100
COLOURS = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"
"""Okabe and Ito's palette for colour-vision deficiency, without its low-contrast yellow."""
_RC_PARAMS: dict[str, Any] = {
    "text.parse_math": False,  # A name may hold dollar signs.
    "pdf.fonttype": 42,  # Embedded TrueType. Publishers reject the default, Type 3.
    "font.size": 8,
    "figure.labelsize": "medium",
    **dict.fromkeys(
        ("axes.titlesize", "xtick.labelsize", "ytick.labelsize", "legend.fontsize"),
        SMALL_FONT_POINTS,
    ),
    "axes.titlepad": 3,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "0.9",
    "grid.linewidth": 0.5,
    "xtick.major.size": 2,
    "ytick.major.size": 2,
    "lines.linewidth": 1.2,
    "lines.markersize": 3,
    "legend.frameon": False,
    "legend.columnspacing": 1,
    "legend.handlelength": 2.4,
    "legend.handletextpad": 0.6,
    "legend.labelspacing": 0.3,
}

LineStyles = Mapping[str, dict[str, Any]]
"""Each label's colour and dash pattern."""


def use_style() -> contextlib.AbstractContextManager[None]:
    """Figures are created and saved within this context. It overrides a user's matplotlibrc."""
    return matplotlib.style.context(_RC_PARAMS, after_reset=True)


def create_figure(height_inches: float = 2.1, width_inches: float = COLUMN_WIDTH_INCHES) -> Figure:
    return Figure((width_inches, height_inches), DOTS_PER_INCH, layout="constrained")


def assign_line_styles(labels: Iterable[str]) -> LineStyles:
    """The first 28 labels each get a different pair of colour and dash pattern."""
    cycle = itertools.cycle(itertools.product(("-", "--", ":", "-."), COLOURS))
    pairs = zip(dict.fromkeys(labels), cycle, strict=False)
    return {label: {"color": colour, "linestyle": line} for label, (line, colour) in pairs}


def plot_with_band(axes: Axes, x: Any, y: Any, low: Any, high: Any, style: dict[str, Any]) -> None:
    """The band is left out where `low` or `high` is NaN."""
    axes.fill_between(x, low, high, color=style["color"], alpha=0.15, linewidth=0)
    axes.plot(x, y, **style)


def set_step_axis(axes: Axes, stage: str = "") -> None:
    """Formats x as a count, such as 50k. `stage`, such as Pretraining, also labels the axis."""
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if stage:
        axes.set_xlabel(format_step_label(stage))


def format_step_label(stage: str) -> str:
    """Papers count every frame as an environment step, also when actions repeat."""
    return f"{stage} environment steps"


def add_legend(figure: Figure, labels: Sequence[str], styles: LineStyles) -> None:
    """Adds a legend above the axes, and increases the figure's height by the legend's."""
    texts, font = [*map(wrap_label, labels)], FontProperties(size=SMALL_FONT_POINTS)
    text_points = max(
        text_to_path.get_text_width_height_descent(line, font, ismath=False)[0]
        for text in texts
        for line in text.split("\n")
    )
    entry_inches = (text_points + 4.2 * SMALL_FONT_POINTS) / POINTS_PER_INCH  # With its handle
    row_count = math.ceil(len(texts) / max(1, int(figure.get_figwidth() / entry_inches)))
    handles = [Line2D([], [], **styles[label]) for label in labels]
    figure.legend(
        handles, texts, loc="outside upper center", ncols=math.ceil(len(texts) / row_count)
    )
    legend_points = (1 + 1.3 * row_count * count_max_lines(texts)) * SMALL_FONT_POINTS
    figure.set_figheight(figure.get_figheight() + legend_points / POINTS_PER_INCH)


def wrap_label(label: str, line_length: int = 40) -> str:
    """Breaks lines at spaces and before overrides, and elides the middle of a very long label."""
    if len(label) > MAX_LABEL_LENGTH:
        label = f"{label[: MAX_LABEL_LENGTH // 2 - 1]}…{label[-MAX_LABEL_LENGTH // 2 :]}"
    return textwrap.fill(label.replace("+", " +"), line_length).replace(" +", "+")


def count_max_lines(texts: Iterable[str]) -> int:
    return max(text.count("\n") + 1 for text in texts)


def save_figure(figure: Figure, stem: Path) -> bytes:
    """Writes `stem`.png and `stem`.pdf, and returns the PNG."""
    png, pdf = io.BytesIO(), io.BytesIO()
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)  # With any engine, each `savefig` draws the figure twice.
    figure.savefig(png, format="png")
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    for suffix, buffer in ("png", png), ("pdf", pdf):
        files.write_atomic(stem.with_name(f"{stem.name}.{suffix}"), buffer.getvalue())
    return png.getvalue()
