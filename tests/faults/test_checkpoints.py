"""A run that is stopped anywhere carries on as if it had not been."""

import itertools
import shutil

import jax
import numpy as np
import pytest

from tests import DATA
from tests.data.toy_suite import Drift
from tests.faults.support import read_outputs
from urlb import tasks
from urlb.benchmark.config.run import NamedConfig, RunGroup, RunSpec
from urlb.benchmark.config.suites import SUITES
from urlb.benchmark.training import loader, trainer
from urlb.benchmark.worker import execution
from urlb.tasks.control.walker import Walker
from urlb.tasks.factory import make_environment

PROTOCOL = SUITES["smoke"].protocol.changed({"finetune_frames": 2500, "replay_steps": 1000})


def make_runs(out, task, seeds=(100,), **changes):
    task, protocol = tasks.TASKS[task], PROTOCOL.changed(changes)
    agent_spec = loader.resolve_agent(
        f"{DATA}/toy_agents.py:LearningAgent", {}, {task.domain: protocol}
    )
    config = NamedConfig("smoke", "smoke", protocol.get_stage_fields("finetune"))
    return [
        RunSpec("finetune", agent_spec, "smoke", protocol, config, task, seed, out)
        for seed in seeds
    ]


def train(runs, stop_checks=None):
    """Stops after `stop_checks` checks. Returns the episode scores and the warnings."""
    checks, warnings = itertools.count(), []
    callbacks = trainer.Callbacks(
        on_warning=warnings.append, should_stop=lambda: next(checks) > (stop_checks or np.inf)
    )
    return [
        result.episode_scores for _, result in execution.train_runs(runs, 1, callbacks)
    ], warnings


@pytest.mark.parametrize(
    ("task", "seeds", "changes", "check_counts"),
    [
        (  # Episodes have 250 steps. It stops at 125, 250, 325, 575, then in the evaluation.
            "jaco_reach_top_left",
            [100],
            {"warmup_frames": 250, "finetune_frames": 650, "replay_steps": 250},
            (5, 5, 3, 10, 100),
        ),
        (  # Episodes have 1,000 steps. It stops at 325, 1,000, 1,175, 2,175, then likewise.
            "quadruped_run",
            [100, 101],
            {"block_steps": 2, "block_updates": 1, "finetune_frames": 2200},
            (13, 27, 7, 40, 100),
        ),
    ],
    ids=["jaco", "quadruped"],
)
def test_stopping_in_and_between_episodes_changes_nothing(
    tmp_path, task, seeds, changes, check_counts
):
    expected = train(make_runs(tmp_path / "uninterrupted", task, seeds, **changes))
    runs = make_runs(tmp_path / "resumed", task, seeds, **changes)
    for stop_checks in check_counts:
        assert train(runs, stop_checks) == ([], [])
    assert train(runs) == expected
    for run in runs:
        run.checkpoint.unlink()
    assert read_outputs(tmp_path / "resumed") == read_outputs(tmp_path / "uninterrupted")


@pytest.mark.usefixtures("toy_physics")
def test_an_invalid_checkpoint_is_named_and_its_run_starts_again(tmp_path, monkeypatch):
    [run], [other] = (make_runs(tmp_path / name, "walker_walk") for name in "ab")
    expected, _ = train([other])
    train([run], 50)
    intact = run.checkpoint.read_bytes()
    for content in (intact[:-9], intact[:-1] + bytes([intact[-1] ^ 1]), b""):
        run.checkpoint.write_bytes(content)
        scores, [warning] = train([run])
        assert scores == expected and f"{run.checkpoint} is corrupt" in warning

    run.checkpoint.write_bytes(intact)
    monkeypatch.setattr(Drift, "set_rng_states", lambda *_: None)
    scores, [warning] = train([run])
    assert scores == expected and "its environment does not repeat" in warning


def test_a_device_error_keeps_the_checkpoint(tmp_path, monkeypatch):
    def raise_device_error(*_):
        raise jax.errors.JaxRuntimeError("INTERNAL: CUDA_ERROR_ECC_UNCORRECTABLE")

    [run] = make_runs(tmp_path, "walker_walk")
    train([run], 2)
    monkeypatch.setattr(Walker, "get_reward", raise_device_error)
    [result] = execution.run_group(RunGroup([run]), trainer.Callbacks(), {}).values()
    assert "ECC" in result.error and run.checkpoint.exists()


@pytest.mark.usefixtures("toy_physics")
def test_runs_at_different_checkpoints_are_trained_apart(tmp_path):
    runs = make_runs(tmp_path, "walker_walk", (100, 101))
    expected = [train([run])[0][0] for run in runs]
    shutil.rmtree(tmp_path / "smoke")
    train(runs[:1], 50)
    assert sorted(train(runs)[0]) == sorted(expected)


@pytest.mark.parametrize(
    "task", [*SUITES["hiro-ant"].tasks, *SUITES["udrl-gym"].tasks[::2]], ids=lambda t: t.name
)
def test_an_episode_follows_from_the_random_states_that_it_began_with(task):
    def episode(env):
        action = np.ones_like(env.action_spec().generate_value())
        return [env.reset().observation, *(env.step(action).observation for _ in range(20))]

    used, fresh = make_environment(task, 1), make_environment(task, 2)
    episode(used)
    fresh.set_rng_states(used.get_rng_states())
    np.testing.assert_array_equal(episode(fresh), episode(used))
