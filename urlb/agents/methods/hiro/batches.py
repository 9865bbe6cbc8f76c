"""What the worker and the manager learn from, built out of the one replay."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from urlb.agents import Replay
from urlb.agents.goal_space import GoalSpace
from urlb.agents.knn import knn_distances, safe_norm
from urlb.agents.replay import Trajectory

RANDOM_CANDIDATES = 8
CANDIDATE_STD = 0.5  # of the half-range
HINDSIGHT_STEPS = 3, 50
BEST_EPISODE_COUNT = 5
RANKED_STEPS = 100
"""The best episodes have the highest reward over this many last steps."""


def compute_worker_rewards(goals: GoalSpace, window: Trajectory, target: Array) -> Array:
    """r = -|phi(s) + g - phi(s')| for each step [B, T] towards `target` [B, G]."""
    return -safe_norm(goals.compute_goal_error(window.obs[:, 1:], target[:, None]))


def add_absorbing_return(window: Trajectory, reward: Array, discount: float) -> Array:
    """Returns `reward` [B, T], with a terminal step's replaced by the return of repeating it.

    With negative rewards, a terminal value of 0 would reward the worker for ending the episode.
    """
    if discount == 1:  # That return is infinite.
        return reward
    return jnp.where(window.discount == 0, reward / (1 - discount), reward)


def compute_progress_rewards(goals: GoalSpace, window: Trajectory, target: Array) -> Array:
    """r = |g| - |g'| for each step [B, T].

    Q_progress = |g| + (1 - discount) Q_distance, so the optimal policy is that of the distance
    reward with absorbing terminal states, and the critic need not fit the term |g|.
    """
    return -jnp.diff(safe_norm(goals.compute_goal_error(window.obs, target[:, None])))


def relabel_goals(
    goals: GoalSpace, key: Array, replay: Replay, slot: Array, start: Array, window: Trajectory
) -> Array:
    """Targets [B, G]: half as stored, a quarter reached later in the episode, a quarter uniform."""
    future_key, uniform_key = jax.random.split(key)
    delay = jax.random.randint(future_key, start.shape, HINDSIGHT_STEPS[0], HINDSIGHT_STEPS[1] + 1)
    future_obs = replay.episodes.obs[slot, jnp.minimum(start + delay, replay.episodes.length[slot])]
    group = jnp.arange(len(slot))[:, None] % 4
    other = jnp.where(
        group == 0,
        goals.select_goal_dimensions(future_obs),
        goals.sample_target(uniform_key, window.obs[:, 0]),
    )
    return jnp.where(group < 2, other, window.carry.target[:, 0])


def sample_segments(
    key: Array, replay: Replay, batch_size: int, steps: int
) -> tuple[Trajectory, Array]:
    """Sequences of `steps` that start at a manager action, and whether each ends its episode."""
    slot, start = replay.sample_start_indices(key, batch_size, 1)
    start -= start % steps
    return replay.read(slot, start, steps), start + steps >= replay.episodes.length[slot]


def sample_best_segments(key: Array, replay: Replay, batch_size: int, steps: int) -> Trajectory:
    """Returns the first step of `batch_size` segments of the episodes that ended best.

    The whole return would rank a fast approach to a dead end above a slow success.
    """
    slots, length = jnp.arange(replay.capacity), replay.episodes.length
    final_reward = (
        replay.earned[slots, length] - replay.earned[slots, jnp.maximum(length - RANKED_STEPS, 0)]
    )
    count = min(BEST_EPISODE_COUNT, replay.capacity)
    _, best_slots = jax.lax.top_k(jnp.where(slots < replay.size, final_reward, -jnp.inf), count)
    rank_key, start_key = jax.random.split(key)
    ranks = jax.random.randint(rank_key, (batch_size,), 0, jnp.minimum(count, replay.size))
    start = jax.random.randint(start_key, (batch_size,), 0, length[best_slots[ranks]])
    return replay.read(best_slots[ranks], start - start % steps, 1)


def compute_novelty(goals: GoalSpace, obs: Array) -> Array:
    """Returns the distance [B], in goal units, from each of `obs` [B, D] to the nearest other."""
    return knn_distances(goals.compute_goal_error(obs, jnp.zeros(goals.dim)), 2)[:, 1]


def make_candidates(goals: GoalSpace, segment: Trajectory, noise: Array) -> Array:
    """Normalised targets [B, 10, G]: the stored one, the achieved one, and eight around that."""
    first, last = segment.obs[:, :1], segment.obs[:, -1:]
    stored, reached = (
        goals.normalize_target(first, x)
        for x in (segment.carry.target[:, :1], goals.select_goal_dimensions(last))
    )
    return jnp.concatenate([stored, reached, jnp.clip(reached + CANDIDATE_STD * noise, -1, 1)], 1)


def apply_off_policy_correction(
    goals: GoalSpace,
    segment: Trajectory,
    normalized_targets: Array,
    worker: Callable[[Array, Array], Array],
    stride: int = 1,
    chunk_size: int | None = None,
) -> Array:
    """Returns the candidate under which the current worker best reproduces the stored actions.

    It compares every `stride`-th action, and on a CPU evaluates `chunk_size` segments at a time.
    """

    def compute_errors(arrays: tuple[Array, ...]) -> Array:
        obs, action, mask, targets = arrays
        actions = worker(obs[..., None, :, :], targets[..., None, :])  # [..., C, T, A]
        error = ((actions - action[..., None, :, :]) ** 2).sum(axis=-1)
        return jnp.where(mask[..., None, :], error, 0).sum(axis=-1)  # [..., C]

    targets = goals.denormalize_target(segment.obs[:, :1], normalized_targets)  # [B, C, G]
    steps = (x[:, ::stride] for x in (segment.obs[:, :-1], segment.action, segment.mask))
    if chunk_size and jax.default_backend() == "cpu":
        errors = jax.lax.map(compute_errors, (*steps, targets), batch_size=chunk_size)
    else:
        errors = compute_errors((*steps, targets))
    return normalized_targets[jnp.arange(len(normalized_targets)), errors.argmin(axis=1)]
