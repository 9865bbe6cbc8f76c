"""The commands as Python calls. Options are the command line's, with `_` for `-`."""

from collections.abc import Iterable, Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from urlb.benchmark.config.options import STAGES, VideoOptions
from urlb.benchmark.operations.check import check_agents
from urlb.benchmark.operations.experiment import parse_options
from urlb.benchmark.operations.perf import PerfOptions, measure_performance
from urlb.benchmark.operations.status import Status, get_status
from urlb.benchmark.operations.train import TrainSummary, run_training
from urlb.benchmark.operations.video import record_video
from urlb.benchmark.scores.compare import Comparison, compare_scores
from urlb.benchmark.scores.filters import DEFAULT_PATH, parse_score_filter, select_scores
from urlb.benchmark.storage.agent_classes import get_import_path

if TYPE_CHECKING:
    from urlb.agents import Agent

type Agents = str | type[Agent] | Agent | Iterable[str | type[Agent] | Agent]
Location = str | PathLike[str]
type Scores = Location | pd.DataFrame


def bench(agent: Agents, **options: Any) -> TrainSummary:
    """Pretrains and fine-tunes whatever is not finished yet, and writes the tables."""
    return run_training(parse_options(agent, **options), STAGES)


def pretrain(agent: Agents, **options: Any) -> TrainSummary:
    """Pretrains only."""
    return run_training(parse_options(agent, **options), ("pretrain",))


def finetune(agent: Agents, snapshot: Location | None = None, **options: Any) -> TrainSummary:
    """Fine-tunes from finished pretraining runs, or from one snapshot file."""
    path = None if snapshot is None else Path(snapshot)
    return run_training(parse_options(agent, **options), ("finetune",), path)


def check(
    agent: Agents,
    set: Mapping[str, Any] | None = None,
    tasks: str | Iterable[str] | None = None,
    pixels: bool = False,
) -> dict[tuple[str, str], str | None]:
    """Returns the first contract violation, or None, by agent and domain."""
    return check_agents(parse_options(agent, set=set, tasks=tasks), pixels)


def leaderboard(
    *paths: Scores, published: bool = False, by_task: bool = False, **options: Any
) -> pd.DataFrame:
    """Ranks directories, score files and DataFrames under each protocol. Writes nothing."""
    selection = select_scores(_list_inputs(paths), parse_score_filter(**options), published)
    return selection.compute_task_means() if by_task else selection.compute_leaderboard()


def compare(
    a: Scores,
    b: Scores,
    results: Scores | Iterable[Scores] = (),
    tolerance: float = 0.0,
    **options: Any,
) -> Comparison:
    """Returns the change from `a` to `b`: each a path, a DataFrame or an agent in `results`."""
    first, second = (item if isinstance(item, pd.DataFrame) else fspath(item) for item in (a, b))
    score_filter = parse_score_filter(**options)
    return compare_scores(first, second, _list_inputs(results), score_filter, tolerance)


def report(
    *paths: Scores, out: Location = DEFAULT_PATH / "report", published: bool = False, **options: Any
) -> Path:
    """Writes the page and its plots, and returns the page's path."""
    from urlb.benchmark.reporting.report import generate_report  # matplotlib is slow to import.

    return generate_report(_list_inputs(paths), parse_score_filter(**options), published, Path(out))


def video(snapshot: Location, out: Location | None = None, **options: Any) -> Path:
    """Records a snapshot's policy, and returns the video's path."""
    if options.get("agent") is not None:
        options["agent"] = get_import_path(options["agent"])
    return record_video(VideoOptions(Path(snapshot), None if out is None else Path(out), **options))


def status(out: Location = "results") -> Status:
    """Returns each run's state, and the remaining time."""
    return get_status(Path(out))


def perf(out: Location = PerfOptions.out, **options: Any) -> pd.DataFrame:
    """Times the loop and its parts, and writes the table to `out`."""
    return measure_performance(PerfOptions(out=Path(out), **options))


def _list_inputs(scores: Scores | Iterable[Scores]) -> list[Path | pd.DataFrame]:
    if isinstance(scores, pd.DataFrame):
        return [scores]
    if isinstance(scores, str | PathLike):
        return [Path(scores)]
    return [item for nested in scores for item in _list_inputs(nested)]
