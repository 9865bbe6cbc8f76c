"""The original URLB's directories, and the published' scores."""

import re
import shutil
from pathlib import Path

import pytest

import urlb

LARGE = {"hidden_dim": 1024, "batch_size": 1024, "lr": "1e-4"}


def test_an_original_run_is_scored_at_100k_though_it_went_further(copy_original_run):
    path = copy_original_run("exp_local/2027.01.02/110312_ddpg")
    for given in ("exp_local", path, path / "eval.csv"):
        [row] = urlb.leaderboard(given, by_task=True).to_dict("records")
        assert (row["agent"], row["task"], row["protocol"]) == ("ddpg", "walker_walk", "lite")
        assert row["mean"] == 821.8408125345477


def test_an_original_runs_settings_name_its_protocol(copy_original_run):
    copy_original_run("old/a", name="icm_apt", snapshot_ts=2_000_000, **LARGE)
    copy_original_run("old/b", name="icm_apt", snapshot_ts=500_000, **LARGE)
    copy_original_run("old/c", name="icm_apt", snapshot_ts=2_000_000, obs_type="pixels", **LARGE)
    copy_original_run("old/d", **LARGE)
    copy_original_run("old/e", snapshot_ts=2_000_000, **LARGE)
    (copy_original_run("old/pretraining") / ".hydra/config.yaml").write_text(
        "domain: walker\nseed: 1\n"
    )
    assert urlb.leaderboard("old")[["protocol", "agent"]].to_numpy().tolist() == [
        ["urlb", "apt"],
        ["urlb", "ddpg"],
        ["urlb", "ddpg+pretrained"],
        ["urlb+finetune_from=500000", "apt"],
        ["urlb-pixels+action_repeat=1+batch_size=1024", "apt"],
    ]


def test_every_original_run_that_cannot_be_scored_is_named(copy_original_run, run_cli):
    short = copy_original_run("old/short", seed=2) / "eval.csv"
    short.write_text(short.read_text().replace(",100000,", ",100001,"))
    diverged = copy_original_run("old/diverged", seed=3) / "eval.csv"
    diverged.write_text(diverged.read_text().replace("821.8408125345477", "nan"))
    bare = copy_original_run("old/bare")
    shutil.rmtree(bare / ".hydra")
    (bare / "train.csv").touch()
    copy_original_run("old/free", reward_free="true")
    copy_original_run("old/cartpole", task="cartpole_swingup")
    copy_original_run("old/torn", seed="[")
    message = run_cli("leaderboard old", expect=2).err
    for cause in [
        "old/short: eval.csv has no evaluation at frame 100,000",
        "old/diverged/eval.csv, row 12: the episode_reward 'nan' is not a finite",
        "old/bare: it lacks .hydra/config.yaml",
        "old/free: it ran with reward_free=true",
        "old/cartpole: Unknown task",
        "old/torn: .hydra/config.yaml is not a configuration",
    ]:
        assert cause in message


def test_an_original_run_made_twice_is_rejected(copy_original_run, run_cli):
    copy_original_run("old/a")
    again = copy_original_run("old/b") / "eval.csv"
    again.write_text(again.read_text().replace("821.8", "500.0"))
    message = run_cli("leaderboard old", expect=2).err
    assert "old/b/eval.csv, row 12" in message and "old/a/eval.csv, row 12" in message


def test_published_means_stand_beside_ours_with_no_rank_or_interval(sample, run_cli):
    ranking = urlb.leaderboard("scores.csv", published=True, assign_protocol="urlb")
    ranked, published = ranking[:2], ranking[2:].set_index("agent")
    assert ranked["rank"].tolist() == [1, 2] and set(ranking["protocol"]) == {"urlb"}
    assert published[["rank", "iqm", "iqm_low", "optimality_gap"]].isna().all(axis=None)
    assert published["mean"][["moss", "cic", "becl", "ddpg", "euclid"]].tolist() == pytest.approx(
        [0.806, 0.736, 0.724, 0.752, 0.663, 0.699, 0.532, 1.037], abs=5e-4
    )
    assert published.loc["moss", ["tasks", "missing_tasks"]].tolist() == [
        11,
        "jaco_reach_top_right",
    ]
    shown = run_cli("leaderboard --published --agent icm --tasks walker_flip").out
    assert f"{381 / 799:.3f}" in shown and "arXiv 2210.06702" in shown
    shown = run_cli("leaderboard --published --agent icm,ddpg --by-task").out
    assert "381 ± 10" in shown and "Its ± is a standard deviation" in shown
    assert re.search(r"^seeds .* 10\b", shown, re.MULTILINE)
    assert not Path("results").exists()
