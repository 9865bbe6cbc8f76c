"""The reward that fine-tuning learns from, and its prediction for steps that have none."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from urlb.agents import Learner, Metrics

MIN_REWARD = 1e-37
"""About the smallest normal float32."""


def shape_reward(reward: Array, weight: float) -> Array:
    """Keeps the order of rewards, and 0 and 1, but separates 1e-10 from 1e-20.

    Where a reward falls off as a Gaussian, the part that is mixed in falls off in a straight line.
    """
    log_ratio = jnp.log(jnp.clip(reward, MIN_REWARD, 1)) / np.log(MIN_REWARD)
    return (1 - weight) * reward + weight * (1 - jnp.sqrt(log_ratio))


def predict_reward(model: Learner, obs: Array) -> Array:
    """The reward for arriving at `obs`. It starts low, and stays in range where no data is."""
    low, high = model.memory
    return low + (high - low) * nn.sigmoid(model(obs) - 2)


def update_reward_model(model: Learner, obs: Array, reward: Array) -> tuple[Learner, Metrics]:
    bounds = jnp.concatenate([model.memory, reward])
    model = model.replace(memory=jnp.stack([bounds.min(), bounds.max()]))
    return model.descend(lambda m: (((predict_reward(m, obs) - reward) ** 2).mean(), {}))
