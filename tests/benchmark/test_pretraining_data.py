"""State coverage and exported episodes, also across resumes."""

import dataclasses
import itertools
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from tests import DATA
from urlb import tasks
from urlb.benchmark.config.run import NamedConfig, RunGroup, RunSpec
from urlb.benchmark.config.suites import SUITES
from urlb.benchmark.operations.export import add_export_to_plan
from urlb.benchmark.scheduling import capacity
from urlb.benchmark.scheduling.planner import Plan
from urlb.benchmark.storage import records, tensors
from urlb.benchmark.storage.episodes import EpisodeDataset
from urlb.benchmark.training import coverage, loader, trainer
from urlb.benchmark.worker import execution
from urlb.errors import InputError
from urlb.tasks import registry
from urlb.tasks.control.point_mass_maze import PointMassMaze
from urlb.tasks.coverage import GRIDS

TASK = registry.get_task("point_mass_maze_reach_top_left")
PROTOCOL = SUITES["smoke"].protocol.changed({"pretrain_frames": 3500, "replay_steps": 1000})


def make_runs(root, seeds=(100, 101), task=TASK, agent="toy_agents.py:LearningAgent"):
    agent_spec = loader.resolve_agent(f"{DATA}/{agent}", {}, {task.domain: PROTOCOL})
    config = NamedConfig("smoke", "smoke", PROTOCOL.get_stage_fields("pretrain"))
    return [
        RunSpec("pretrain", agent_spec, "smoke", PROTOCOL, config, task, seed, root / "results")
        for seed in seeds
    ]


def add_export(runs, root):
    plan = Plan({run.directory: run for run in runs})
    add_export_to_plan(plan, root / "data", dry_run=False)
    return list(plan.pending.values())


def train(runs, stop_frames=np.inf):
    """Stops at a checkpoint after `stop_frames` more frames."""
    frames = itertools.count(-trainer.STOP_CHECK_INTERVAL_STEPS, trainer.STOP_CHECK_INTERVAL_STEPS)
    callbacks = trainer.Callbacks(
        on_warning=pytest.fail, should_stop=lambda: next(frames) >= stop_frames
    )
    return [result.error for _, result in execution.train_runs(runs, 1, callbacks)]


def read_outputs(run):
    metrics = pd.read_csv(run.directory / "metrics.csv").drop(columns="seconds")
    exported = {path.name: path.read_bytes() for path in run.export_directory.glob("buffer/*")}
    return metrics.to_csv(), (run.directory / "positions.csv").read_text(), exported


@pytest.fixture(scope="module")
def finished_runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("uninterrupted")
    runs = add_export(make_runs(root), root)
    assert train(runs) == [None, None]
    return runs


def test_exported_episodes_are_those_of_the_environment(finished_runs):
    for run in finished_runs:
        paths, env = sorted(run.export_directory.glob("buffer/*")), tasks.make(TASK.name, run.seed)
        assert [path.name for path in paths] == [f"episode_00000{i}_1000.npz" for i in range(3)]
        for episode in map(np.load, paths):
            steps = [env.reset(), *map(env.step, episode["action"][1:])]
            np.testing.assert_array_equal(episode["observation"], [s.observation for s in steps])
            np.testing.assert_allclose(episode["physics"], episode["observation"], rtol=1e-6)
            rewards = np.float32([[step.reward or 0] for step in steps])
            np.testing.assert_array_equal(episode["reward"], rewards, strict=True)
            np.testing.assert_array_equal(episode["discount"], np.ones_like(rewards), strict=True)
            assert not episode["action"][0].any() and episode["physics"].dtype == np.float64


def test_coverage_and_positions_are_those_of_the_exported_episodes(finished_runs):
    for run in finished_runs:
        dataset = EpisodeDataset(run.export_directory, "point_mass_maze")
        positions = dataset.load()["observation"][:, 1:, :2].reshape(-1, 2)
        expected = [
            np.count_nonzero(np.histogram2d(*positions[:count].T, 30, [[-0.3, 0.3]] * 2)[0]) / 900
            for count in (1000, 2000, 3000, 3000)
        ]
        metrics = pd.read_csv(run.directory / "metrics.csv")
        assert metrics["train/coverage"].tolist() == pytest.approx(expected)
        table = pd.read_csv(run.directory / "positions.csv")
        assert table["frame"].tolist() == list(range(1, 3001)) and table["skill"].isna().all()
        np.testing.assert_allclose(table[["x", "y"]], positions, atol=5.1e-5)


def test_resuming_changes_no_output_even_from_an_earlier_checkpoint(finished_runs, tmp_path):
    runs = add_export(make_runs(tmp_path), tmp_path)
    assert train(runs, 1000) == train(runs, 300) == []  # Between two episodes, then within one.
    checkpoints = {run.checkpoint: run.checkpoint.read_bytes() for run in runs}
    assert train(runs, 1000) == []
    for path, content in checkpoints.items():  # As if it had been killed before that checkpoint.
        path.write_bytes(content)
    (runs[0].export_directory / "buffer/.killed.partial").touch()
    assert train(add_export(runs, tmp_path)) == [None, None]
    assert list(map(read_outputs, runs)) == list(map(read_outputs, finished_runs))


def test_a_checkpoint_without_coverage_resumes_and_cannot_begin_an_export(finished_runs, tmp_path):
    runs = make_runs(tmp_path)
    train(runs, 1300)
    for run in runs:
        header, arrays = tensors.load(run.checkpoint)
        description = json.loads(arrays["description"].tobytes())
        del description["metrics"]["visited_cells"], description["metrics"]["positions_csv"]
        del description["metrics"]["rows"][0]["train/coverage"]
        arrays["description"] = np.frombuffer(json.dumps(description).encode(), np.uint8)
        header = json.loads(header) | {"checksum": tensors.compute_checksum(arrays)}
        tensors.save(run.checkpoint, arrays, json.dumps(header))

    with pytest.raises(InputError, match=r"1,300 frames, and .* lacks 1 of its 1 episodes"):
        add_export(runs, tmp_path)
    assert not (tmp_path / "data").exists()
    assert train(runs) == [None, None]
    actual, expected = (pd.read_csv(r[0].directory / "metrics.csv") for r in (runs, finished_runs))
    assert "train/coverage" not in actual and actual["train/return"].equals(
        expected["train/return"]
    )


def test_from_pixels_the_states_of_every_frame_are_exported(tmp_path, monkeypatch):
    monkeypatch.setattr(PointMassMaze, "render", lambda *_: np.zeros((84, 84, 3), np.uint8))
    monkeypatch.setattr("urlb.tasks.opengl.set_backend", lambda: None)
    monkeypatch.setattr(coverage, "MAX_POSITION_COUNT", 55)
    monkeypatch.setattr("urlb.agents.Agent.takes_pixels", True)
    [run] = make_runs(tmp_path, [100], TASK.from_pixels(), "toy_agents.py:RandomWalkAgent")
    protocol = PROTOCOL.changed({"pretrain_frames": 1100})
    [run] = add_export([dataclasses.replace(run, protocol=protocol)], tmp_path)
    assert train([run]) == [None]
    arrays = EpisodeDataset(run.export_directory, "point_mass_maze").load()
    table = pd.read_csv(run.directory / "positions.csv")
    assert table["frame"].tolist() == list(range(20, 1001, 20))
    expected = arrays["observation"][:, 20::20, :2].reshape(-1, 2)
    np.testing.assert_allclose(table[["x", "y"]], expected, atol=5.1e-5)


def test_a_run_that_another_command_finished_without_exporting_fails(tmp_path):
    [run] = add_export(make_runs(tmp_path, [100]), tmp_path)
    records.save(run, records.RunResult("done"), {})
    [result] = execution.run_group(RunGroup([run]), trainer.Callbacks(), {}).values()
    assert "lacks 3 of its 3 episodes" in result.error


def test_a_full_disk_and_a_task_without_physics_states_are_rejected(tmp_path, monkeypatch):
    [run] = make_runs(tmp_path, [100])
    with pytest.raises(InputError, match="cannot export ant_maze"):
        add_export([dataclasses.replace(run, task=registry.get_task("ant_maze"))], tmp_path)
    monkeypatch.setattr(capacity, "get_free_disk_bytes", lambda directory: 1000)
    with pytest.raises(InputError, match=r"needs .* GB"):
        add_export([run], tmp_path)


def test_the_command_exports_once_and_never_mixes_runs(run_cli):
    command = "pretrain --agent toy_agents.py:RandomWalkAgent --protocol smoke --tasks walker"
    run_cli(f"{command} --export-episodes data --dry-run")
    assert not Path("data").exists()
    run_cli(f"{command} --export-episodes data")
    dataset = EpisodeDataset("data/walker/toy_agents.RandomWalkAgent/seed1", "walker")
    times = [path.stat().st_mtime_ns for path in dataset.paths]
    run_cli(f"{command} --export-episodes data")
    for arguments, expected in [
        ("--export-episodes other", "lacks 2 of its 2 episodes"),
        ("--export-episodes data --set pretrain_frames=3000", "pretrain_frames=2000, not 3000"),
        ("--export-episodes toy_agents.py --seeds 2", "cannot be written to"),
    ]:
        assert expected in run_cli(f"{command} {arguments}", expect=2).err
    assert [path.stat().st_mtime_ns for path in dataset.paths] == times and len(times) == 2
    error = run_cli("bench --agent ddpg --protocol smoke --export-episodes data", expect=2).err
    assert "pretrains nothing" in error


def test_cells_clip_at_the_edges_and_angles_wrap():
    observations = np.zeros((2, 17))
    observations[:, [1, 0, 8, 10]] = [0.7, -0.55, 4.5, 1], [0.7 - 4 * np.pi, -9, 99, -3]
    assert GRIDS[registry.CHEETAH].compute_cell_indices(observations).tolist() == [6095, 6093]
    assert set(GRIDS) == {task.domain for task in registry.CONTROL_TASKS}


@pytest.mark.parametrize(
    ("skills", "expected"),
    [(np.eye(3)[[2, 0]], [2, 0]), ([[0.6, -0.8], [-1, 0]], [3, 2]), ([7, 4], [7, 4])],
)
def test_a_skill_is_labelled_by_its_dominant_signed_axis(skills, expected):
    carries = SimpleNamespace(skill=np.array(skills))
    assert coverage.compute_skill_labels(carries, np.arange(2)) == expected
