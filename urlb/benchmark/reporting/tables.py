"""Leaderboards, per-task means and comparisons as tables of text, in no particular format."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import pandas as pd

from urlb.benchmark.config.selection import format_task_set
from urlb.benchmark.config.suites import UNASSIGNED, get_comparability_warning
from urlb.benchmark.scores.compare import Comparison, Delta, ProtocolComparison
from urlb.benchmark.scores.leaderboard import list_domain_columns
from urlb.benchmark.scores.names import get_domain_name
from urlb.benchmark.scores.readers.reference import CITATIONS, PUBLISHED_PREFIX
from urlb.benchmark.scores.statistics import MIN_INTERVAL_SEEDS
from urlb.benchmark.scores.table import BASELINE, list_tasks, make_labels
from urlb.tasks import registry

BLANK = "-"
PROVISIONAL = "provisional"
_SPREAD_KINDS = {"std": "a standard deviation", "unstated": "not defined"}


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: Collection[int]
    """The indices of the columns that are not numeric."""
    notes: list[str] = field(default_factory=list)
    best_cells: Collection[tuple[int, int]] = ()
    """The (row, column) indices of the values that are bold in LaTeX and HTML."""
    caption: str = ""
    """Replaces `title` and `notes` in LaTeX."""
    key: str = ""
    """Its LaTeX label, after tab:."""
    has_footer: bool = False
    """Whether the last row is set apart."""

    def split_columns(self, max_count: int) -> list[list[int]]:
        """Returns blocks of column indices of about equal size, each with the first column.

        Only a table whose one text column is the first is split.
        """
        columns = range(1, len(self.header))
        if list(self.text_columns) != [0] or not columns:
            return [[0, *columns]]
        size = math.ceil(len(columns) / math.ceil(len(columns) / (max_count - 1)))
        return [[0, *columns[start : start + size]] for start in range(0, len(columns), size)]

    def transpose(self, first_heading: str) -> Self:
        """For a table whose one text column is the first."""
        header, *rows = map(list, zip(self.header, *self.rows, strict=True))
        return replace(
            self,
            header=[first_heading, *header[1:]],
            rows=rows,
            best_cells={(column - 1, row + 1) for row, column in self.best_cells},
            has_footer=False,
        )


def format_number(value: Any, style: str = ".3f") -> str:
    return BLANK if pd.isna(value) else format(value, style)


def format_interval(low: float, high: float, style: str = ".3f") -> str:
    return BLANK if pd.isna(low) else f"[{low:{style}}, {high:{style}}]"


def build_leaderboard_tables(leaderboard: pd.DataFrame) -> list[Table]:
    """Returns a table for each protocol."""
    sources = leaderboard["source"]
    show_source = sources.nunique() > 1 or sources.str.startswith(PUBLISHED_PREFIX).any()
    return [_build_leaderboard(rows, show_source) for _, rows in leaderboard.groupby("protocol")]


def build_task_tables(means: pd.DataFrame) -> list[Table]:
    """Returns a table for each protocol, with a row for each task and a column for each agent."""
    return [_build_task_table(str(protocol), rows) for protocol, rows in means.groupby("protocol")]


def build_comparison_tables(comparison: Comparison) -> list[Table]:
    return [
        table
        for section in comparison.sections
        for table in (_build_delta_table(comparison.names, section), _build_mean_table(section))
        if table.rows
    ]


def _build_leaderboard(leaderboard: pd.DataFrame, show_source: bool) -> Table:
    rows = leaderboard.fillna({"track": ""}).to_dict("records")
    texts = (
        ["agent"] + ["track"] * any(row["track"] for row in rows) + ["source"] * int(show_source)
    )
    domains = list_domain_columns(leaderboard)
    means = ["mean", *domains]
    counts = ["tasks", "seeds"] if leaderboard["missing_tasks"].any() else ["seeds"]
    cells = [
        [
            format_number(row["rank"], "d"),
            *(row[name] or BLANK for name in texts),
            format_number(row["iqm"]),
            PROVISIONAL if row["provisional"] else format_interval(row["iqm_low"], row["iqm_high"]),
            *(format_number(row[name]) for name in means),
            *(format_number(row[name], "d") for name in counts),
        ]
        for row in rows
    ]
    iqm_column = 1 + len(texts)
    best_cells = {
        (row_index, column)
        for column, name in [(iqm_column, "iqm"), *enumerate(means, iqm_column + 2)]
        # A published mean that lacks a task is not comparable.
        for row_index in _find_maxima(
            [math.nan if row["missing_tasks"] else round(row[name], 3) for row in rows]
        )
    }
    protocol, task_set = rows[0]["protocol"], rows[0]["task_set"]
    definition = _describe_normalization(protocol, domains)
    seed_note = f"An interval needs {MIN_INTERVAL_SEEDS} seeds."
    if any(row["provisional"] for row in rows):
        seed_note += f" A row of one seed is {PROVISIONAL}."
    unranked_notes, source_notes = _list_unranked_notes(rows), _list_source_notes(rows)
    caption = [
        f"Normalised scores {_describe_protocol(protocol)} (tasks: {task_set.replace(',', ', ')}):",
        "the interquartile mean (IQM) of all runs with its 95% confidence interval,",
        "and the means overall and by domain.",
        definition,
        *[seed_note] * any(pd.isna(row["iqm_low"]) for row in rows),
        *["The best value in each column is bold."] * bool(best_cells),
        *["An agent with failed or missing runs has no rank."] * bool(unranked_notes),
        *source_notes,
    ]
    return Table(
        f"Protocol {protocol}, tasks: {task_set}",
        ["rank", *texts, "IQM", "95% interval", *means, *counts],
        cells,
        range(1, iqm_column),
        [f"{definition} {seed_note}", *unranked_notes, *source_notes, *_list_warnings(protocol)],
        best_cells,
        _join_caption(caption, protocol),
        f"{protocol}-ranking",
    )


def _describe_normalization(protocol: str, domains: Sequence[str]) -> str:
    maxima = {task.domain.name: task.expert_score for task in registry.EXTRA}
    # A user's suite, whose name has a ~, may redefine a domain.
    if "~" in protocol or not (extra_domains := [name for name in domains if name in maxima]):
        return "Scores are returns divided by the expert's."
    divisor = f"the maximum return, {maxima[extra_domains[0]]}"
    if len(extra_domains) < len(domains):
        divisor = f"the expert's, or on {' and '.join(extra_domains)} by {divisor}"
    return f"Scores are returns divided by {divisor}."


def _describe_protocol(protocol: str) -> str:
    return "after fine-tuning" if protocol == UNASSIGNED else f"under protocol {protocol}"


def _list_warnings(protocol: str) -> list[str]:
    return list(filter(None, [get_comparability_warning(protocol)]))


def _join_caption(sentences: list[str], protocol: str) -> str:
    """The warning for scores without a protocol is about an option, so a paper omits it."""
    return " ".join(sentences + ([] if protocol == UNASSIGNED else _list_warnings(protocol)))


def _find_maxima(values: Sequence[float]) -> list[int]:
    """Returns the indices of the largest value, or none unless two values are numbers."""
    numbers = [value for value in values if not math.isnan(value)]
    maximum = max(numbers) if len(numbers) > 1 else math.nan
    return [index for index, value in enumerate(values) if value == maximum]


def _list_unranked_notes(rows: list[dict[str, Any]]) -> list[str]:
    labels = make_labels((row["agent"] for row in rows), (row["source"] for row in rows))
    notes = [
        f"{label} has no rank: {row['failed']} failed and {row['missing']} missing runs "
        f"(tasks: {row['missing_tasks']})."
        for row, label in zip(rows, labels, strict=True)
        if pd.isna(row["rank"]) and not row["source"].startswith(PUBLISHED_PREFIX)
    ]
    return notes and [*notes, "--seeds and --tasks rank on a subset of the runs."]


def _list_source_notes(rows: list[dict[str, Any]]) -> list[str]:
    notes = []
    if any(row["agent"].endswith(f"@{row['code']}") for row in rows):
        notes.append("NAME@VERSION marks results of code that has since been changed.")
    if any(row["source"] == BASELINE for row in rows):
        notes.append(f"Runs from the source {BASELINE} were shipped, not made here.")
    published = {
        row["source"]: row["missing_tasks"]
        for row in rows
        if row["source"].startswith(PUBLISHED_PREFIX)
    }
    if published:
        notes.append("Published scores are means, so they have no IQM, interval or rank.")
    for source, missing_tasks in published.items():
        caveat = f" It lacks {missing_tasks}, so its means are over other tasks."
        notes.append(_format_citation(source) + (caveat if missing_tasks else ""))
    return notes


def _build_task_table(protocol: str, means: pd.DataFrame) -> Table:
    """Seed counts are in a last row or, if an agent's vary between tasks, in each cell."""
    means = means.assign(label=make_labels(means["agent"], means["source"]))
    agents, tasks = list(means["label"].unique()), list_tasks(means)
    seed_counts = means.groupby("label")["seeds"]
    has_footer = bool(seed_counts.nunique().max() <= 1)
    records = {(row["task"], row["label"]): row for row in means.to_dict("records")}
    cells, best_cells = [], set()
    for row_index, task in enumerate(tasks):
        rows = [records.get((task, agent)) for agent in agents]
        cells.append([task, *(_format_mean(r, not has_footer) if r else BLANK for r in rows)])
        values = [float(_format_return(r["mean"], r["mean"])) if r else math.nan for r in rows]
        best_cells |= {(row_index, 1 + index) for index in _find_maxima(values)}
    if has_footer:
        cells.append(["seeds", *(format_number(n, ".0f") for n in seed_counts.first()[agents])])

    definition = f"Mean return ± standard error over {'' if has_footer else 'n '}seeds"
    notes = [f"A mean of one seed is {PROVISIONAL}."] * bool((means["seeds"] == 1).any())
    for source, group in means[means["source"].str.startswith(PUBLISHED_PREFIX)].groupby("source"):
        kind = _SPREAD_KINDS.get(group["spread_kind"].iloc[0])
        notes.append(
            f"{_format_citation(source)} It gives {', '.join(group['label'].unique())}."
            + (f" Its ± is {kind}." if kind else "")
        )
    caption = [
        f"{definition}, {_describe_protocol(protocol)}.",
        *["The best mean on each task is bold."] * bool(best_cells),
        *notes,
    ]
    return Table(
        f"Protocol {protocol}, by task",
        ["task", *agents],
        cells,
        [0],
        [f"{definition}.", *notes, *_list_warnings(protocol)],
        best_cells,
        _join_caption(caption, protocol),
        f"{protocol}-tasks",
        has_footer,
    )


def _format_mean(row: dict[str, Any], show_seed_count: bool) -> str:
    if pd.isna(row["mean"]):
        return "failed" if row["failed"] else "missing"
    spread = row.get("spread", math.nan) if pd.isna(row["stderr"]) else row["stderr"]
    return (
        _format_return(row["mean"], row["mean"])
        + ("" if pd.isna(spread) else f" ± {_format_return(spread, row['mean'])}")
        + (f" (n={row['seeds']})" if show_seed_count and not pd.isna(row["seeds"]) else "")
    )


def _format_return(value: float, mean: float) -> str:
    return format(value, ".0f" if abs(mean) >= 10 else ".2f")


def _format_citation(source: str) -> str:
    return f"{source} is {CITATIONS[source.removeprefix(PUBLISHED_PREFIX)]}."


def _format_transition(old: str, new: str) -> str:
    return old if old == new else f"{old} to {new}"


def _label_delta(delta: Delta) -> str:
    return _format_transition(delta.a.label, delta.b.label)


def _build_delta_table(names: tuple[str, str], section: ProtocolComparison) -> Table:
    protocols = dict.fromkeys(section.protocols)
    title = (
        f"From A ({names[0]}) to B ({names[1]}). "
        f"Protocol {' and '.join(protocols)}, tasks: {format_task_set(section.tasks)}"
    )
    header = ["agent", "seeds", "rank A", "rank B", "IQM A", "IQM B", "change"]
    if any(not pd.isna(delta.probability) for delta in section.deltas):
        header += ["95% interval", "P(B beats A)", "95% interval"]
    rows = [
        [
            _label_delta(delta),
            _format_transition(*(format_number(side.seeds, ".0f") for side in (delta.a, delta.b))),
            *(format_number(side.rank, ".0f") for side in (delta.a, delta.b)),
            *(format_number(side.iqm) for side in (delta.a, delta.b)),
            format_number(delta.iqm, "+.3f"),
            format_interval(*delta.iqm_interval, "+.3f"),
            format_number(delta.probability),
            format_interval(*delta.probability_interval),
        ][: len(header)]
        for delta in section.deltas
    ]
    verdicts = [delta.format_verdict() for delta in section.deltas]
    warnings = [get_comparability_warning(name) for name in protocols if name != UNASSIGNED]
    notes = [*verdicts, *section.notes, *filter(None, warnings)]
    return Table(title, header, rows, [0], notes, key=f"{section.protocols[0]}-comparison")


def _build_mean_table(section: ProtocolComparison) -> Table:
    mean_pairs = [delta.get_mean_pairs() for delta in section.deltas]
    notes, key = [], f"{section.protocols[0]}-comparison-tasks"
    if not any(delta.a.task_means and delta.b.task_means for delta in section.deltas):
        notes.append("Changes by task need the runs, or the by_task.csv beside a leaderboard.csv.")
    domains = dict.fromkeys(map(get_domain_name, section.tasks))
    notes.append(_describe_normalization(section.protocols[0], list(domains)))
    if len(mean_pairs) == 1:
        rows = [
            [name, format_number(old), format_number(new), format_number(new - old, "+.3f")]
            for name, (old, new) in mean_pairs[0].items()
        ]
        header = ["domain or task", *section.deltas[0].names, "change"]
        best_cells = {
            (row_index, 1 + index)
            for row_index, pair in enumerate(mean_pairs[0].values())
            for index in _find_maxima([round(mean, 3) for mean in pair])
        }
        return Table("Mean normalised score", header, rows, [0], notes, best_cells, key=key)
    changes = [{name: new - old for name, (old, new) in pairs.items()} for pairs in mean_pairs]
    rows = [
        [name, *(format_number(change.get(name), "+.3f") for change in changes)]
        for name in dict.fromkeys(name for change in changes for name in change)
    ]
    header = ["domain or task", *map(_label_delta, section.deltas)]
    return Table("Change in mean normalised score", header, rows, [0], notes, key=key)
