"""The scores that ship with the package: our baseline runs, and published means."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from urlb.benchmark.config.selection import format_task_set
from urlb.benchmark.config.suites import SUITES
from urlb.benchmark.scores.names import KNOWN_TASKS, get_domain_name
from urlb.benchmark.scores.table import CSV_COLUMNS, Curve, ScoreRow, split_agent_name

BASELINES_PATH = Path(__file__).with_name("baseline_scores.csv")
BASELINE_COLUMNS = [*CSV_COLUMNS, "expert_score", "curve"]
PUBLISHED_PREFIX = "published:"
PUBLISHED_FILES = {"urlb": "published_scores.csv", "zero-shot": "published_zero_shot.csv"}
CITATIONS = {
    "moss_readme": "the README of LeapLabTHU/MOSS (Zhao et al., arXiv 2210.06702)",
    "becl_paper_via_issue4": "BeCL's paper (arXiv 2305.04477), as a user of its code quotes it",
    "becl_issue4_rerun": "a user's rerun of BeCL, which is not peer reviewed",
    "amped_project_page": "the project page of AMPED (Cho et al., arXiv 2506.05980)",
    "euclid_repo_curves": "computed from the curves of EUCLID (Yuan et al., arXiv 2210.00498)",
    "zeroshot_rnd_touati2023_via_note": "Touati et al. (arXiv 2209.14935), second-hand",
    "zeroshot_rnd_hilp_paper_via_note": "HILP's paper (Park et al., 2024), second-hand",
    "zeroshot_rnd_onestep_fb_project_page": "the project page of chongyi-zheng/onestep-fb",
}
PUBLISHED_TRACKS = {"euclid": "open"}  # It is model-based, and repeats actions.


def load_baselines() -> list[ScoreRow]:
    table = pd.read_csv(BASELINES_PATH, dtype={"code": str}, converters={"curve": _parse_curve})
    return [
        ScoreRow(**row | {"agent": agent}, version=version, location=str(BASELINES_PATH))
        for row in table.to_dict("records")
        for agent, version in [split_agent_name(row["agent"], row["code"])]
    ]


def format_curve(curve: Curve) -> str:
    """Returns a cell of the `curve` column: FRAME:RETURN pairs, with four significant digits."""
    return " ".join(f"{frame:.0f}:{score:.4g}" for frame, score in curve)


def _parse_curve(cell: str) -> Curve:
    points = (point.split(":") for point in cell.split())
    return tuple((float(frame), float(score)) for frame, score in points)


def select_baselines(
    baselines: list[ScoreRow], rows: list[ScoreRow], tasks: Collection[str] | None = None
) -> list[ScoreRow]:
    """Returns the baselines of the protocols of `rows`.

    `tasks` defaults to those of `rows`, so that no agent loses its rank to the baselines.
    """
    pairs = {(row.protocol, row.task) for row in rows}
    if tasks is not None:
        pairs = {(protocol, task) for protocol, _ in pairs for task in tasks}
    return [row for row in baselines if (row.protocol, row.task) in pairs]


def select_published_protocols(protocols: Iterable[str]) -> list[str]:
    """Returns the published protocols to show beside runs of `protocols`."""
    suites = (SUITES.get(name.partition("+")[0].lower()) for name in set(protocols))
    return sorted({"zero-shot" if s and s.zero_shot else "urlb" for s in suites}) or ["urlb"]


def load_published_means(protocol: str = "urlb") -> pd.DataFrame:
    """Returns the columns of by_task.csv, and each source's `spread` and `spread_kind`."""
    path = Path(__file__).with_name(PUBLISHED_FILES[protocol])
    table = pd.read_csv(path, dtype={"seeds": "Int64"})
    return table.assign(
        normalized_mean=table["mean"] / [KNOWN_TASKS[task].expert_score for task in table["task"]],
        protocol=protocol,
        source=PUBLISHED_PREFIX + table["source"],
        version="",
    )


def summarize_published_means(means: pd.DataFrame, tasks: list[str]) -> pd.DataFrame:
    """Returns leaderboard rows. Means give no IQM, interval or rank."""
    rows = [_summarize_agent(group, tasks) for _, group in means.groupby(["source", "agent"])]
    table = pd.DataFrame(rows).astype({"seeds": "Int64"})
    return table.sort_values(["source", "mean"], ascending=False)


def _summarize_agent(means: pd.DataFrame, tasks: list[str]) -> dict[str, Any]:
    scores = means.set_index("task")["normalized_mean"]
    return {
        **means.iloc[0][["agent", "version", "source", "protocol", "seeds"]],
        **scores.groupby(get_domain_name).mean(),
        "track": PUBLISHED_TRACKS.get(means["agent"].iloc[0], ""),
        "mean": scores.mean(),
        "median": scores.median(),
        "tasks": len(scores),
        "task_set": format_task_set(tasks),
        "missing_tasks": format_task_set([task for task in tasks if task not in scores.index]),
        "provisional": False,
    }
