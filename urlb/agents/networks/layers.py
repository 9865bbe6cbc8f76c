"""Layers with URLB's initialisation, and the backbone's actor and critic."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from urlb.agents.networks.matmul import apply_dense
from urlb.agents.networks.parameters import FastParamModule

PIXEL_TRUNK_DIM = 50


class Dense(FastParamModule):
    """A layer on the concatenated inputs, at the protocol's precision."""

    width: int
    hidden: bool = False
    """Whether it feeds another layer, so that its output has that precision, not float32."""
    kernel_init: nn.initializers.Initializer = nn.initializers.orthogonal()
    bias_init: nn.initializers.Initializer = nn.initializers.zeros

    @nn.compact
    def __call__(self, *inputs: Array) -> Array:
        shape = sum(x.shape[-1] for x in inputs), self.width
        kernel = self.param("kernel", self.kernel_init, shape, jnp.float32)
        bias = self.param("bias", self.bias_init, (self.width,), jnp.float32)
        return apply_dense(inputs, kernel, bias, self.hidden)


class MLP(nn.Module):
    """Dense layers on the concatenated inputs, with ReLU between them and none after the last."""

    widths: Sequence[int]

    @nn.compact
    def __call__(self, *inputs: Array) -> Array:
        for index, width in enumerate(self.widths):
            x = Dense(width, hidden=index < len(self.widths) - 1, name=f"fc{index}")(*inputs)
            inputs = (nn.relu(x),)
        return x


class LayerNorm(FastParamModule, nn.LayerNorm):
    pass


class Trunk(nn.Module):
    """tanh(LayerNorm(Dense)) on the concatenated inputs."""

    width: int

    @nn.compact
    def __call__(self, *inputs: Array) -> Array:
        x = Dense(self.width, hidden=True, name="dense")(*inputs)
        x = LayerNorm(epsilon=1e-5, dtype=x.dtype, name="norm")(x)  # PyTorch's epsilon
        return jnp.tanh(x).astype(jnp.float32)


class Scalar(nn.Module):
    """One learned number, such as a dual variable or a temperature. It takes no input."""

    initial_value: float = 0.0

    @nn.compact
    def __call__(self) -> Array:
        return self.param("value", nn.initializers.constant(self.initial_value), ())


class Actor(nn.Module):
    """From pixels the trunk is narrow and the head has one more layer, as in the critic."""

    hidden_dim: int
    action_dim: int
    pixels: bool = False

    @nn.compact
    def __call__(self, obs: Array, skill: Array) -> Array:
        trunk_dim, hidden = _get_widths(self.hidden_dim, self.pixels)
        features = Trunk(trunk_dim, name="trunk")(obs, skill)
        return jnp.tanh(MLP((*hidden, self.action_dim), name="head")(features))


def _get_widths(hidden_dim: int, pixels: bool) -> tuple[int, tuple[int, ...]]:
    return (PIXEL_TRUNK_DIM, (hidden_dim, hidden_dim)) if pixels else (hidden_dim, (hidden_dim,))


class Critic(nn.Module):
    """Two Q heads on one trunk. From pixels the action joins after the trunk."""

    hidden_dim: int
    output_dim: int = 1
    pixels: bool = False

    @nn.compact
    def __call__(self, obs: Array, skill: Array, action: Array) -> tuple[Array, Array]:
        trunk_dim, hidden = _get_widths(self.hidden_dim, self.pixels)
        trunk = Trunk(trunk_dim, name="trunk")
        inputs = (trunk(obs, skill), action) if self.pixels else (trunk(obs, skill, action),)
        q1, q2 = (MLP((*hidden, self.output_dim), name=name)(*inputs) for name in ("q1", "q2"))
        return self.value(q1, skill), self.value(q2, skill)  # [B] each

    def value(self, output: Array, skill: Array) -> Array:
        return output.squeeze(-1)
