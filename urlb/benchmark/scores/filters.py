"""The options that select scores, and the score table that they select."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from urlb.benchmark.config import selection
from urlb.benchmark.config.suites import UNASSIGNED
from urlb.benchmark.scores import names
from urlb.benchmark.scores.labels import parse_label_assignments, resolve_labels
from urlb.benchmark.scores.leaderboard import (
    TRAILING_COLUMNS,
    compute_leaderboard,
    compute_task_means,
)
from urlb.benchmark.scores.load import NoRunsError, ScoreInput, load_scores
from urlb.benchmark.scores.readers import reference
from urlb.benchmark.scores.table import (
    AgentLabels,
    ScoreRow,
    format_agent_name,
    join_versions,
    task_sort_key,
    to_dataframe,
)
from urlb.benchmark.scores.validation import assign_entry_names, validate_scores
from urlb.errors import InputError, make_unknown_name_error
from urlb.tasks import TASKS

DEFAULT_PATH = Path("results")
POOLED = "pooled"
_OPTION_ALIASES = {"agents": "agent", "task": "tasks", "domain": "tasks"}


@dataclass(frozen=True, kw_only=True)
class ScoreFilter:
    """cli/reading.py describes each field."""

    protocol: str | None = None
    agent: list[str] | None = None
    tasks: list[str] | None = None
    seeds: list[int] | None = None
    track: str | None = None
    assign_protocol: str = UNASSIGNED
    pool: bool = False
    baselines: bool = False
    label: Sequence[str] = ()

    def list_active_options(self) -> list[str]:
        """Returns the options that exclude runs."""
        options = "protocol", "agent", "track", "tasks", "seeds"
        return [f"--{name}" for name in options if getattr(self, name)]

    def resolve_labels(self, tables: Iterable[pd.DataFrame]) -> AgentLabels:
        return resolve_labels(self.label, tables, bool(self.list_active_options()))


@dataclass(frozen=True)
class ScoreSelection:
    scores: pd.DataFrame
    tasks: list[str] | None
    """The requested tasks and seeds, which every agent needs for a rank."""
    seeds: list[int] | None
    published_means: pd.DataFrame
    """Empty unless requested."""
    pretraining: pd.DataFrame
    """The pretraining runs, in the columns of `scores`. Empty unless requested."""
    labels: AgentLabels

    def compute_leaderboard(self) -> pd.DataFrame:
        table = compute_leaderboard(self.scores, self.tasks, self.seeds)
        for protocol, means in self.published_means.groupby("protocol"):
            suite_tasks = names.get_suite_tasks(protocol)
            compared_tasks = self.scores["task"][self.scores["protocol"] == protocol]
            tasks = self.tasks or sorted({*means["task"], *compared_tasks}, key=task_sort_key)
            published = reference.summarize_published_means(
                means, [task for task in tasks if task in suite_tasks]
            )
            dtypes = dict.fromkeys(("rank", "seeds", "failed", "missing"), "Int64")
            table = pd.concat([table, published]).astype(dtypes | {"provisional": "bool"})
            # A domain that has only published means joins the other domains' columns.
            table = table[[*table.columns.drop(TRAILING_COLUMNS), *TRAILING_COLUMNS]]
        table = table.sort_values("protocol", kind="stable", ignore_index=True)
        return join_versions(table, self.labels)

    def compute_task_means(self) -> pd.DataFrame:
        table = compute_task_means(self.scores)
        if not self.published_means.empty:
            table = pd.concat([table, self.published_means], ignore_index=True)
        return join_versions(table.astype({"failed": "Int64", "missing": "Int64"}), self.labels)


def parse_score_filter(**options: Any) -> ScoreFilter:
    """Takes each list as a sequence, or as the command line's text."""
    values = {_OPTION_ALIASES.get(k, k): v for k, v in options.items() if v is not None}
    for name in values.keys() & {"agent", "tasks"}:
        values[name] = selection.split_list(values[name], f"--{name}")
    if "seeds" in values:
        values["seeds"] = selection.parse_seeds(values["seeds"])
    values["label"] = parse_label_assignments(values.get("label", ()))
    try:
        values["assign_protocol"] = names.normalize_protocol_name(values.get("assign_protocol", ""))
    except ValueError as error:
        raise InputError(f"--assign-protocol: {error}.") from None
    return ScoreFilter(**values)


def select_scores(
    inputs: Sequence[ScoreInput],
    score_filter: ScoreFilter,
    published: bool = False,
    require_all_agents: bool = True,
    with_pretraining: bool = False,
) -> ScoreSelection:
    """Loads, filters and then validates, so a row that is excluded cannot raise an error."""
    try:
        rows = load_scores(inputs or [DEFAULT_PATH], score_filter.assign_protocol, with_pretraining)
    except NoRunsError:
        if inputs or not (published or score_filter.baselines):
            raise
        rows = []
    if score_filter.pool:
        rows = [row._replace(source=POOLED) for row in rows]
    pretraining_rows = [row for row in rows if row.stage == "pretrain"]
    rows = assign_entry_names([row for row in rows if row.stage != "pretrain"])
    invalid_rows = [row for row in rows if row.error]
    if score_filter.baselines:
        rows += _select_baselines(rows, score_filter)
    protocols = [score_filter.protocol] if score_filter.protocol else [r.protocol for r in rows]
    means = pd.concat(
        map(reference.load_published_means, reference.select_published_protocols(protocols)),
        ignore_index=True,
    )
    means = means if published else means[:0]

    tasks, seeds = None, score_filter.seeds
    task_set, seed_set = set(), set(seeds or ())
    if score_filter.tasks is not None:
        domain_by_task = {row.task: row.domain for row in rows if row.domain}
        domain_by_task |= {task: names.get_domain_name(task) for task in means["task"].unique()}
        unscored_domains = {row.domain for row in pretraining_rows} - {*domain_by_task.values()}
        for domain in unscored_domains:
            domain_by_task |= dict.fromkeys(names.list_domain_tasks(domain), domain)
        tasks = match_tasks(score_filter.tasks, domain_by_task)
        domains = {domain_by_task.get(task) for task in tasks}
        pretraining_tasks = {row.task for row in pretraining_rows if row.domain in domains}
        task_set = {*tasks, *pretraining_tasks}
    rows += pretraining_rows
    is_selected = make_entry_filter(score_filter, rows, means, require_all_agents)
    rows = [
        row
        for row in filter(is_selected, rows)
        if (not tasks or row.task in task_set)
        and (not seeds or row.seed in seed_set or row.seed < 0)
    ]
    pretraining = to_dataframe(row for row in rows if row.stage == "pretrain")
    scores = to_dataframe(validate_scores([row for row in rows if row.stage != "pretrain"]))
    if invalid_rows:
        warnings.warn(
            f"Skipped {len(invalid_rows)} rows that the filters exclude and that cannot be ranked, "
            f"such as {invalid_rows[0].location} (task {invalid_rows[0].task!r}).",
            stacklevel=2,
        )
    if score_filter.agent is not None:
        means = means[
            means["agent"].isin(match_agents(score_filter.agent, [*means["agent"]], False))
        ]
    # Published means are averaged over the tasks of the runs that they are shown with.
    for protocol in set(means["protocol"]):
        if compared_tasks := tasks or set(scores["task"][scores["protocol"] == protocol]):
            means = means[(means["protocol"] != protocol) | means["task"].isin(compared_tasks)]
    if scores.empty and means.empty and pretraining.empty:
        raise make_empty_selection_error(score_filter)
    labels = score_filter.resolve_labels([scores, means, pretraining])
    return ScoreSelection(scores, tasks, seeds, means, pretraining, labels)


def make_entry_filter(
    score_filter: ScoreFilter,
    rows: Sequence[Any],
    published_means: pd.DataFrame | None = None,
    require_all_agents: bool = True,
) -> Callable[[Any], bool]:
    """Returns a predicate for the protocol, agent and track of a row of scores or a leaderboard."""
    candidates = [*rows, *(() if published_means is None else published_means.itertuples())]
    protocols = agents = tracks = None
    if score_filter.protocol is not None:
        present = [row.protocol for row in candidates if row.protocol]
        protocols = _match_names("protocol", [score_filter.protocol], present) | {""}
    if score_filter.agent is not None:
        present = [format_agent_name(row.agent, row.version) for row in candidates if row.agent]
        match_agents(score_filter.agent, present, require_all_agents)
        # A published name must not hide the earlier versions of an agent that was run.
        present = [format_agent_name(row.agent, row.version) for row in rows if row.agent]
        agents = match_agents(score_filter.agent, present, require_all=False)
    if score_filter.track is not None:
        tracks = _match_names("track", [score_filter.track], selection.TRACKS)
    return lambda row: (
        (protocols is None or row.protocol in protocols)
        and (agents is None or format_agent_name(row.agent, row.version) in agents)
        and (tracks is None or row.track in tracks)
    )


def make_empty_selection_error(score_filter: ScoreFilter) -> InputError:
    return InputError(f"No run is selected by {' and '.join(score_filter.list_active_options())}.")


def match_agents(
    requested: list[str], present: Sequence[str], require_all: bool = True
) -> set[str]:
    if (joined := ",".join(requested)) in present:  # A derived name may contain commas.
        return {joined}
    try:
        normalized = [names.normalize_agent_name(name) for name in requested]
    except ValueError as error:
        raise InputError(f"--agent: {error}.") from None
    return _match_names("agent", normalized, present, require_all)


def match_tasks(requested: list[str], domain_by_task: dict[str, str]) -> list[str]:
    """`domain_by_task` has the tasks that have runs. URLB's may be requested even without."""
    if not domain_by_task or not TASKS.keys().isdisjoint(domain_by_task):
        domain_by_task = {name: task.domain.name for name, task in TASKS.items()} | domain_by_task
    normalized = [
        task.name if name not in domain_by_task and (task := names.find_task(name)) else name
        for name in requested
    ]
    return selection.parse_tasks(normalized, domain_by_task)


def _select_baselines(rows: list[ScoreRow], score_filter: ScoreFilter) -> list[ScoreRow]:
    """Returns the baselines of the rows' protocols, or all if those protocols have none."""
    baselines = reference.load_baselines()
    rows = [row for row in rows if score_filter.protocol in (None, row.protocol)]
    tasks = score_filter.tasks and names.KNOWN_TASKS
    return reference.select_baselines(baselines, rows, tasks) or baselines


def _match_names(
    kind: str, requested: Iterable[str], present: Iterable[str], require_all: bool = True
) -> set[str]:
    """A name matches exactly, or else in any letter case, or else its versions and variants."""
    candidates, selected = dict.fromkeys(present), set()
    for name in requested:
        matches = (
            {name} & candidates.keys()
            or {c for c in candidates if c.casefold() == name.casefold()}
            or {c for c in candidates if c.startswith(f"{name}@")}
            or {c for c in candidates if kind == "agent" and c.startswith(f"{name}+")}
        )
        if require_all and not matches:
            raise make_unknown_name_error(kind, name, candidates)
        selected |= matches
    return selected
