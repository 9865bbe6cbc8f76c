"""`urlb report`: one page of tables and plots, with each plot also as a PDF and a PNG."""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from urlb.benchmark.reporting import figure_style, render, summary, tables
from urlb.benchmark.reporting.charts import (
    CAPTIONS,
    MAX_PLOTTED_AGENTS,
    Chart,
    plot_logs,
    plot_scores,
)
from urlb.benchmark.scores import learning_curves
from urlb.benchmark.scores.filters import ScoreFilter, ScoreSelection, select_scores
from urlb.benchmark.scores.learning_curves import Agents
from urlb.benchmark.scores.load import ScoreInput
from urlb.benchmark.scores.table import (
    BASELINE,
    build_score_matrices,
    list_agent_names,
    make_labels,
)
from urlb.benchmark.storage import files
from urlb.benchmark.terminal import escape_control_characters


def generate_report(
    inputs: Sequence[ScoreInput], score_filter: ScoreFilter, published: bool, output_path: Path
) -> Path:
    """`output_path` is the page, or a directory for it. Returns the page's path."""
    selection = select_scores(inputs, score_filter, published, with_pretraining=True)
    is_page = output_path.suffix.lower() in (".html", ".htm")
    page = output_path if is_page else output_path / "report.html"
    files.require_writable(page.parent)
    leaderboard, task_means = selection.compute_leaderboard(), selection.compute_task_means()
    runs = _label_runs(selection)
    scores = runs[runs["stage"] == "finetune"]
    agents = _rank_agents(scores, leaderboard, selection)
    plotted = {protocol: _select_plotted_agents(ranked) for protocol, ranked in agents.items()}
    pretraining_points = learning_curves.compute_pretraining_points(
        scores, plotted, selection.seeds
    )
    user_labels = set(runs["label"][runs["source"] != BASELINE])
    labels = [*itertools.chain(*plotted.values()), *runs["label"]]
    styles = figure_style.assign_line_styles(sorted(labels, key=lambda x: x not in user_labels))

    sections = []
    protocols = dict.fromkeys(
        [*leaderboard["protocol"], *sorted(selection.pretraining["protocol"])]
    )
    for protocol, stem in zip(protocols, _make_file_stems(page, list(protocols)), strict=True):
        ranking, means, protocol_runs = (
            table[table["protocol"] == protocol] for table in (leaderboard, task_means, runs)
        )
        charts = itertools.chain(
            plot_scores(plotted.get(protocol, {}), pretraining_points.get(protocol), styles),
            plot_logs(protocol_runs, styles),
        )
        with figure_style.use_style():
            saved_plots = [_save_chart(chart, stem) for chart in charts]
        parts: list[tables.Table | render.Plot] = [*_build_tables(ranking, means), *saved_plots]
        sentences = summary.summarize_protocol(agents.get(protocol, {}), protocol_runs)
        if protocol_runs["label"].nunique() > MAX_PLOTTED_AGENTS:
            sentences.append(
                f"Plots show at most {MAX_PLOTTED_AGENTS} agents; --agent selects them."
            )
        sections.append(render.Section(f"Protocol {protocol}", sentences, parts))
    files.write_atomic(page, render.render_html("URLB report", sections).encode())
    return page


def _label_runs(selection: ScoreSelection) -> pd.DataFrame:
    """Returns the runs of both stages, each with its agent's `name` in tables and its `label`."""
    runs = pd.concat([selection.scores, selection.pretraining], ignore_index=True).infer_objects()
    runs = runs.assign(name=list_agent_names(runs, selection.labels), label="")
    # Protocols that differ in overrides may share a plot, so their labels must be distinct.
    for _, group in runs.groupby(runs["protocol"].map(lambda name: name.partition("+")[0])):
        labels = make_labels(group["name"], group["source"])
        runs.loc[group.index, "label"] = [*map(escape_control_characters, labels)]
    return runs


def _rank_agents(
    scores: pd.DataFrame, leaderboard: pd.DataFrame, selection: ScoreSelection
) -> dict[str, Agents]:
    """Returns each protocol's agents in the leaderboard's order."""
    matrices = {
        (protocol, matrix.scores["name"].iloc[0], source): matrix
        for (protocol, _, _, source), matrix in build_score_matrices(
            scores, selection.tasks, selection.seeds
        ).items()
    }
    agents: dict[str, Agents] = {}
    for key in leaderboard[["protocol", "agent", "source"]].itertuples(index=False, name=None):
        if matrix := matrices.get(key):
            agents.setdefault(key[0], {})[matrix.scores["label"].iloc[0]] = matrix
    return agents


def _select_plotted_agents(agents: Agents) -> Agents:
    """Baselines are left out before any other agent is."""
    selected = sorted(agents, key=lambda label: agents[label].is_baseline)[:MAX_PLOTTED_AGENTS]
    return {label: matrix for label, matrix in agents.items() if label in selected}


def _make_file_stems(page: Path, protocols: Sequence[str]) -> Iterator[Path]:
    """Yields a prefix for each protocol's figures, distinct also where letter case is ignored."""
    used_stems = set()
    for protocol in protocols:
        stem = f"{page.stem}_{_to_filename(protocol)[:120]}"
        while stem.lower() in used_stems:
            stem += "_"
        used_stems.add(stem.lower())
        yield page.with_name(stem)


def _to_filename(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_=+-]", "_", text)


def _build_tables(ranking: pd.DataFrame, means: pd.DataFrame) -> list[tables.Table]:
    if ranking.empty:
        return []
    [ranking_table] = tables.build_leaderboard_tables(ranking)
    [task_table] = tables.build_task_tables(ranking[["agent", "source"]].merge(means))
    return [
        dataclasses.replace(ranking_table, title=f"Ranking, tasks: {ranking['task_set'].iloc[0]}"),
        dataclasses.replace(task_table.transpose("agent"), title="Return by task"),
    ]


def _save_chart(chart: Chart, protocol_stem: Path) -> render.Plot:
    title, caption = CAPTIONS[chart.kind]
    name = "_".join(filter(None, [protocol_stem.name, chart.kind, _to_filename(chart.task)]))
    return render.Plot(
        f"{title}: {chart.task}" if chart.task else title,
        " ".join(filter(None, [caption, chart.note])),
        figure_style.save_figure(chart.figure, protocol_stem.with_name(name)),
        f"{name}.pdf",
        is_wide=chart.figure.get_figwidth() > figure_style.COLUMN_WIDTH_INCHES,
    )
