"""One input of a comparison: an agent, a set of runs, or a saved leaderboard."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from urlb.benchmark.config.suites import UNASSIGNED
from urlb.benchmark.scores import filters, names, table
from urlb.benchmark.scores.filters import ScoreFilter
from urlb.benchmark.scores.leaderboard import compute_leaderboard, list_domain_columns
from urlb.benchmark.scores.load import NoRunsError, ScoreInput
from urlb.benchmark.scores.readers import leaderboard_csv, score_layout
from urlb.benchmark.scores.readers.csv_table import CsvTable
from urlb.benchmark.scores.readers.curves import ORIGINAL_FILENAME
from urlb.benchmark.scores.readers.reference import PUBLISHED_PREFIX
from urlb.errors import InputError
from urlb.tasks import TASKS, registry


@dataclass(frozen=True)
class AgentSummary:
    """One agent's results on the compared tasks."""

    name: str
    """What agents are paired by."""
    label: str
    """What tables and messages show."""
    is_superseded: bool
    rank: float
    seeds: float
    iqm: float
    """NaN if a run failed or is missing."""
    domain_means: dict[str, float]
    task_means: dict[str, float]
    matrix: table.ScoreMatrix | None
    """None for a saved leaderboard."""


@dataclass(frozen=True)
class RunScores:
    name: str
    scores: pd.DataFrame
    """All runs that count for ranks."""
    selected: pd.DataFrame
    """The runs of the agents to compare."""
    seeds: list[int] | None
    is_named_agent: bool = False

    def list_tasks(self, protocol: str) -> list[str]:
        return table.list_tasks(self.selected[self.selected["protocol"] == protocol])

    def summarize_agents(
        self, protocol: str, tasks: list[str], labels: table.AgentLabels
    ) -> list[AgentSummary]:
        scores = self.scores[self.scores["protocol"] == protocol]
        leaderboard = compute_leaderboard(scores, tasks, self.seeds)
        matrices = table.build_score_matrices(self.selected, tasks, self.seeds)
        domains, summaries = list_domain_columns(leaderboard), []
        for row in _label_rows(leaderboard, labels):
            if matrix := matrices.get(tuple(row[column] for column in table.ENTRY_COLUMNS)):
                task_means = dict(zip(tasks, matrix.values.mean(axis=1).tolist(), strict=True))
                summaries.append(_make_summary(row, domains, task_means, matrix))
        return summaries


@dataclass(frozen=True)
class SavedLeaderboard:
    name: str
    selected: pd.DataFrame
    domains: list[str]
    task_means: dict[tuple[str, str, str, str], float]
    is_named_agent: bool = False

    @property
    def scores(self) -> pd.DataFrame:
        return self.selected

    def list_tasks(self, protocol: str) -> list[str]:
        task_set = self.selected["task_set"][self.selected["protocol"] == protocol].iloc[0]
        if task_set == "all":
            return list(TASKS)
        return [
            name
            for item in task_set.split(",")
            for name in [t.name for t in registry.CONTROL_TASKS if item == t.domain.name] or [item]
        ]

    def require_tasks(self, protocol: str, tasks: list[str]) -> None:
        if set(tasks) != set(self.list_tasks(protocol)):
            raise InputError(
                f"The leaderboard {self.name} is over other tasks than those being compared, and "
                "an IQM cannot be restricted to fewer. Give its scores.csv or directory instead."
            )

    def summarize_agents(
        self, protocol: str, tasks: list[str], labels: table.AgentLabels
    ) -> list[AgentSummary]:
        self.require_tasks(protocol, tasks)
        summaries = []
        for row in _label_rows(self.selected[self.selected["protocol"] == protocol], labels):
            key = protocol, table.format_agent_name(row["agent"], row["version"]), row["source"]
            means = {task: self.task_means.get((*key, task), math.nan) for task in tasks}
            # by_task.csv is ignored unless it is of the same runs as the leaderboard.
            agrees = math.isclose(sum(means.values()) / len(tasks), row["mean"], abs_tol=1e-6)
            summaries.append(_make_summary(row, self.domains, means if agrees else {}, None))
        return summaries


ComparisonInput = RunScores | SavedLeaderboard


def load_comparison_inputs(
    items: Sequence[str | pd.DataFrame], results: Sequence[ScoreInput], score_filter: ScoreFilter
) -> list[ComparisonInput]:
    """Text is a path if that has scores, and otherwise the name of an agent in `results`."""
    score_filter = dataclasses.replace(score_filter, label=())  # A label may be of either input.
    all_agents = dataclasses.replace(score_filter, agent=None)
    load_results = functools.cache(lambda: _load_runs("", results, all_agents))
    return [_load_input(item, load_results, score_filter) for item in items]


def _load_input(
    item: str | pd.DataFrame, load_results: Callable[[], RunScores], score_filter: ScoreFilter
) -> ComparisonInput:
    if not isinstance(item, str):
        return _load_runs("DataFrame", [item], score_filter)
    path = Path(item)
    is_path = path.suffix.lower() in (".csv", ".tsv", ".xlsx") or "/" in item or not item
    if path.is_dir() or path.name == ORIGINAL_FILENAME:
        # A clone of an agent's code may have its name.
        with contextlib.suppress(*(() if is_path else (NoRunsError,))):
            return _load_runs(item, [path], score_filter)
    elif path.exists():
        csv_table = score_layout.open_score_file(path)
        if leaderboard_csv.is_leaderboard(csv_table):
            return _load_leaderboard(csv_table, score_filter)
        return _load_runs(item, [csv_table], score_filter)
    if is_path:
        raise NoRunsError(path)
    try:
        runs = load_results()
    except NoRunsError as error:
        raise InputError(f"{item!r} is neither a path with scores nor an agent. {error}") from None
    present = table.list_agent_names(runs.scores)
    agents = filters.match_agents(item.split(","), present)
    selected = runs.scores[[name in agents for name in present]]
    return dataclasses.replace(runs, name=item, selected=selected, is_named_agent=True)


def _load_runs(name: str, inputs: Sequence[ScoreInput], score_filter: ScoreFilter) -> RunScores:
    scores = filters.select_scores(inputs, score_filter, require_all_agents=False).scores
    # A was run before the edit that is being judged, and still pairs with B by its plain name.
    scores = scores.assign(version=scores["version"].mask(scores["is_latest"], ""))
    return RunScores(name, scores, scores, score_filter.seeds)


def _load_leaderboard(csv_table: CsvTable, score_filter: ScoreFilter) -> SavedLeaderboard:
    if score_filter.seeds is not None:
        raise InputError(f"--seeds needs each run's score, and {csv_table.name} is a leaderboard.")
    rows, domains = leaderboard_csv.read_leaderboard(csv_table)
    rows = rows[~rows["source"].str.startswith(PUBLISHED_PREFIX)]
    if (is_users := rows["source"] != table.BASELINE).any() and not score_filter.baselines:
        rows = rows[is_users]
    rows = rows.replace({"protocol": {UNASSIGNED: score_filter.assign_protocol}})
    is_selected = filters.make_entry_filter(score_filter, [*rows.itertuples()], None, False)
    rows = rows.loc[[*map(is_selected, rows.itertuples())]]
    if rows.empty:
        raise filters.make_empty_selection_error(score_filter)
    task_means = leaderboard_csv.read_task_means(Path(csv_table.name))
    saved = SavedLeaderboard(csv_table.name, rows, domains, task_means)
    if score_filter.tasks is not None:
        for protocol in rows["protocol"].unique():
            domain_by_task = {t: names.get_domain_name(t) for t in saved.list_tasks(protocol)}
            saved.require_tasks(protocol, filters.match_tasks(score_filter.tasks, domain_by_task))
    return saved


def _label_rows(leaderboard: pd.DataFrame, labels: table.AgentLabels) -> list[dict[str, Any]]:
    original, labelled = (
        table.make_labels(table.list_agent_names(leaderboard, mapping), leaderboard["source"])
        for mapping in (None, labels)
    )
    return leaderboard.assign(_name=original, _label=labelled).to_dict("records")


def _make_summary(
    row: dict[str, Any],
    domains: list[str],
    task_means: dict[str, float],
    matrix: table.ScoreMatrix | None,
) -> AgentSummary:
    rank = math.nan if pd.isna(row["rank"]) else float(row["rank"])
    means = {name: row[name] for name in domains}, task_means
    identity = row["_name"], row["_label"], bool(row["version"])
    return AgentSummary(*identity, rank, row["seeds"], row["iqm"], *means, matrix)
