"""The score table: one row for each fine-tuning run. Every ranking and plot derives from it."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from urlb.benchmark.scores.names import get_suite_tasks
from urlb.tasks.registry import CONTROL_TASKS

DONE, FAILED, MISSING = "done", "failed", "missing"
LOCAL, BASELINE = "local", "baseline"
ENTRY_COLUMNS = ["protocol", "agent", "version", "source"]
"""Runs that agree in these columns share a row of the leaderboard."""
_TASK_INDICES = {task.name: index for index, task in enumerate(CONTROL_TASKS)}
_PRETRAINING_FIELDS = "pretrain_frames", "finetune_from", "snapshot_frames"

Curve = tuple[tuple[float, float], ...]
"""The frame and mean return of each evaluation."""
AgentLabels = Mapping[tuple[str, str], str]
"""The text that replaces an agent's name, by NAME[@VERSION] and source."""


class ScoreRow(NamedTuple):
    agent: str = ""
    task: str = ""
    seed: int = -1
    score: float = math.nan
    """NaN unless `status` is done."""
    normalized_score: float = math.nan
    protocol: str = ""
    domain: str = ""
    track: str = ""
    status: str = DONE
    source: str = ""
    code: str = ""
    """Blank for a run that this package did not train."""
    version: str = ""
    """`code`, if that is not the current code."""
    is_latest: bool = False
    """Whether its source has run no later version."""
    location: str = ""
    """The file and row, for messages."""
    error: str = ""
    """Why an imported row is invalid. It is raised only if the filters select the row."""
    settings: tuple[tuple[str, str], ...] = ()
    """An imported run's hyperparameters."""
    expert_score: float = math.nan
    metrics_path: Path | None = None
    curve: Curve = ()
    """Of a run without a `metrics_path`."""
    start_frame: float = math.nan
    """The pretraining frames of its initial snapshot; 0 without one."""
    protocol_group: str = ""
    """Shared by protocols that differ only in `start_frame`."""
    stage: str = "finetune"
    """A row of pretraining has no score, and is loaded only for its metrics."""


CSV_COLUMNS = list(ScoreRow._fields[: ScoreRow._fields.index("version")])


@dataclass(frozen=True)
class ScoreMatrix:
    """The runs of one leaderboard row."""

    scores: pd.DataFrame
    tasks: list[str]
    domains: list[str]
    """The domain of each task."""
    values: np.ndarray
    """Normalised scores [tasks, seeds]; NaN for a failed or missing run."""

    @property
    def is_complete(self) -> bool:
        return not np.isnan(self.values).any()

    @property
    def is_baseline(self) -> bool:
        return self.scores["source"].iloc[0] == BASELINE


def to_dataframe(rows: Iterable[ScoreRow]) -> pd.DataFrame:
    ordered = sorted(rows, key=lambda r: (r.agent, r.version, task_sort_key(r.task), r.seed))
    return pd.DataFrame(ordered, columns=ScoreRow._fields)


def task_sort_key(task: str) -> tuple[int, str]:
    """The control tasks sort in their usual order, and others by name."""
    return _TASK_INDICES.get(task, len(_TASK_INDICES)), task


def list_tasks(scores: pd.DataFrame) -> list[str]:
    return sorted(scores["task"].unique(), key=task_sort_key)


def get_protocol_group(base: str, fields: Mapping[str, Any]) -> str:
    return repr((base, sorted(i for i in fields.items() if i[0] not in _PRETRAINING_FIELDS)))


def build_score_matrices(
    scores: pd.DataFrame, tasks: list[str] | None = None, seeds: Sequence[int] | None = None
) -> dict[tuple[str, ...], ScoreMatrix]:
    """Returns a matrix for each value of `ENTRY_COLUMNS`.

    `tasks` defaults to all that have a run under the protocol, and `seeds` to the entry's own.
    """
    domain_by_task = dict(zip(scores["task"], scores["domain"], strict=True))
    selected = scores if tasks is None else scores[scores["task"].isin(tasks)]
    matrices = {}
    for protocol, protocol_scores in selected.groupby("protocol"):
        names = list_tasks(protocol_scores)
        if tasks:  # No run is missing on a task of another suite.
            possible_tasks = {*names, *(get_suite_tasks(protocol) or tasks)}
            names = [task for task in tasks if task in possible_tasks]
        domains = [domain_by_task.get(name, "") for name in names]
        task_index = pd.Index(names)
        for key, runs in protocol_scores.groupby(ENTRY_COLUMNS):
            seed_axis = np.unique(runs["seed"] if seeds is None else seeds)
            values = np.full((len(names), len(seed_axis)), np.nan)
            cells = task_index.get_indexer(runs["task"]), seed_axis.searchsorted(runs["seed"])
            values[cells] = runs["normalized_score"]
            matrices[key] = ScoreMatrix(runs, names, domains, values)
    return matrices


def format_agent_name(agent: str, version: str) -> str:
    return f"{agent}@{version}" if version else agent


def split_agent_name(name: str, code: str) -> tuple[str, str]:
    """Returns the agent and version of a name from a saved table."""
    agent = name.removesuffix(f"@{code}") if code else name
    return agent, code if agent != name else ""


def list_agent_names(table: pd.DataFrame, labels: AgentLabels | None = None) -> list[str]:
    names = list(map(format_agent_name, table["agent"].tolist(), table["version"].tolist()))
    if not labels:
        return names
    return [labels.get(key, key[0]) for key in zip(names, table["source"], strict=True)]


def join_versions(table: pd.DataFrame, labels: AgentLabels | None = None) -> pd.DataFrame:
    """Returns a table as users see it, with NAME@VERSION in the `agent` column."""
    return table.assign(agent=list_agent_names(table, labels)).drop(columns="version")


def make_labels(agents: Iterable[str], sources: Iterable[str]) -> list[str]:
    """Returns the agents' names, each with its source where the name alone is ambiguous."""
    pairs = list(zip(agents, sources, strict=True))
    counts = Counter(agent.casefold() for agent, _ in set(pairs))
    return [a if counts[a.casefold()] == 1 else f"{a} ({source})" for a, source in pairs]
