"""Cheetah, Hopper and the point-mass maze."""

import numpy as np
import pytest

from tests import DATA
from urlb import tasks
from urlb.tasks.registry import EXTRA

RECORDED = np.load(DATA / "extra_trajectories.npz")


def replay_actions(name, recorded_name):
    env = tasks.make(name, int(RECORDED[f"{recorded_name}/seed"]))
    steps = [env.reset(), *map(env.step, RECORDED[f"{recorded_name}/action"])]
    return [step.observation for step in steps], [step.reward for step in steps[1:]]


@pytest.mark.parametrize("name", [task.name for task in EXTRA if "walk" not in task.variant])
def test_replays_the_original_trajectory(name):
    observations, rewards = replay_actions(name, name)
    np.testing.assert_allclose(observations, RECORDED[f"{name}/observation"], atol=1e-4)
    np.testing.assert_allclose(rewards, RECORDED[f"{name}/reward"], atol=1e-5)
    assert max(rewards) > 0.02


@pytest.mark.parametrize("suffix", ["", "_backward"])
def test_cheetah_walk_is_run_with_a_fifth_of_the_target_speed(suffix):
    _, rewards = replay_actions(f"cheetah_walk{suffix}", f"cheetah_run{suffix}")
    expected = np.minimum(5 * RECORDED[f"cheetah_run{suffix}/reward"], 1)
    np.testing.assert_allclose(rewards, expected, atol=1e-5)


def test_the_cross_stops_the_point_mass_in_its_room():
    env = tasks.make("point_mass_maze_reach_bottom_right", 1)
    env.reset()
    env.vector.batch.qpos[0] = -0.15, 0.15
    steps = [env.step(np.array([1.0, -1.0])) for _ in range(1000)]
    # The wall's half-width plus the sphere's radius.
    np.testing.assert_allclose(steps[-1].observation[:2], [-0.03, 0.03], atol=1e-3)
    assert steps[-1].last() and steps[-1].discount == 1 and not steps[-2].last()


def test_extra_tasks_are_normalised_by_the_maximum_return_and_are_not_among_the_12():
    assert [task.expert_score for task in EXTRA] == [1000] * 14
    assert len(tasks.TASKS) == 12 and list(tasks.DOMAINS) == ["walker", "quadruped", "jaco"]
