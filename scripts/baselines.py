"""Trains or exports the shipped baselines, and regenerates their tables: make baselines"""

import contextlib
import dataclasses
import re
import shutil
import tempfile
from collections.abc import Collection
from pathlib import Path

import pandas as pd
import tyro

import urlb
from urlb.benchmark.config.run import METRICS
from urlb.benchmark.config.selection import BUILT_IN_AGENTS, list_built_in_agents
from urlb.benchmark.reporting.render import render_csv, render_tables
from urlb.benchmark.reporting.score_files import write_score_files
from urlb.benchmark.reporting.tables import Table, build_leaderboard_tables, format_number
from urlb.benchmark.scores.leaderboard import compute_leaderboard, compute_task_means
from urlb.benchmark.scores.readers import curves, reference
from urlb.benchmark.scores.readers.run_records import read_records
from urlb.benchmark.scores.table import BASELINE, join_versions, to_dataframe
from urlb.benchmark.storage import records
from urlb.benchmark.storage.code_versions import CodeVersions
from urlb.tasks import DOMAINS, TASKS

ROOT = Path(__file__).resolve().parents[1]
SHIPPED = ROOT / "results/baselines"
README = ROOT / "README.md"
FIGURE = ROOT / "docs/images/baselines.png"
SECTION = re.compile(r"(?<=<!-- baselines -->\n).*(?=<!-- end of baselines -->)", re.DOTALL)
AGENTS = *list_built_in_agents(), "reprise+pretrain=False"
LITE_SEEDS = "1-3"
MIN_CORRELATED_AGENTS = 3


def main(
    agent: str = "all",
    protocol: str | None = None,
    seeds: str | None = None,
    out: Path = ROOT / "results/baseline-runs",
    export_only: bool = False,
) -> None:
    """Trains agents, copies their records to results/baselines, and regenerates the tables.

    Args:
        agent: Names as a leaderboard shows them, such as ddpg,reprise+pretrain=False.
        protocol: Such as urlb+precision=bfloat16. By default trains lite, or exports all in --out.
        seeds: The seeds to train. By default 1-3 under lite, or else the protocol's.
        out: The output directory of the runs. Training resumes from it.
        export_only: Trains nothing. If --out has no runs, only regenerates the tables.
    """
    agents = AGENTS if agent == "all" else agent.split(",")
    if export_only:
        for directory in records.list_protocol_directories(out):
            if protocol in (None, directory.name):
                export_records(directory, SHIPPED, None if agent == "all" else agents)
        write_tables()
        return
    protocol = protocol or "lite"
    for name in agents:
        base_agent, agent_overrides = split_name(name, "agent.")
        base_protocol, protocol_overrides = split_name(protocol)
        summary = urlb.bench(
            base_agent,
            protocol=base_protocol,
            seeds=seeds or (LITE_SEEDS if base_protocol == "lite" else None),
            set=agent_overrides | protocol_overrides,
            out=out,
        )
        export_records(summary.folder, SHIPPED, [name])
        write_tables()


def split_name(name: str, prefix: str = "") -> tuple[str, dict[str, str]]:
    """Returns the base of a name such as `urlb+precision=bfloat16`, and its overrides."""
    base, *assignments = name.split("+")
    return base, {prefix + key: value for key, value in (text.split("=") for text in assignments)}


def export_records(directory: Path, shipped: Path, agents: Collection[str] | None = None) -> None:
    """Copies the records and curves of the last-run version of `agents` in a protocol's directory.

    A shipped earlier version is deleted once the exported one has finished all of its runs.
    """
    source_records = records.load_all(directory)
    latest = CodeVersions.load(directory.parent).find_latest(source_records)
    version_directories = set()
    for path in latest:
        agent = source_records[path].agent
        if agent.base in BUILT_IN_AGENTS and (agents is None or agent.name in agents):
            target = shipped / directory.name / path.relative_to(directory)
            target.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path / records.NAME, target / records.NAME)
            if source_records[path].stage == "finetune":
                export_curve(path / METRICS, target / METRICS)
            version_directories.add(target.parents[1])
    for exported in version_directories:
        for other in set(exported.parent.iterdir()) - {exported}:
            if list_finished_runs(other) <= list_finished_runs(exported):
                shutil.rmtree(other)
    print(f"{directory}: exported {len(version_directories)} agents.")


def export_curve(source: Path, target: Path) -> None:
    """Copies only the evaluations of a metrics.csv."""
    if curve := curves.read_curve(source):
        table = pd.DataFrame(curve, columns=["frame", curves.SCORE_METRIC]).astype({"frame": int})
        target.write_text(render_csv(table))
    else:
        target.unlink(missing_ok=True)  # It would be of the run that this one replaces.


def list_finished_runs(version_directory: Path) -> set[Path]:
    runs = (path.parent for path in version_directory.glob(f"*/*/{records.NAME}"))
    return {run.relative_to(version_directory) for run in runs if records.load(run).done}


def write_tables() -> None:
    """Regenerates each protocol's tables, the package's score file, and the README's results."""
    for directory in records.list_protocol_directories(SHIPPED):
        write_score_files(directory, source=BASELINE)
    runs = load_shipped_scores()
    reference.BASELINES_PATH.write_text(render_package_file(runs))
    README.write_text(SECTION.sub(lambda _: render_section(runs), README.read_text()))
    write_figure()


def load_shipped_scores() -> pd.DataFrame:
    return to_dataframe(read_records({BASELINE: records.list_protocol_directories(SHIPPED)}))


def render_package_file(runs: pd.DataFrame) -> str:
    cells = [reference.format_curve(curves.load_run_curve(run)) for run in runs.itertuples()]
    return render_csv(join_versions(runs).assign(curve=cells)[reference.BASELINE_COLUMNS])


def render_section(runs: pd.DataFrame) -> str:
    """Returns each protocol's leaderboard, and its rank correlations with the published sources."""
    shown = []
    for _, protocol_runs in runs.groupby("protocol"):
        [table] = build_leaderboard_tables(join_versions(compute_leaderboard(protocol_runs)))
        notes = [note for note in table.notes if "@VERSION" in note or "no rank" in note]
        shown.append(dataclasses.replace(table, notes=[table.notes[0], *notes]))
        # Each agent counts once, in its current version if that has been run.
        means = compute_task_means(protocol_runs).drop_duplicates(["agent", "task"])
        if (correlations := build_correlation_table(means)).rows:
            shown.append(correlations)
    return render_tables(shown, "md")


def build_correlation_table(task_means: pd.DataFrame) -> Table:
    rows = []
    for source, published_means in reference.load_published_means().groupby("source"):
        agents, correlations = compute_correlations(task_means, published_means)
        if len(agents) >= MIN_CORRELATED_AGENTS:
            cells = (format_number(value, ".2f") for value in correlations.values())
            rows.append([source.removeprefix(reference.PUBLISHED_PREFIX), str(len(agents)), *cells])
    title = "Spearman's correlation of that order with each published source's"
    return Table(title, ["source", "shared agents", "all tasks", *DOMAINS], rows, range(1), [])


def compute_correlations(
    task_means: pd.DataFrame, published_means: pd.DataFrame
) -> tuple[list[str], dict[str, float]]:
    """Returns the agents in both tables, and Spearman's correlation of their means by domain."""
    merged = task_means.merge(published_means, on=["agent", "task"])
    means = ["normalized_mean_x", "normalized_mean_y"]
    merged = merged[~merged["agent"].isin(merged["agent"][merged[means[0]].isna()])]
    domain = merged["task"].map(lambda task: TASKS[task].domain.name)
    subsets = {"all tasks": merged} | {name: merged[domain == name] for name in DOMAINS}
    return sorted(set(merged["agent"])), {
        name: subset.groupby("agent")[means].mean().corr("spearman").iloc[0, 1]
        for name, subset in subsets.items()
    }


def write_figure() -> None:
    """Regenerates the README's figure, which is the report's plot of the `lite` aggregates."""
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        urlb.report(baselines=True, protocol="lite", out=Path("report"))
        shutil.copyfile("report/report_lite_intervals.png", FIGURE)


if __name__ == "__main__":
    tyro.cli(main)
