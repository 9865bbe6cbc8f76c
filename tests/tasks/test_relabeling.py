"""Relabelled rewards are those that the task's environment gives for the same actions."""

import numpy as np
import pytest

from tests import DATA
from urlb import tasks
from urlb.errors import InputError
from urlb.tasks import registry
from urlb.tasks.control import simulation
from urlb.tasks.relabeling import relabel_episodes


def record_episode(name, seed, actions):
    env = tasks.make(name, seed)
    env.vector.start_recording()
    env.reset()
    for action in actions:
        env.step(action)
    return env.vector.get_recording(0)


@pytest.mark.parametrize(
    "task",
    [task for task in registry.CONTROL_TASKS if task.domain != registry.JACO],
    ids=lambda task: task.name,
)
def test_relabelling_gives_the_rewards_of_the_reference_trajectory(task, monkeypatch):
    monkeypatch.setattr(simulation, "RELABEL_BATCH_SIZE", 16)
    name = task.name
    if name in tasks.TASKS:
        recorded, prefix, seed = np.load(DATA / "trajectories.npz"), f"{name}/1", 1
    else:
        recorded = np.load(DATA / "extra_trajectories.npz")
        prefix = name.replace("walk", "run")
        seed = int(recorded[f"{prefix}/seed"])
    expected = np.minimum(recorded[f"{prefix}/reward"] * (5 if "cheetah_walk" in name else 1), 1)

    episode = record_episode(task.domain.pretrain_task, seed, recorded[f"{prefix}/action"])
    actual = relabel_episodes(episode, name)["reward"]
    np.testing.assert_allclose(actual[1:, 0], expected, atol=1e-4)


def test_jaco_is_relabelled_with_the_brick_at_rest_in_the_corner_of_the_task():
    actions = np.load(DATA / "trajectories.npz")["jaco_reach_top_left/2/action"]
    episode = record_episode("jaco_reach_top_left", 2, actions)
    hand = episode["observation"][:, 30:33]
    for name, corner in ("top_left", (-0.09, 0.09, 0)), ("bottom_left", (-0.09, -0.09, 0)):
        excess = np.maximum(np.linalg.norm(hand - corner, axis=1) - 0.05, 0)
        actual = relabel_episodes(episode, f"jaco_reach_{name}")["reward"][:, 0]
        np.testing.assert_allclose(actual, 0.1 ** (excess / 0.05) ** 2, rtol=1e-3, atol=1e-30)


def test_the_maze_reward_has_a_control_cost_only_with_actions():
    physics = np.array([[[0.15, 0.15, 0, 0], [0.15, 0.18, 0, 0]]])  # 0 and 2 radii from the goal
    task, actions = "point_mass_maze_reach_top_right", np.full((1, 2, 2), [1, 0.5])
    rewards = relabel_episodes({"physics": physics}, task)["reward"]
    np.testing.assert_allclose(rewards, [[[1], [0.1]]], rtol=1e-6)
    with_actions = relabel_episodes({"physics": physics, "action": actions}, task)["reward"]
    np.testing.assert_allclose(with_actions, rewards * (4 + 0.375) / 5, rtol=1e-6)


@pytest.mark.parametrize(
    ("episodes", "task", "expected"),
    [
        ({"physics": np.zeros((3, 18))}, "hopper_hop", r"physics of shape \(3, 14\)"),
        ({"physics": np.zeros((3, 18)), "observation": np.zeros((3, 17))}, "walker_run", "domain"),
        ({"physics": np.full((3, 18), np.nan)}, "walker_run", "not finite"),
        ({"observation": np.zeros((3, 24))}, "walker_run", "needs the array 'physics'"),
        ({"physics": np.zeros((3, 18))}, "ant_maze", "Unknown task"),
    ],
)
def test_invalid_inputs_are_rejected(episodes, task, expected):
    with pytest.raises(InputError, match=expected):
        relabel_episodes(episodes, task)
