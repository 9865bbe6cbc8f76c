"""Protocols with tasks of their own."""

import json
from pathlib import Path

import pandas as pd
import pytest

import urlb

QUICK = "finetune_frames=3000 eval_every_frames=0 score_episodes=2 batch_size=16"
MY_SUITE = """
import urlb
from urlb.tasks import Domain, Episodic, Task

class Flat(Episodic):
    def begin(self):
        return [0.0]

    def advance(self, action):
        return [0.0], 2.0 if self.evaluating else 1.0, self.steps == 3

    def score(self, rewards):
        return 10 * sum(rewards)

class Broken(Flat):
    def advance(self, action):
        return [0.0], 1 / 0, False

FLAT = Domain("flat", 1, 1, 5)
SUITE = urlb.Suite(
    [Task(FLAT, "a", 30, Flat), Task(FLAT, "b", 30, Broken)],
    urlb.LITE.changed({"pretrain_frames": 200, "finetune_frames": 200, "warmup_frames": 100}),
)
"""


def test_a_users_suite_has_its_own_evaluation_score_and_name(run_cli):
    Path("mine.py").write_text(MY_SUITE)
    line = "bench --agent toy_agents.py:RandomWalkAgent --protocol mine.py:SUITE"
    assert "mine.py:17: ZeroDivisionError" in run_cli(line, expect=2).err
    run_cli(f"{line} --tasks flat_a --seeds 1-2 --jobs 2")
    Path("mine.py").write_text(MY_SUITE.replace("10 * sum", "5 * sum"))
    run_cli(f"{line} --tasks flat_a")
    ranking = urlb.leaderboard(tasks="flat")
    assert sorted(ranking["flat"]) == [1, 2] and ranking["rank"].tolist() == [1, 1]


def test_hiro_runs_its_suite_with_each_domains_own_sizes(run_cli):
    run_cli(f"bench --agent hiro --protocol hiro-ant --tasks point_maze --name quick --set {QUICK}")
    [path] = Path("results/quick").glob("**/record.json")
    record = json.loads(path.read_text())
    assert record["protocol"]["fields"]["hidden_dim"] == 64
    assert record["result"]["episode_scores"] == [0, 0]
    assert pd.read_csv("results/quick/leaderboard.csv")["track"].tolist() == ["open"]


def test_udrl_runs_discrete_actions_with_a_delayed_reward(run_cli):
    summary = urlb.bench(
        "udrl",
        protocol="udrl-gym",
        tasks="lunar_lander_delayed",
        set={"finetune_frames": 12_000, "eval_every_frames": 0, "score_episodes": 1},
    )
    assert summary.failures == {} and summary.leaderboard["lunar_lander"].notna().all()
    assert urlb.load_policy(summary.snapshots[0])([0.0] * 8) in range(4)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--agent ddpg --protocol udrl-gym", "DDPG needs continuous actions"),
        ("--agent hiro --protocol hiro-ant --set agent.frozen_worker=true", "pretrain_frames"),
        ("--agent hiro --protocol hiro-ant --tasks walker", "Unknown task or domain"),
    ],
)
def test_an_invalid_selection_is_rejected_before_any_work(run_cli, arguments, cause):
    assert cause in run_cli(f"bench {arguments}", expect=2).err
    assert not Path("results").exists()
