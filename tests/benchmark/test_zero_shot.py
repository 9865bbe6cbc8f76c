"""The zero-shot protocols: datasets, their identity, offline training and task inference."""

import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import urlb
from tests import DATA
from urlb.benchmark.storage import records, snapshots
from urlb.benchmark.storage.dataset_index import DatasetIndex
from urlb.benchmark.storage.episodes import save_episode
from urlb.benchmark.training.trainer import Callbacks, Trainer
from urlb.benchmark.worker import execution
from urlb.errors import InputError

AGENT = "zero_shot_agents.py:Recorder"
TASK = "point_mass_maze_reach_top_left"
BENCH = f"bench --agent {AGENT} --protocol zero-shot-smoke --tasks {TASK} --jobs 1"
RUNS = Path("results/zero-shot-smoke/runs")


@pytest.fixture(autouse=True)
def copy_agent(run_cli):
    shutil.copy(DATA / "zero_shot_agents.py", ".")


def write_dataset(directory, position=(-0.15, 0.15), episode_count=2, obs_dim=4):
    """Odd rows are at `position`, and even rows far from every goal. Column 2 counts the rows."""
    rows = np.arange(1001)
    state = np.zeros((1001, obs_dim))
    state[:, :2], state[:, 2] = np.where(rows[:, None] % 2, position, 0.28), rows
    arrays = {"observation": state, "physics": state, "reward": np.ones(1001)}
    for index in range(episode_count):
        save_episode(Path(directory), index, arrays | {"action": np.c_[rows, rows] / 1000})


def load_arrays(pattern):
    [path] = RUNS.glob(f"{pattern}/snapshot_*")
    return snapshots.load(path)[1]


def test_datasets_are_ranked_by_what_an_agent_infers_from_them(run_cli):
    write_dataset("data/point_mass_maze/near/seed1/buffer")
    write_dataset("data/point_mass_maze/far/buffer", position=(0.15, 0.15))
    run_cli(f"{BENCH} --dataset data")
    table = pd.read_csv("results/zero-shot-smoke/leaderboard.csv")
    assert table["agent"].str.partition("+")[2].tolist() == ["dataset=near", "dataset=far"]
    assert table["mean"][0] > 0.7 and table["mean"][1] < 0.1

    pretrained, inferred = (load_arrays(f"*=near/*/{name}/seed1") for name in ("pre*", TASK))
    assert pretrained["state/updates"] == inferred["state/updates"] == 200
    assert pretrained["state/reward"] == 0 and not pretrained["carry"].any()
    row, action, next_row = pretrained["state/sample"]
    assert next_row == row + 1 == round(1000 * action)
    np.testing.assert_allclose(inferred["carry"], [100, -0.15, 0.15], rtol=1e-5)
    [snapshot] = RUNS.glob(f"*=near/*/{TASK}/seed1/snapshot_0.safetensors")
    assert urlb.load_policy(snapshot, AGENT)(np.zeros(4)).tolist() == [-1, 1]

    shutil.move("data", "moved")
    assert "4 finished, 0 pending" in run_cli(f"{BENCH} --dataset moved").err
    write_dataset("moved/point_mass_maze/far/buffer", position=(0.15, -0.15))
    error = run_cli(f"{BENCH} --dataset moved --seeds 2", expect=2).err
    assert "has other episodes than the dataset far" in error
    write_dataset("another/near/seed1", position=(0.15, -0.15))
    run_cli(f"{BENCH} --dataset another --seeds 2 --out second")
    error = run_cli(f"{BENCH} --dataset moved --seeds 3 --out second", expect=2).err
    assert "has other episodes than the dataset near" in error

    [snapshot] = RUNS.glob("*=near/*/pre*/seed1/snapshot_*")
    finetune = f"finetune --agent {AGENT} --tasks {TASK} --snapshot {snapshot} --out other"
    error = run_cli(f"{finetune} --dataset moved/point_mass_maze/far", expect=2).err
    assert "was trained on the dataset near" in error
    run_cli(f"{finetune} --dataset moved/point_mass_maze/near --name mine")
    error = run_cli(f"{BENCH} --out other --name mine", expect=2).err
    assert "'mine' already stands for the dataset near" in error


def test_the_default_dataset_is_collected_once_and_only_when_needed(run_cli):
    assert "First rnd collects" in run_cli(f"{BENCH} --dry-run").err
    assert not Path("results").exists()
    assert "rnd pretrain_point_mass_maze seed 0: done" in run_cli(BENCH).err
    assert "rnd" not in run_cli(f"{BENCH} --seeds 2").err
    first, second = (records.load(path).dataset for path in RUNS.glob(f"*/*/{TASK}/seed*"))
    assert first == second and first.name == "collect-smoke"
    assert urlb.leaderboard()["agent"].tolist() == ["zero_shot_agents.Recorder"]
    shutil.rmtree("results/datasets")
    assert "rnd" not in run_cli(BENCH).err
    write_dataset("results/datasets/collect-smoke/point_mass_maze/rnd/seed0/buffer")
    assert "has other episodes" in run_cli(f"{BENCH} --seeds 3", expect=2).err


def test_a_group_resumes_exactly_and_logs_a_curve_of_inferred_tasks(run_cli, monkeypatch):
    write_dataset("data/seed1")
    write_dataset("data/seed2", position=(-0.14, 0.15))
    groups, run_group = [], execution.run_group
    monkeypatch.setattr(
        execution, "run_group", lambda group, *args: groups.append(group) or run_group(group, *args)
    )
    options = "--dataset data --seeds 1,2 --batch-runs 2 --set eval_every_frames=100"
    run_cli(f"{BENCH.replace('bench', 'pretrain')} {options}")
    runs = [dataclasses.replace(run, output_directory=Path("resumed")) for run in groups[0].runs]
    assert runs[0].dataset != runs[1].dataset
    for run in runs:
        run.directory.mkdir(parents=True)
    trainer = Trainer(runs, 1, Callbacks(should_stop=lambda: trainer.loop.steps >= 125))
    assert not trainer.train() and runs[0].checkpoint.stat().st_size < 20_000
    frames = []
    assert Trainer(runs, 1, Callbacks(on_progress=frames.append)).train() and frames == [125, 200]
    for run, original in zip(runs, groups[0].runs, strict=True):
        actual, expected = (pd.read_csv(r.directory / "metrics.csv") for r in (run, original))
        assert actual.drop(columns="seconds").equals(expected.drop(columns="seconds"))
        assert actual["updates"].tolist() == [0, 100, 200] and actual["eval/score"].min() > 700


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--dataset absent", "absent is not a directory"),
        ("--dataset data/walker", "no episodes of point_mass_maze, only of walker"),
        ("--dataset jaco", "ExORL's Jaco"),
        ("--dataset data --set dataset_episodes=3", "add --set dataset_episodes=2"),
        ("--dataset truncated", "episode_000001_1000.npz is truncated"),
        ("--dataset seeds --seeds 3", "Seed 3 on point_mass_maze could train on"),
        ("--set finetune_frames=100", "finetune_frames does not apply"),
        ("--export-episodes data", "--protocol collect-smoke"),
        ("--agent ddpg", "needs the method `infer_task`"),
        ("--protocol lite-extra", "give --protocol zero-shot-lite"),
        ("--agent random --protocol lite-extra --dataset data", "needs a zero-shot protocol"),
    ],
)
def test_bad_input_is_rejected_before_any_work(run_cli, options, message):
    for directory in "data/point_mass_maze", "truncated", "seeds/seed1", "seeds/seed2":
        write_dataset(directory)
    write_dataset("data/walker", obs_dim=24)
    write_dataset("jaco", obs_dim=42)
    path = Path("truncated/episode_000001_1000.npz")
    path.write_bytes(path.read_bytes()[:5000])
    assert message in run_cli(f"{BENCH} {options}", expect=2).err
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("layout", "root", "expected_name"),
    [
        ("exorl/point_mass_maze/proto/buffer", "exorl", "proto"),
        ("exorl/point_mass_maze/proto/buffer", "exorl/point_mass_maze/proto/buffer", "proto"),
        ("mine/Point_Mass_Maze/Seed7", "mine/../mine", "mine"),
        ("walker/mine", "walker", "mine"),
    ],
)
def test_a_dataset_is_named_by_its_directory_and_has_its_files_domain(layout, root, expected_name):
    write_dataset(layout)
    index = DatasetIndex(Path(root))
    assert index.list_names(["point_mass_maze"]) == [expected_name]
    assert index.find(expected_name, "point_mass_maze", 1).path == Path(layout).absolute()
    with pytest.raises(InputError, match="no episodes of walker"):
        index.find(expected_name, "walker", 1)


def test_published_zero_shot_scores_are_shown_only_with_that_protocol():
    assert set(urlb.leaderboard(published=True)["protocol"]) == {"urlb"}
    scores = pd.DataFrame({"agent": ["mine"], "task": "cheetah_run", "seed": 1, "score": 100})
    table = urlb.leaderboard(scores, published=True, assign_protocol="zero-shot")
    assert set(table["protocol"]) == {"zero-shot"} and table["rank"].count() == 1
    columns = list(urlb.leaderboard(published=True, protocol="zero-shot"))
    assert columns.index("cheetah") < columns.index("tasks")
    table = urlb.leaderboard(published=True, protocol="zero-shot", agent="fb", tasks="walker")
    [mean] = table["mean"][table["source"].str.contains("touati")]
    assert mean == pytest.approx((890 / 984 + 760 / 971 + 388 / 796 + 578 / 799) / 4)
