"""The layouts of other projects' score files. Expected values are calculated by hand."""

import io
import shutil
from pathlib import Path

import pandas as pd
import pytest

import urlb
from tests import DATA

WALK_IQM = 700 / 971
REFERENCE = pytest.approx([0.570, 0.580], abs=5e-4)
"""IQM and mean of walker_walk 600, 700, 800 and walker_run 300, 340, 410."""


@pytest.fixture(autouse=True)
def copy_cases(run_cli):
    shutil.copytree(DATA / "scores", ".", dirs_exist_ok=True)


@pytest.fixture
def rank(run_cli):
    def run_leaderboard(arguments):
        output = run_cli(f"leaderboard {arguments} --format csv")
        return pd.read_csv(io.StringIO(output.out)), output.err

    return run_leaderboard


@pytest.fixture
def long_table():
    return pd.read_csv("dmc-task-prefix/scores.csv").rename(columns={"method": "agent"})


@pytest.mark.parametrize(
    "arguments",
    [
        "curve-rows/curves.csv",
        "metric-value-columns/alpha.csv",
        "score-matrix/alpha.csv",
        "task-in-file-name/results",
        "task-in-file-name/results/alpha",
        "dmc-task-prefix/scores.csv",
        "other-dmc-tasks/scores.csv --tasks walker_walk,walker_run",
    ],
)
def test_each_layout_gives_the_reference_scores(rank, arguments):
    leaderboard, notes = rank(arguments)
    [row] = leaderboard.to_dict("records")
    assert (row["agent"], row["seeds"], row["protocol"]) == ("alpha", 3, "unassigned")
    assert [row["iqm"], row["mean"]] == REFERENCE
    assert ("Skipped 2 rows" in notes) == ("--tasks" in arguments)


def test_workbooks_and_dataframes_are_read(long_table):
    long_table.to_excel("scores.xlsx", startrow=2)
    matrix = long_table.pivot(index=["agent", "seed"], columns="task", values="score")
    for scores in "scores.xlsx", long_table, matrix:
        assert urlb.leaderboard(scores)[["iqm", "mean"]].iloc[0].tolist() == REFERENCE
    halved = long_table.assign(score=long_table["score"] / 2)
    changes = urlb.compare(long_table, halved).table.set_index("measure")["change"]
    assert changes["iqm"] == pytest.approx(-0.570 / 2, abs=5e-4)


def test_a_wandb_run_table_separates_settings_and_ranks_no_unfinished_agent(rank, long_table):
    runs = long_table.rename(columns={"agent": "agent.name", "score": "eval/episode_reward"})
    runs = runs.assign(**{"State": "finished", "eval/frame": 100_000, "snapshot_ts": 2_000_000})
    runs["train/episode_reward"], runs["agent.obs_shape"] = 1, runs.index

    def make_variant(name, **columns):
        return runs.assign(**{"agent.name": name}, **columns)

    parts = [
        runs,
        make_variant("crashed", State=["crashed"] + ["finished"] * 5),
        make_variant("running", State=["running"] + ["finished"] * 5),
        make_variant("short", snapshot_ts=100_000),
        *(make_variant("swept", **{"agent.lr": rate}) for rate in (0.1, 0.2)),
        make_variant("alpha", reward_free=True, task=None),
    ]
    pd.concat(parts).to_csv("wandb.csv", index=False)
    leaderboard, _ = rank("wandb.csv --assign-protocol urlb")
    assert leaderboard.fillna({"rank": 0})[["protocol", "agent", "rank"]].to_numpy().tolist() == [
        ["urlb", "alpha", 1],
        ["urlb", "swept+lr=0.1", 1],
        ["urlb", "swept+lr=0.2", 1],
        ["urlb", "crashed", 0],
        ["urlb", "running", 0],
        ["urlb+snapshot_ts=100000", "short", 1],
    ]
    assert leaderboard[["iqm", "mean"]].iloc[0].tolist() == REFERENCE


def test_different_budgets_rank_apart(rank):
    leaderboard, _ = rank("mixed-frames/scores.csv --assign-protocol urlb")
    assert leaderboard[["protocol", "agent"]].to_numpy().tolist() == [
        ["urlb", "alpha"],
        ["urlb+finetune_frames=1000000", "beta"],
    ]
    assert leaderboard["iqm"][0] == pytest.approx(WALK_IQM)


def test_a_budget_column_separates_runs_without_a_frame_column(long_table):
    longer = long_table.assign(agent="longer", num_train_frames=2_000_010)
    leaderboard = urlb.leaderboard(pd.concat([long_table.assign(num_train_frames=100_010), longer]))
    assert leaderboard["protocol"].tolist() == ["unassigned", "unassigned+num_train_frames=2000010"]


def test_an_aborted_seed_in_its_own_file_is_missing(rank):
    Path("mine/walker_walk").mkdir(parents=True)
    for seed, frame in {1: 100_000, 2: 50_000}.items():
        Path(f"mine/walker_walk/seed{seed}.csv").write_text(f"frame,reward\n0,20\n{frame},700\n")
    assert rank("mine")[0][["seeds", "missing"]].to_numpy().tolist() == [[2, 1]]


def test_a_curve_that_stops_early_is_a_missing_run():
    curves = pd.read_csv("curve-rows/curves.csv")
    curves.loc[0, "agent"] = "ALPHA"
    with pytest.warns(match="1 unfinished run"):
        leaderboard = urlb.leaderboard(curves.drop([1, 2]))
    assert leaderboard["rank"].isna().all() and leaderboard["missing"].tolist() == [1]
    with pytest.raises(urlb.InputError, match="no evaluation at frame 100,000"):
        urlb.leaderboard(curves.drop(1))


def test_variants_of_an_original_agent_get_their_own_rows(rank):
    leaderboard, _ = rank("agent-variants/sweep --agent aps")
    assert leaderboard["agent"].tolist() == ["aps+sf_dim=32", "aps+sf_dim=4"]
    assert leaderboard["iqm"].tolist() == pytest.approx([0.834, 0.319], abs=5e-4)


def test_aborted_launches_and_stray_logs_hide_no_finished_run(rank):
    for name in "eval.csv", "train.csv":
        Path("aborted-runs/exp_local", name).touch()
    leaderboard, notes = rank("aborted-runs/exp_local --agent rnd --tasks walker_walk")
    assert leaderboard[["seeds", "iqm"]].to_numpy().tolist() == [[3, pytest.approx(WALK_IQM)]]
    assert "1 unfinished run" in notes and "Skipped the logs in aborted-runs/exp_local" in notes
    shutil.rmtree("aborted-runs/exp_local/2024.01.02/100001_rnd")
    assert rank("aborted-runs/exp_local")[0]["rank"].isna().tolist() == [True, True]


def test_a_forks_agent_without_the_backbone_is_on_the_open_track(rank):
    [row] = rank("dreamer-urlb-config/run")[0].to_dict("records")
    assert (row["agent"], row["protocol"], row["track"]) == ("alpha_dreamer", "urlb-pixels", "open")
    assert row["iqm"] == pytest.approx(WALK_IQM)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("dreamer-json/dmc_proprio-alpha.json.gz", "is JSON, which is not read. Save it as CSV"),
        ("dreamer-json", "is JSON, which is not read"),
        ("wandb-chart-export/export.csv", "is a wandb chart export"),
        ("eval-without-hydra/result/walker_walk_finetune/walk_eval.csv", "AGENT/TASK/seed1"),
        ("other-dmc-tasks/scores.csv", "row 8: Unknown task 'cartpole_swingup'"),
    ],
)
def test_other_formats_are_named(run_cli, path, expected):
    assert expected in run_cli(f"leaderboard {path}", expect=2).err


def test_an_eval_csv_is_read_once_its_path_names_the_run(rank):
    Path("mine/walker_walk/seed1").mkdir(parents=True)
    next(Path("eval-without-hydra").rglob("*.csv")).rename("mine/walker_walk/seed1/eval.csv")
    for path in "mine", "mine/walker_walk/seed1/eval.csv":
        [row] = rank(path)[0].to_dict("records")
        assert (row["agent"], row["iqm"]) == ("mine", pytest.approx(WALK_IQM))


def test_scores_outside_the_tasks_range_are_errors_unless_excluded(run_cli, rank):
    errors = run_cli("leaderboard out-of-range/scores.csv", expect=2).err.splitlines()
    assert ["row 2" in errors[0], "row 4" in errors[1], len(errors)] == [True, True, 2]
    assert all("0 to 1,000" in error for error in errors)
    assert rank("out-of-range/scores.csv --agent honest")[0]["rank"].tolist() == [1]


def test_normalized_scores_are_recognized(long_table):
    normalized = long_table.assign(score=[0.5, 0.6, 0.7] * 2)
    with pytest.raises(urlb.InputError, match="look normalised"):
        urlb.leaderboard(normalized)
    leaderboard = urlb.leaderboard(normalized.rename(columns={"score": "normalized_score"}))
    assert leaderboard["mean"].tolist() == pytest.approx([0.6])


def test_a_file_with_too_many_columns_is_rejected(run_cli):
    header = "agent,task,seed,score," + ",".join(f"c{index}" for index in range(15_000))
    Path("wide.csv").write_text(header + "\na,walker_walk,1,5" * 20_000)
    assert "15,004 columns, and the limit is" in run_cli("leaderboard wide.csv", expect=2).err


def test_compare_takes_each_named_agent_from_the_input_that_has_it(run_cli):
    paths = "compare-named-agents/mine.csv compare-named-agents/theirs.csv"
    output = run_cli(f"compare {paths} --agent alpha,beta").out
    assert all(text in output for text in ("alpha to beta", "0.721", "0.824", "+0.103"))
    assert "Unknown agent 'bta'" in run_cli(f"compare {paths} --agent alpha,beta,bta", expect=2).err


@pytest.mark.parametrize("output_format", ["table", "md", "latex", "html"])
def test_a_row_of_one_seed_is_provisional(run_cli, rank, output_format):
    output = run_cli(f"leaderboard single-seed/scores.csv --format {output_format}").out
    lines = output.replace("\\", "").splitlines()
    assert any("best_seed_only" in line and "provisional" in line for line in lines)
    assert not any("all_seeds" in line and "provisional" in line for line in lines)
    leaderboard, _ = rank("single-seed/scores.csv")
    assert leaderboard["agent"][leaderboard["provisional"]].tolist() == ["best_seed_only"]


def test_task_means_show_their_seed_counts(run_cli):
    output = run_cli("leaderboard by-task-seed-count/scores.csv --by-task").out
    rows = [line.split() for line in output.splitlines()[3:5]]
    assert rows == [["walker_walk", "700", "±", "100", "700", "±", "82"], ["seeds", "2", "4"]]
    output = run_cli("leaderboard uneven-seeds/scores.csv --by-task").out
    assert "(n=2)" in output and "(n=3)" in output


def test_seeds_selects_the_seeds_that_every_agent_needs(run_cli, rank):
    path = "uneven-seeds/scores.csv"
    assert "--seeds" in run_cli(f"leaderboard {path}").out
    assert rank(f"{path} --seeds 1-4")[0]["missing"].tolist() == [3]
    for seeds in "1-2", [1, 2], range(1, 3):
        [row] = urlb.leaderboard(path, seeds=seeds).to_dict("records")
        assert [row["iqm"], row["mean"]] == pytest.approx([0.523, 0.536], abs=5e-4)
