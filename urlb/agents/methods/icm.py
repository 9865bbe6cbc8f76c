"""The Intrinsic Curiosity Module."""

from dataclasses import dataclass

import flax.linen as nn
import jax.numpy as jnp
import optax
from jax import Array

from urlb.agents import MLP, Batch, Explorer, Learner, Metrics, Setting
from urlb.agents.knn import safe_norm


class Dynamics(nn.Module):
    """A forward and an inverse model. Calling it returns the error [B] of each."""

    hidden_dim: int

    @nn.compact
    def __call__(self, obs: Array, action: Array, next_obs: Array) -> tuple[Array, Array]:
        predicted_next_obs = MLP((self.hidden_dim, obs.shape[-1]), name="forward")(obs, action)
        predicted_action = jnp.tanh(
            MLP((self.hidden_dim, action.shape[-1]), name="inverse")(obs, next_obs)
        )
        # The released code takes plain norms, where the paper squares them.
        return safe_norm(next_obs - predicted_next_obs), safe_norm(action - predicted_action)


@dataclass(frozen=True)
class ICM(Explorer):
    """Rewards the prediction error of a forward model (Pathak et al., 2017)."""

    scale: float = 1.0
    """Multiplies the error inside the reward's logarithm."""

    def init_model(self, key: Array, example: Batch, setting: Setting) -> Learner:
        inputs = example.obs, example.action, example.next_obs
        return Learner.create(
            key, Dynamics(setting.hidden_dim), optax.adam(setting.learning_rate), *inputs
        )

    def loss(self, model: Learner, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        return compute_dynamics_loss(model, batch)

    def reward(self, model: Learner, batch: Batch, key: Array) -> tuple[Array, None]:
        forward_error, _ = model(batch.obs, batch.action, batch.next_obs)
        return jnp.log1p(self.scale * forward_error), None


def compute_dynamics_loss(model: Learner, batch: Batch) -> tuple[Array, Metrics]:
    forward, inverse = (error.mean() for error in model(batch.obs, batch.action, batch.next_obs))
    return forward + inverse, {"forward_error": forward, "inverse_error": inverse}
