"""The commands that read scores."""

import dataclasses
import itertools
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro
from tyro.conf import Positional

from urlb.benchmark.cli.exit_codes import DONE, FAILED
from urlb.benchmark.reporting import tables
from urlb.benchmark.reporting.render import Format, render_csv, render_tables
from urlb.benchmark.scores.compare import compare_scores
from urlb.benchmark.scores.filters import (
    DEFAULT_PATH,
    ScoreFilter,
    parse_score_filter,
    select_scores,
)
from urlb.benchmark.terminal import escape_control_characters


@dataclass(frozen=True, kw_only=True)
class _FilterOptions:
    protocol: str | None = None
    """Shows only this protocol."""
    agent: Annotated[str | None, tyro.conf.arg(aliases=["--agents"])] = None
    """Shows only these agents, separated by commas."""
    tasks: Annotated[str | None, tyro.conf.arg(aliases=["--task", "--domain"])] = None
    """The tasks or domains to rank on. By default every task that has been run."""
    seeds: str | None = None
    """The seeds to rank on, such as 1,2 or 1-10. By default all of each agent's."""
    track: str | None = None
    """Shows only this track: standard or open."""
    assign_protocol: str | None = None
    """The protocol of scores whose file names none, so that they rank with its other scores."""
    pool: bool = False
    """Counts an agent's runs from all paths as one row, such as seeds from two machines."""
    baselines: bool = False
    """Adds the runs of built-in agents that ship with the package."""
    label: Annotated[
        tyro.conf.UseAppendAction[list[list[str]]], tyro.conf.arg(metavar="NAME=TEXT ...")
    ] = dataclasses.field(default_factory=list)
    """Shows the agent NAME as TEXT in every table and plot."""

    def parse_filter(self) -> ScoreFilter:
        options = {f.name: getattr(self, f.name) for f in dataclasses.fields(_FilterOptions)}
        return parse_score_filter(**options | {"label": itertools.chain(*self.label)})


@dataclass(frozen=True)
class _InputOptions(_FilterOptions):
    paths: Positional[tuple[Path, ...]] = ()
    """Output directories, score files, and the original URLB's runs. By default results."""
    published: bool = False
    """Adds the papers' scores, which are of the urlb protocol."""


@dataclass(frozen=True)
class Leaderboard(_InputOptions):
    """Rank output directories, score files and the original URLB's runs."""

    by_task: bool = False
    """Prints each task's mean return instead of the ranking."""
    format: Format = "table"
    """The output format. booktabs is a table for a paper; latex also compiles alone."""

    def run(self) -> int:
        selection = select_scores(self.paths, self.parse_filter(), self.published)
        table = selection.compute_task_means() if self.by_task else selection.compute_leaderboard()
        build = tables.build_task_tables if self.by_task else tables.build_leaderboard_tables
        is_csv = self.format == "csv"
        sys.stdout.write(render_csv(table) if is_csv else render_tables(build(table), self.format))
        return DONE


@dataclass(frozen=True)
class Compare(_FilterOptions):
    """Show the change from A to B, and whether it is statistically significant."""

    a: Positional[str]
    """The baseline: a leaderboard CSV, a score file, a directory, or an agent's name."""
    b: Positional[str]
    """The candidate, in any of those forms."""
    results: tuple[Path, ...] = ()
    """The paths in which agents' names are looked up. By default results."""
    fail_on_regression: bool = False
    """Exits with 1 if B is worse than A, lacks a run, or lacks an agent or task of A's."""
    tolerance: float = 0.0
    """The largest decrease in IQM that is not a regression."""
    format: Format = "table"
    """The output format. booktabs is a table for a paper; latex also compiles alone."""

    def run(self) -> int:
        result = compare_scores(self.a, self.b, self.results, self.parse_filter(), self.tolerance)
        messages = []
        if self.format == "csv":
            sys.stdout.write(render_csv(result.table))
            messages += [*result.verdicts, *result.notes]
        else:
            sys.stdout.write(render_tables(tables.build_comparison_tables(result), self.format))
        if self.fail_on_regression:
            messages += [f"Regression: {cause}" for cause in result.regressions]
        for message in messages:
            print(escape_control_characters(message), file=sys.stderr)
        return FAILED if self.fail_on_regression and result.regressions else DONE


@dataclass(frozen=True)
class Report(_InputOptions):
    """Write one HTML page of scores and training metrics, and each plot as a PDF and a PNG."""

    out: Path = DEFAULT_PATH / "report"
    """The page's .html file, or a directory for report.html. The plots are saved beside it."""

    def run(self) -> int:
        from urlb.benchmark.reporting.report import generate_report

        print(generate_report(self.paths, self.parse_filter(), self.published, self.out))
        return DONE
