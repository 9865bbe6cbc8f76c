"""Cheetah, Hopper and the point-mass maze in rankings."""

from pathlib import Path

import pandas as pd
import pytest

import urlb
from urlb.benchmark.config.suites import SUITES
from urlb.errors import InputError


@pytest.fixture
def extra_scores():
    rows = [("alpha", task.name, 1, 250, "lite-extra") for task in SUITES["lite-extra"].tasks]
    return pd.DataFrame(rows, columns=["agent", "task", "seed", "score", "protocol"])


@pytest.mark.parametrize("tasks", [None, "all"])
def test_extra_domains_rank_apart_from_the_12_tasks(sample, extra_scores, tasks):
    ranking = urlb.leaderboard(sample.assign(protocol="lite"), extra_scores, tasks=tasks)
    assert ranking[["protocol", "rank", "tasks"]].to_numpy().tolist() == [
        ["lite", 1, 12],
        ["lite", 2, 12],
        ["lite-extra", 1, 14],
    ]
    assert ranking["iqm"].tolist() == pytest.approx([0.6998, 0.6892, 0.25], abs=5e-5)


@pytest.mark.parametrize("protocol", ["", "lite", "lite+hidden_dim=4", "mine"])
def test_a_file_cannot_mix_them_with_the_12_tasks(sample, extra_scores, protocol):
    with pytest.raises(InputError, match="cheetah_walk is not ranked"):
        urlb.leaderboard(pd.concat([sample, extra_scores]).assign(protocol=protocol))


def test_their_tables_name_the_maximum_return(run_cli, extra_scores):
    extra_scores.to_csv("extra.csv")
    Path("saved.csv").write_text(run_cli("leaderboard extra.csv --format csv").out)
    for command in "leaderboard", "leaderboard --format booktabs", "compare saved.csv":
        output = run_cli(f"{command} extra.csv").out
        assert "divided by the maximum return, 1000." in output and "expert" not in output


def test_a_domain_column_tells_the_maze_from_jaco():
    row = {"agent": "a", "domain": "point_mass_maze", "task": "reach_top_left", "seed": 1}
    means = urlb.leaderboard(pd.DataFrame([row | {"score": 100}]), by_task=True)
    assert means["task"].tolist() == ["point_mass_maze_reach_top_left"]


def test_an_original_run_on_cheetah_is_of_an_extra_protocol(copy_original_run):
    copy_original_run("runs/walker")
    copy_original_run("runs/cheetah", task="cheetah_run")
    assert urlb.leaderboard("runs")["protocol"].tolist() == ["lite", "lite-extra"]
