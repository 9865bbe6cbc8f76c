"""A protocol's result in a few sentences, with which the report opens."""

import math

import pandas as pd

from urlb.benchmark.reporting.tables import PROVISIONAL, format_interval
from urlb.benchmark.scores import statistics
from urlb.benchmark.scores.compare import compute_delta
from urlb.benchmark.scores.comparison_inputs import AgentSummary
from urlb.benchmark.scores.learning_curves import Agents
from urlb.benchmark.scores.table import DONE, FAILED, MISSING, ScoreMatrix


def select_subject(ranked: Agents) -> str:
    """Returns the label of the best agent that is not a baseline, or else of the best."""
    return min(ranked, key=lambda label: ranked[label].is_baseline)


def summarize_protocol(agents: Agents, runs: pd.DataFrame) -> list[str]:
    """`runs` are the protocol's rows of the score table, of both stages."""
    sentences = []
    if ranked := {label: matrix for label, matrix in agents.items() if matrix.is_complete}:
        summaries = {label: _summarize_agent(label, matrix) for label, matrix in ranked.items()}
        subject = summaries.pop(select_subject(ranked))
        rank = 1 + sum(other.iqm > subject.iqm for other in summaries.values())
        predicate = f"ranks {rank} of {len(ranked)}, with" if summaries else "has"
        sentences.append(
            f"{subject.label} {predicate} an IQM of {subject.iqm:.3f} "
            f"({_describe_uncertainty(ranked[subject.label])})."
        )
        if best_other := next(iter(summaries.values()), None):
            sentences.append(compute_delta(best_other, subject).format_verdict())
    elif runs.empty:
        sentences.append("There are only published scores.")
    runs = runs[runs["metrics_path"].notna()] if ranked else runs
    for stage, name in {"pretrain": "Pretraining", "finetune": "Fine-tuning"}.items():
        counts = runs["status"][runs["stage"] == stage].value_counts()
        if counts.sum() > (counts.get(DONE, 0) if ranked else 0):
            words = {DONE: "finished", FAILED: "failed", MISSING: "unfinished"}
            parts = [
                f"{counts[status]} {word}" for status, word in words.items() if status in counts
            ]
            sentences.append(f"{name} runs: {', '.join(parts)}.")
    return sentences


def _summarize_agent(label: str, matrix: ScoreMatrix) -> AgentSummary:
    iqm, seed_count = float(statistics.compute_iqm(matrix.values)), matrix.values.shape[1]
    return AgentSummary(label, label, False, math.nan, seed_count, iqm, {}, {}, matrix)


def _describe_uncertainty(matrix: ScoreMatrix) -> str:
    interval = statistics.compute_interval(statistics.compute_iqm, matrix.values, matrix.domains)
    if (seed_count := matrix.values.shape[1]) == 1:
        return f"one seed, {PROVISIONAL}"
    suffix = "" if math.isnan(interval[0]) else f", 95% interval {format_interval(*interval)}"
    return f"{seed_count} seeds{suffix}"
