"""Fails unless groups of runs on separate threads see the images that single runs see."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from urlb import tasks
from urlb.tasks.factory import make_vector_environment


def render_group(names):
    run_tasks = [tasks.TASKS[name].from_pixels() for name in names]
    with make_vector_environment(run_tasks, [1, 2], thread_count=2) as env:
        for index in range(2):
            env.reset(index)
        assert env.step(np.ones((2, env.domain.action_dim)), np.ones(2, bool)) == {}
        return env.observation


GROUPS = ["walker_walk", "walker_run"], ["quadruped_walk", "quadruped_run"]
with ThreadPoolExecutor(2) as pool:
    observations = list(pool.map(render_group, GROUPS))
for names, group_observations in zip(GROUPS, observations, strict=True):
    for seed, (name, actual) in enumerate(zip(names, group_observations, strict=True), 1):
        with tasks.make(name, seed, pixels=True) as single:
            single.reset()
            expected = single.step(np.ones(single.action_spec().shape)).observation
        np.testing.assert_array_equal(actual, expected)
        assert expected.std() > 10
