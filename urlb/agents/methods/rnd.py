"""Random Network Distillation."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from urlb.agents import MLP, Batch, Explorer, Learner, Metrics, Params, Setting
from urlb.agents.ddpg import State
from urlb.agents.networks.encoder import encode_batch, random_shift
from urlb.agents.normalization import RunningMeanStd


class ExtraState(NamedTuple):
    target: Params
    """The frozen random network."""
    moments: RunningMeanStd


@dataclass(frozen=True)
class RND(Explorer):
    """Rewards the error in predicting a fixed random network (Burda et al., 2019)."""

    scale: float = 1.0
    """Multiplies the reward."""
    obs_clip: float = 5.0
    """Bound on standardised observations."""

    def init_model(self, key: Array, example: Batch, setting: Setting) -> Learner:
        key, target_key = jax.random.split(key)
        network = MLP((setting.hidden_dim, setting.hidden_dim, setting.embedding_dim))
        memory = ExtraState(
            network.init(target_key, example.obs)["params"], RunningMeanStd.create()
        )
        adam = optax.adam(setting.learning_rate)
        return Learner.create(key, network, adam, example.obs, memory=memory)

    def init_encoder(self, key: Array, setting: Setting) -> Learner:
        """Its memory is the frozen random network's own encoder."""
        key, target_key = jax.random.split(key)
        target = super().init_encoder(target_key, setting)
        return super().init_encoder(key, setting).replace(memory=target.params)

    def encode_for_loss(self, state: State, batch: Batch, key: Array) -> Batch:
        """The predictor's input as `obs`, and the random network's as `next_obs`."""
        # We follow the released code: the first state, standardised by this batch alone.
        axes = tuple(range(batch.obs.ndim - 1))
        obs = (batch.obs - batch.obs.mean(axes)) / jnp.sqrt(batch.obs.var(axes) + 1e-5)
        obs = jnp.clip(obs, -self.obs_clip, self.obs_clip)
        target = state.encoder.replace(params=state.encoder.memory)
        return batch.replace(obs=state.encoder(obs), next_obs=target(obs))

    def encode_for_reward(
        self, state: State, batch: Batch, features: Batch, key: Array
    ) -> tuple[Batch, Batch]:
        for_reward, for_backbone = (random_shift(jax.random.fold_in(key, n), batch) for n in (1, 2))
        return self.encode_for_loss(state, for_reward, key), encode_batch(
            state.encoder, for_backbone
        )

    def compute_error(self, model: Learner, batch: Batch) -> Array:
        target = model.replace(params=model.memory.target)
        return ((target(batch.next_obs) - model(batch.obs)) ** 2).mean(axis=-1)  # [B]

    def loss(self, model: Learner, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        return self.compute_error(model, batch).mean(), {}

    def reward(self, model: Learner, batch: Batch, key: Array) -> tuple[Array, ExtraState]:
        error = self.compute_error(model, batch)
        moments = model.memory.moments.update(error)
        reward = self.scale * error / (jnp.sqrt(moments.var) + 1e-8)
        return reward, model.memory._replace(moments=moments)
