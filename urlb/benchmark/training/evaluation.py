"""Evaluation: plays the episodes of all of a group's runs at once, and trains nothing."""

import functools
from collections.abc import Callable

import numpy as np

from urlb.benchmark.training.actor import RolloutActor
from urlb.benchmark.training.environment_loop import EnvironmentLoop
from urlb.benchmark.training.failures import DivergenceError
from urlb.tasks.vector import VectorEnvironment

MAX_PARALLEL_EPISODES = 16
"""For each run. An evaluation with more episodes takes several rounds, which bounds its memory."""


def get_evaluation_seed(seed: int, frame: int) -> int:
    """Each evaluation has episodes of its own, so the score does not depend on the curve."""
    return int(np.random.SeedSequence([seed, frame]).generate_state(1)[0])


def evaluate_policies(
    loop: EnvironmentLoop,
    env: VectorEnvironment,
    episode_count: int,
    on_step: Callable[[], None] = lambda: None,
) -> dict[int, list[float]]:
    """Returns the episode scores of each active run's current policy. `on_step` may raise."""
    scores: dict[int, list[float]] = {run_index: [] for run_index in loop.pool.active_indices}

    def collect_scores(run_index: int, count: int) -> None:
        for index in _get_indices(env, run_index, count):
            if not np.isfinite(score := float(env.get_score(index))):
                raise DivergenceError(f"an evaluation scored {score}")
            scores[run_index].append(score)

    for first_episode in range(0, episode_count, env.parallel_episodes):
        count = min(env.parallel_episodes, episode_count - first_episode)
        _play_episodes(loop, env, first_episode, count, on_step)
        loop.pool.for_each_run(functools.partial(collect_scores, count=count))
    return {run_index: scores[run_index] for run_index in loop.pool.active_indices}


def _play_episodes(
    loop: EnvironmentLoop,
    env: VectorEnvironment,
    first_episode: int,
    count: int,
    on_step: Callable[[], None],
) -> None:
    compiled, pool, width = loop.compiled, loop.pool, env.parallel_episodes

    def reset_environments(run_index: int) -> None:
        for index in _get_indices(env, run_index, count):
            env.reset(index)

    pool.for_each_run(reset_environments)
    obs = env.observation.reshape(compiled.run_count, width, *env.observation.shape[1:])
    packed = compiled.begin_evaluation(
        loop.state,
        loop.get_evaluation_start(),
        compiled.squeeze_single_run(obs),
        loop.seeds,
        np.arange(first_episode, first_episode + width, dtype=np.int32),
    )
    actor = RolloutActor(compiled, loop.state, packed, evaluating=True)
    allowed = pool.active.repeat(width)
    while np.count_nonzero(active := allowed & ~env.last):
        on_step()
        actor.dispatch_actions()
        for index, error in actor.step_environment(env, active).items():
            pool.mark_failed(index // width, error)
            allowed = pool.active.repeat(width)


def _get_indices(env: VectorEnvironment, run_index: int, count: int) -> range:
    return range(run_index * env.parallel_episodes, run_index * env.parallel_episodes + count)
