import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import DATA
from urlb.benchmark.scores.leaderboard import compute_leaderboard, compute_task_means
from urlb.tasks import TASKS


def load_sample():
    runs = pd.read_csv(DATA / "scores.csv")
    runs["normalized_score"] = runs["score"] / [TASKS[task].expert_score for task in runs["task"]]
    runs["domain"] = runs["task"].str.partition("_")[0]
    return runs.assign(
        protocol="lite", track="standard", source="local", code="", version="", status="done"
    )


@pytest.fixture
def scores():
    return load_sample()


def test_aggregates_match_the_reference_figures(scores):
    ranking = compute_leaderboard(scores)
    assert ranking[["rank", "agent", "tasks", "seeds"]].to_numpy().tolist() == [
        [1, "alpha", 12, 3],
        [2, "beta", 12, 3],
    ]
    expected = [[0.6998, 0.6983, 0.7261, 0.3017], [0.6892, 0.6773, 0.6244, 0.3230]]
    np.testing.assert_allclose(
        ranking[["iqm", "mean", "median", "optimality_gap"]], expected, atol=6e-5
    )
    assert ((ranking["iqm_low"] < ranking["iqm"]) & (ranking["iqm"] < ranking["iqm_high"])).all()


@pytest.mark.parametrize("seed_count", [1, 2])
def test_fewer_than_three_seeds_give_no_interval(scores, seed_count):
    leaderboard = compute_leaderboard(scores[scores["seed"] <= seed_count])
    assert leaderboard["iqm_low"].isna().all()
    assert leaderboard["provisional"].tolist() == [seed_count == 1] * 2


@given(st.integers(0, 35), st.booleans())
def test_an_agent_with_any_failed_or_missing_run_has_no_rank(row, failed):
    runs = load_sample().sort_values("agent", ignore_index=True)
    if failed:
        runs.loc[row, ["score", "normalized_score", "status"]] = np.nan, np.nan, "failed"
    first, last = compute_leaderboard(runs if failed else runs.drop(row)).to_dict("records")
    assert (first["agent"], first["rank"]) == ("beta", 1)
    assert pd.isna(last["rank"]) and pd.isna(last["iqm"])
    assert (last["tasks"], last["failed"], last["missing"]) == (11, failed, not failed)


def test_a_ranking_covers_the_selected_tasks_and_one_protocol(scores):
    partial = scores[(scores["agent"] == "alpha") | scores["task"].str.startswith("walker")]
    assert compute_leaderboard(partial)["rank"].isna().tolist() == [False, True]
    walker = compute_leaderboard(
        partial, ["walker_stand", "walker_walk", "walker_run", "walker_flip"]
    )
    assert walker["rank"].tolist() == [1, 2] and set(walker["task_set"]) == {"walker"}
    apart = scores.assign(protocol=np.where(scores["agent"] == "alpha", "lite", "urlb"))
    assert compute_leaderboard(apart)["rank"].tolist() == [1, 1]


def test_by_task_gives_the_standard_error_and_no_mean_over_survivors(scores):
    runs = scores[(scores["agent"] == "alpha") & (scores["task"] == "walker_walk")]
    [row] = compute_task_means(runs.assign(score=[1, 2, 6])).to_dict("records")
    assert (row["mean"], row["stderr"]) == pytest.approx((3, (7 / 3) ** 0.5))
    [row] = compute_task_means(
        runs.assign(score=[1, np.nan, 6], status=["done", "failed", "done"])
    ).to_dict("records")
    assert np.isnan(row["mean"]) and (row["seeds"], row["failed"]) == (3, 1)
