"""A squashed Gaussian actor, and the network that values actions or predicts rewards."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from urlb.agents import MLP


class ResidualMLP(nn.Module):
    """Layers of ReLU(LayerNorm(Dense)). From the third on, each adds to its input."""

    width: int
    depth: int

    @nn.compact
    def __call__(self, *inputs: Array) -> Array:
        for index in range(self.depth):
            x = MLP((self.width,), name=f"dense{index}")(*inputs)
            x = nn.relu(nn.LayerNorm(epsilon=1e-5, name=f"norm{index}")(x))
            inputs = (x + inputs[0] if index > 1 else x,)
        return inputs[0]


class ScalarNetwork(nn.Module):
    width: int
    depth: int

    @nn.compact
    def __call__(self, *inputs: Array) -> Array:
        features = ResidualMLP(self.width, self.depth, name="body")(*inputs)
        return MLP((1,), name="head")(features).squeeze(-1)


class Actor(nn.Module):
    width: int
    action_dim: int

    @nn.compact
    def __call__(self, obs: Array, noise: Array) -> tuple[Array, Array]:
        """The action that standard normal `noise` yields, and its log-density."""
        features = ResidualMLP(self.width, 2, name="body")(obs)
        # A small head starts the mean near 0 and the standard deviation near 0.5.
        mean, raw_std = jnp.split(0.3 * MLP((2 * self.action_dim,), name="head")(features), 2, -1)
        log_std = 3 * jnp.tanh(raw_std + 0.5) - 2
        pre_tanh = mean + jnp.exp(log_std) * noise
        log_normal = -(noise**2 + np.log(2 * np.pi)) / 2 - log_std
        log_slope = 2 * (
            np.log(2) - pre_tanh - nn.softplus(-2 * pre_tanh)
        )  # log(1 - tanh²), finite
        return jnp.tanh(pre_tanh), (log_normal - log_slope).sum(axis=-1)
