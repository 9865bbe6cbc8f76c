"""Chooses the target and the type of a command from the rewards in the replay."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from urlb.agents import Replay
from urlb.agents.goal_space import GoalSpace

REWARD_EXPONENT = 4
"""Concentrates the weights on the highest rewards."""
EPISODE_DECAY = 0.95
"""An episode's weight in a mean return, relative to that of the next episode."""


def compute_best_target(replay: Replay, goals: GoalSpace) -> Array:
    """Returns the mean of phi(s'), weighted by a power of the reward rescaled to [0, 1]."""
    stored = replay.episodes
    excess = stored.reward - stored.reward.min(where=stored.mask, initial=jnp.inf)
    reward_range = excess.max(where=stored.mask, initial=0)
    weight = jnp.where(reward_range > 0, excess / reward_range, 1) ** REWARD_EXPONENT
    weight = jnp.where(stored.mask, weight, 0)[..., None]
    reached = goals.select_goal_dimensions(stored.obs[:, 1:])
    return (weight * reached).sum(axis=(0, 1)) / weight.sum()


def compute_goal_preference(replay: Replay) -> Array:
    """Returns whether recent episodes under goal commands have the higher mean return.

    A type of command that has no stored episode is preferred.
    """
    slots = jnp.arange(replay.capacity)
    log_weight = math.log(EPISODE_DECAY) * ((replay.added - 1 - slots) % replay.capacity)

    def compute_mean_return(is_selected: Array) -> Array:
        is_selected &= slots < replay.size
        mean = jax.nn.softmax(log_weight, where=is_selected) @ replay.earned[:, -1]
        return jnp.where(is_selected.any(), mean, jnp.inf)

    is_goal = replay.episodes.carry.is_goal[:, 0]
    return compute_mean_return(is_goal) > compute_mean_return(~is_goal)
