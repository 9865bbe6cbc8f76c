"""HIRO's tasks under scripted moves. The ant is pushed along by an outside force."""

import numpy as np
import pytest

from urlb import tasks
from urlb.tasks import registry
from urlb.tasks.factory import make_environment, make_vector_environment

REST = np.zeros(8)


def make_reset_env(name, evaluating=True):
    env = tasks.make(name, 1, evaluating)
    env.reset()
    return env


def pull_ant(env, x, y, steps=200):
    """Tows the torso towards (x, y), holding it upright, and gives the last time step."""
    data = env.ant.data
    for _ in range(steps):
        towards = np.array([x, y]) - data.qpos[:2]
        velocity = 2 * towards / max(np.linalg.norm(towards), 0.5)
        data.body("torso").xfrc_applied[:2] = 7 * (velocity - data.qvel[:2])
        data.qpos[3:7], data.qvel[3:6] = (1, 0, 0, 0), 0
        env.steps = 0  # No time limit
        time_step = env.step(REST)
    return time_step


def get_block_position(env):
    return env.ant.data.body("block").xpos


@pytest.mark.parametrize("task", registry.HIRO, ids=lambda task: task.name)
def test_a_seed_gives_one_episode_of_500_steps_within_the_spec(task):
    def episode():
        env = make_environment(task, seed=3)
        steps = [env.reset()]
        while not steps[-1].last():
            steps.append(env.step(np.full(task.domain.action_dim, 0.02 * np.sin(len(steps)))))
        return np.array([step.observation for step in steps]), steps[-1].discount

    (first, discount), (second, _) = episode(), episode()
    assert first.shape == (501, task.domain.obs_dim) and discount == 1
    assert (first == second).all()


@pytest.mark.parametrize("name", ["ant_push", "ant_gather", "point_maze"])
def test_parallel_episodes_equal_consecutive_ones(name):
    task, seeds = registry.get_task(name), [3, 4]
    vector = make_vector_environment([task] * 2, seeds, max_parallel_episodes=2)
    actions = np.full((4, task.domain.action_dim), 0.5)
    for index in range(4):
        vector.reset(index)
    assert not vector.step(actions, np.ones(4, bool))
    expected = []
    for env in (make_environment(task, seed) for seed in seeds):
        for _ in range(2):
            env.reset()
            expected.append(env.step(actions[0]).observation)
    np.testing.assert_array_equal(vector.observation, expected)


def test_the_ant_stands_on_its_feet_and_its_motors_move_it():
    env = make_reset_env("ant_maze")
    resting = [env.step(REST) for _ in range(50)][-1].observation
    assert 0.4 < resting[2] < 0.8 and resting[29] == pytest.approx(0.05)
    assert resting[30:].tolist() == [0, 16]
    moved = [env.step(np.array([1, 0, 0, 0, 0, 0, 0, 0])) for _ in range(5)][-1].observation
    assert moved[7] == pytest.approx(np.radians(30), abs=0.1)


def test_walls_stop_the_ant_and_the_way_round_succeeds():
    env = make_reset_env("ant_maze")
    stopped = pull_ant(env, 0, 16)
    assert 2.5 < stopped.observation[1] < 4 and env.score([stopped.reward]) == 0
    for corner in ((16, 0), (16, 16), (0, 16)):
        arrived = pull_ant(env, *corner)
    assert arrived.reward > -1 and env.score([-100, arrived.reward]) == 1


def test_success_is_a_distance_under_5_on_the_last_step():
    env = make_reset_env("ant_push")
    assert [env.score(rewards) for rewards in ([-20, -4.9], [-1, -5.1])] == [1, 0]


def test_the_maze_trains_on_targets_all_over():
    env = make_reset_env("ant_maze", evaluating=False)
    targets = np.array([env.reset().observation[30:] for _ in range(300)])
    assert -4 <= targets.min() < -3.5 and 19.5 < targets.max() <= 20


def test_the_block_slides_aside_to_open_the_way_and_straight_ahead_to_close_it():
    env = make_reset_env("ant_push")
    for corner in ((-8, 0), (-8, 8), (3.5, 8), (0, 8), (0, 19)):
        last = pull_ant(env, *corner)
    assert get_block_position(env)[0] > 7 and env.score([last.reward]) == 1

    env = make_reset_env("ant_push")
    last = pull_ant(env, 0, 19, steps=300)
    assert (
        get_block_position(env)[:2] == pytest.approx([0, 16], abs=0.5)
        and env.score([last.reward]) == 0
    )


def test_the_ant_falls_into_the_chasm_unless_the_block_bridges_it():
    env = make_reset_env("ant_fall")
    last = pull_ant(env, 0, 27, steps=140)
    assert last.observation[2] < 1.5 and env.score([last.reward]) == 0

    env = make_reset_env("ant_fall")
    for corner in ((8, 0), (8, 12), (8, 9), (8, 24), (0, 27)):
        last = pull_ant(env, *corner)
    assert get_block_position(env) == pytest.approx([8, 16, 2], abs=0.3)
    assert last.observation[2] > 4 and env.score([last.reward]) == 1


def test_apples_reward_once_bombs_penalize_and_the_sensors_detect_both():
    env = make_reset_env("ant_gather")
    assert len(np.unique(env.objects, axis=0)) == 16 and env.is_bomb.sum() == 8
    env.objects, env.is_bomb = np.array([[3.0, 0.3], [0.3, 4.5]]), np.array([False, True])
    env.ant.data.qpos[:2] = 0
    readings = pull_ant(env, 0, 0, steps=1).observation[30:]
    # Of ten bins, 5 starts straight ahead and 7 holds the left.
    assert np.flatnonzero(readings).tolist() == [5, 17]
    assert readings[[5, 17]] == pytest.approx([0.5, 0.25], abs=0.02)
    for position, expected in (((3, 0.3), 1), ((0.3, 4.5), -1), ((3, 0.3), 0)):
        assert sum(pull_ant(env, *position, steps=1).reward for _ in range(60)) == expected


def test_a_fall_ends_gather_with_a_penalty():
    env = make_reset_env("ant_gather")
    env.ant.data.qpos[2] = 3
    last = env.step(REST)
    assert (last.last(), last.reward, last.discount) == (True, -10, 0)


def test_the_point_steers_round_the_wall_that_stops_it():
    env = make_reset_env("point_maze")

    def steer_point(angle, steps):
        for _ in range(steps):
            turn = np.clip((angle - env.pose[2]) / 0.25, -1, 1)
            last = env.step(np.array([float(abs(turn) < 0.01), turn]))
        return last

    stopped = steer_point(np.pi / 2, 40)
    assert 1.8 <= stopped.observation[1] <= 2 and env.score([stopped.reward]) == 0
    steer_point(0, 45), steer_point(np.pi / 2, 40)
    assert env.score([steer_point(3.1, 45).reward]) == 1
