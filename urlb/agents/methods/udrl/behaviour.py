"""The behaviour function B(a | s, command), with a discrete or a continuous head."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from urlb.agents import MLP
from urlb.agents.networks.layers import Dense

LOG_STD_RANGE = -3.0, 0.0


class Categorical(NamedTuple):
    logits: Array

    def loss(self, action: Array) -> Array:
        return optax.softmax_cross_entropy_with_integer_labels(self.logits, action)

    def sample(self, key: Array) -> Array:
        return jax.random.categorical(key, self.logits)

    def mode(self) -> Array:
        return self.logits.argmax(axis=-1)


class Gaussian(NamedTuple):
    mean: Array
    log_std: Array

    def loss(self, action: Array) -> Array:
        """The negative log-likelihood, less its constant."""
        return (0.5 * ((action - self.mean) / jnp.exp(self.log_std)) ** 2 + self.log_std).sum(-1)

    def sample(self, key: Array) -> Array:
        noise = jnp.exp(self.log_std) * jax.random.normal(key, self.mean.shape)
        return jnp.clip(self.mean + noise, -1, 1)

    def mode(self) -> Array:
        return self.mean


class Behaviour(nn.Module):
    hidden_dim: int
    action_dim: int
    """Dimensions of an action, or the number of discrete actions."""
    discrete: bool
    noise_std: float | None = None
    """The Gaussian's standard deviation, if it is not to be learned."""
    input_gain: float | None = None

    @nn.compact
    def __call__(self, obs: Array, command: Array) -> Categorical | Gaussian:
        # The command gates the first layer, so that the network cannot ignore it.
        gate = nn.sigmoid(self._make_input_layer("gate", 1.0)(command))
        gated = jnp.tanh(self._make_input_layer("state", self.input_gain or 1.0)(obs)) * gate
        hidden = nn.relu(MLP((self.hidden_dim, self.hidden_dim), name="body")(gated))
        output = nn.Dense(self.action_dim, name="action")(hidden)
        if self.discrete:
            return Categorical(output)
        if self.noise_std:
            return Gaussian(jnp.tanh(output), jnp.log(self.noise_std))
        low, high = LOG_STD_RANGE
        fraction = nn.sigmoid(2 + nn.Dense(self.action_dim, name="spread")(hidden))
        return Gaussian(jnp.tanh(output), low + (high - low) * fraction)

    def _make_input_layer(self, name: str, gain: float) -> nn.Module:
        if self.input_gain is None:
            return Dense(self.hidden_dim, hidden=True, name=name)
        kernel_init = nn.initializers.variance_scaling(gain**2, "fan_in", "normal")
        return nn.Dense(self.hidden_dim, kernel_init=kernel_init, name=name)


class BilinearBehaviour(nn.Module):
    """Maps features [..., D] and scalar commands [..., K] to unbounded mean actions [..., K, A].

    The action is linear in the command, so K commands share one pass through the body.
    """

    hidden_dim: int
    action_dim: int

    @nn.compact
    def __call__(self, features: Array, command: Array) -> Array:
        hidden = nn.relu(MLP((self.hidden_dim, self.hidden_dim), name="body")(features))
        head = Dense(2 * self.action_dim, kernel_init=nn.initializers.zeros, name="action")
        offset, slope = jnp.split(head(hidden)[..., None, :], 2, axis=-1)
        return offset + command[..., None] * slope
