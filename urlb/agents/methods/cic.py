"""Contrastive Intrinsic Control."""

from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from urlb.agents import MLP, Batch, Context, Learner, Metrics, Setting, SkillExplorer
from urlb.agents.ddpg import State
from urlb.agents.knn import compute_particle_reward, knn_distances, l2_normalize, validate_knn_k
from urlb.agents.normalization import EPSILON, RunningMeanStd

REFERENCE_BATCH_SIZE = 1024
"""The batch size of the released code, at which our loss equals its loss."""


class ContrastiveNetwork(nn.Module):
    """Embeds skills and transitions on one sphere."""

    widths: tuple[int, ...]

    def setup(self) -> None:
        self.state_net = MLP(self.widths)
        self.skill_net = MLP(self.widths)
        self.pair_net = MLP(self.widths)

    def __call__(self, batch: Batch) -> tuple[Array, Array]:
        pair = self.pair_net(self.embed(batch.obs), self.embed(batch.next_obs))
        return l2_normalize(self.skill_net(batch.skill)), l2_normalize(pair)

    def embed(self, obs: Array) -> Array:
        return self.state_net(obs)


@dataclass(frozen=True)
class CIC(SkillExplorer):
    """Rewards entropy in features that discriminate skills (Laskin et al., 2022)."""

    skill_dim: int = 64
    """Dimensions of a skill, and of each embedding."""
    temperature: float = 0.5
    """Divides the similarities in the contrastive loss."""
    knn_k: int = 16
    """Neighbours in the entropy estimate."""
    knn_clip: float = 5e-4
    """Normalised distances below this give no reward."""

    def validate(self, setting: Setting) -> None:
        super().validate(setting)
        validate_knn_k(self.knn_k, setting)
        if self.temperature <= 0:
            raise ValueError(f"temperature must be positive, not {self.temperature}")

    def draw_skill(self, key: Array, context: Context) -> Array:
        return jax.random.uniform(key, (self.skill_dim,))

    def finetune_skill(self, state: State, key: Array, context: Context) -> Array:
        return jnp.full(self.skill_dim, 0.5, jnp.float32)

    def has_constant_skill(self, setting: Setting) -> bool:
        # A subclass may choose skills in any way.
        return type(self) is CIC and not setting.pretraining and not self.uses_sweep(setting)

    def candidates(self, count: int) -> Array:
        return jnp.linspace(jnp.zeros(self.skill_dim), 1, count)

    def init_model(self, key: Array, example: Batch, setting: Setting) -> Learner:
        network = ContrastiveNetwork((setting.hidden_dim, setting.hidden_dim, self.skill_dim))
        adam = optax.adam(setting.learning_rate)
        return Learner.create(key, network, adam, example, memory=RunningMeanStd.create())

    def loss(self, model: Learner, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        skills, pairs = model(batch)
        matching = (skills * pairs).sum(axis=-1) / self.temperature  # [B]
        total = jnp.exp(skills @ pairs.T / self.temperature).sum(axis=-1)  # [B]
        # Unlike InfoNCE, the released code subtracts a self-similarity that no row holds. `total`
        # grows with the batch, so unless the constant does too, small batches collapse the loss.
        offset = jnp.exp(1 / self.temperature) * (len(total) / REFERENCE_BATCH_SIZE)
        total = jnp.maximum(total - offset, 1e-6) + 1e-6
        return (jnp.log(total) - matching).mean(), {}

    def reward(self, model: Learner, batch: Batch, key: Array) -> tuple[Array, RunningMeanStd]:
        # We follow the released code, which measures next states rather than transitions and
        # divides by the variance rather than the standard deviation.
        distances = knn_distances(model(batch.next_obs, method="embed"), self.knn_k)  # [B, k]
        moments = model.memory.update(distances)
        return compute_particle_reward(
            distances / jnp.maximum(moments.var, EPSILON), self.knn_clip
        ), moments
