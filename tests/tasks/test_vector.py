"""A vector environment's indices are the environments that `tasks.make` gives."""

import numpy as np
import pytest

from urlb import tasks
from urlb.tasks.factory import make_vector_environment


@pytest.mark.parametrize("domain", tasks.DOMAINS)
def test_parallel_episodes_of_mixed_tasks_equal_consecutive_single_episodes(domain):
    run_tasks = [task for task in tasks.TASKS.values() if task.domain.name == domain]
    vector = make_vector_environment(run_tasks, range(4), max_parallel_episodes=2, thread_count=2)
    actions = np.random.default_rng(0).uniform(-1, 1, (30, 8, run_tasks[0].domain.action_dim))
    for index in range(8):
        vector.reset(index)
    observations = [vector.observation.copy()]
    for action in actions:
        assert vector.step(action, np.ones(8, bool)) == {}
        observations.append(vector.observation.copy())

    for seed, task in enumerate(run_tasks):
        env = tasks.make(task.name, seed)
        for index in 2 * seed, 2 * seed + 1:
            steps = [env.reset(), *map(env.step, actions[:, index])]
            expected = [step.observation for step in steps]
            np.testing.assert_array_equal(np.array(observations)[:, index], expected)
            expected_rewards = [step.reward for step in steps[1:]]
            np.testing.assert_allclose(vector.get_rewards(index), expected_rewards, rtol=1e-12)


def test_an_unstable_or_inactive_index_leaves_the_others_stepping(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes a log file.
    vector = make_vector_environment([tasks.TASKS["walker_walk"]] * 3, [1, 1, 1])
    for index in range(3):
        vector.reset(index)
    initial = vector.observation[2].copy()
    vector.batch.qvel[0] = 1e30
    errors = vector.step(np.zeros((3, 6)), np.array([True, True, False]))
    assert list(errors) == [0] and "unstable (mjWARN_BADQVEL)" in str(errors[0])
    assert vector.step(np.zeros((3, 6)), np.array([False, True, False])) == {}
    assert vector.steps[1:].tolist() == [2, 0]
    np.testing.assert_array_equal(vector.observation[2], initial)

    env = tasks.make("walker_walk", 1)
    expected = [env.step(np.zeros(6)) for _ in range(3)][-1]
    np.testing.assert_array_equal(vector.observation[1], expected.observation)
