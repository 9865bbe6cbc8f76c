"""Exploration by disagreement."""

from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from urlb.agents import Batch, Explorer, Learner, Metrics, Setting
from urlb.agents.knn import safe_norm
from urlb.agents.networks.layers import Dense


class Ensemble(nn.Module):
    """Forward models. Calling it returns their predictions [E, B, D]."""

    size: int
    hidden_dim: int

    @nn.compact
    def __call__(self, obs: Array, action: Array) -> Array:
        inputs = jnp.concatenate([obs, action], axis=-1)
        predictions = []
        for index in range(self.size):
            hidden = nn.relu(_apply_layer(inputs, self.hidden_dim, True, f"member{index}_fc0"))
            predictions.append(_apply_layer(hidden, obs.shape[-1], False, f"member{index}_fc1"))
        return jnp.stack(predictions)


def _apply_layer(inputs: Array, width: int, hidden: bool, name: str) -> Array:
    # Unlike the other nets, these keep PyTorch's default initialisation in the released code.
    bound = inputs.shape[-1] ** -0.5

    def uniform(key: Array, shape: tuple[int, ...], dtype: jnp.dtype) -> Array:
        return jax.random.uniform(key, shape, dtype, -bound, bound)

    return Dense(width, hidden, kernel_init=uniform, bias_init=uniform, name=name)(inputs)


@dataclass(frozen=True)
class Disagreement(Explorer):
    """Rewards the variance of an ensemble's predictions (Pathak et al., 2019)."""

    num_models: int = 5
    """Forward models in the ensemble."""

    def validate(self, setting: Setting) -> None:
        super().validate(setting)
        if self.num_models < 2:
            raise ValueError(f"a variance needs num_models of at least 2, not {self.num_models}")

    def init_model(self, key: Array, example: Batch, setting: Setting) -> Learner:
        ensemble = Ensemble(self.num_models, setting.hidden_dim)
        adam = optax.adam(setting.learning_rate)
        return Learner.create(key, ensemble, adam, example.obs, example.action)

    def loss(self, model: Learner, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        return safe_norm(model(batch.obs, batch.action) - batch.next_obs).mean(), {}

    def reward(self, model: Learner, batch: Batch, key: Array) -> tuple[Array, None]:
        return model(batch.obs, batch.action).var(axis=0, ddof=1).mean(axis=-1), None
