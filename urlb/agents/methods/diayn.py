"""Diversity Is All You Need."""

from dataclasses import dataclass

import jax.numpy as jnp
import optax
from jax import Array

from urlb.agents import MLP, Batch, Learner, Metrics, Setting
from urlb.agents.skills import DiscreteSkillExplorer


@dataclass(frozen=True)
class DIAYN(DiscreteSkillExplorer):
    """Rewards states from which the skill can be predicted (Eysenbach et al., 2019)."""

    scale: float = 1.0
    """Multiplies the reward."""

    def init_model(self, key: Array, example: Batch, setting: Setting) -> Learner:
        discriminator = MLP((setting.hidden_dim, setting.hidden_dim, self.skill_dim))
        return Learner.create(key, discriminator, optax.adam(setting.learning_rate), example.obs)

    def loss(self, model: Learner, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        logits = model(batch.next_obs)  # [B, Z]
        accuracy = (logits.argmax(axis=-1) == batch.skill.argmax(axis=-1)).mean()
        return optax.softmax_cross_entropy(logits, batch.skill).mean(), {"accuracy": accuracy}

    def reward(self, model: Learner, batch: Batch, key: Array) -> tuple[Array, None]:
        # r = log q(z|s') - log p(z)
        cross_entropy = optax.softmax_cross_entropy(model(batch.next_obs), batch.skill)
        return self.scale * (jnp.log(self.skill_dim) - cross_entropy), None
