"""Behavior Contrastive Learning."""

from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from urlb.agents import MLP, Batch, Context, DiscreteSkillExplorer, Learner, Metrics, Setting
from urlb.agents.ddpg import State
from urlb.agents.knn import l2_normalize


class StateEmbedding(nn.Module):
    hidden_dim: int
    output_dim: int

    @nn.compact
    def __call__(self, obs: Array) -> Array:
        widths = self.hidden_dim, self.output_dim
        features = MLP((self.hidden_dim, *widths), name="features")(obs)
        return l2_normalize(MLP(widths, name="projector")(features))


@dataclass(frozen=True)
class BeCL(DiscreteSkillExplorer):
    """Rewards states that resemble those of the same skill and no others (Yang et al., 2023)."""

    temperature: float = 0.5
    """Divides the similarities in the contrastive loss."""
    fits_per_update: int = 3  # type: ignore[misc]
    """Gradient steps on the embedding in an update, each on a new batch."""

    def validate(self, setting: Setting) -> None:
        super().validate(setting)
        if self.temperature <= 0:
            raise ValueError(f"temperature must be positive, not {self.temperature}")

    def init_model(self, key: Array, example: Batch, setting: Setting) -> Learner:
        """Its memory is the one random skill that fine-tuning holds."""
        key, skill_key = jax.random.split(key)
        skill = jax.random.choice(skill_key, jnp.eye(self.skill_dim))
        network = StateEmbedding(setting.hidden_dim, self.skill_dim)
        adam = optax.adam(setting.learning_rate)
        return Learner.create(key, network, adam, example.obs, memory=skill)

    def finetune_skill(self, state: State, key: Array, context: Context) -> Array:
        return state.model.memory

    def loss(self, model: Learner, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        return -jnp.log(self.compute_positive_probability(model, batch)).mean(), {}

    def reward(self, model: Learner, batch: Batch, key: Array) -> tuple[Array, Array]:
        return self.compute_positive_probability(model, batch), model.memory

    def compute_positive_probability(self, model: Learner, batch: Batch) -> Array:
        """[B]; the softmax weight of each sample's positive among all other samples."""
        embeddings = model(batch.next_obs)
        is_self = jnp.eye(len(embeddings), dtype=bool)
        weights = jax.nn.softmax(embeddings @ embeddings.T / self.temperature, where=~is_self)
        # As in the released code, the one positive is the first other sample of the same skill,
        # or the first other sample if there is none.
        positive = jnp.where(is_self, -1, batch.skill @ batch.skill.T).argmax(axis=1)
        return (weights * jax.nn.one_hot(positive, len(weights))).sum(axis=1) + 1e-6
