"""Constrained Ensemble exploration for unsupervised Skill Discovery."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from urlb.agents import Batch, Context, DiscreteSkillExplorer, Learner, Metrics, Setting, Trunk
from urlb.agents.ddpg import State
from urlb.agents.knn import compute_particle_reward, knn_distances, l2_normalize
from urlb.agents.methods import cic
from urlb.agents.methods.proto import run_sinkhorn, sample_categorical
from urlb.agents.networks.layers import Critic, Dense
from urlb.agents.normalization import EPSILON, RunningMeanStd

SINKHORN_ITERATIONS = {"quadruped": 5, "jaco": 4}
CONSTRAINT_WEIGHTS = {"jaco": 0.1}
"""The released code's values by domain. Other domains take Walker's, 6 and 1."""


def make_uniform_initializer(bound: float) -> nn.initializers.Initializer:
    return lambda key, shape, dtype=jnp.float32: jax.random.uniform(
        key, shape, dtype, -bound, bound
    )


class EnsembleHeads(nn.Module):
    """`count` MLPs of one output each. As released, a layer starts within 1 / sqrt(outputs)."""

    count: int
    hidden_dim: int

    @nn.compact
    def __call__(self, features: Array) -> Array:
        init, output_init = map(make_uniform_initializer, (self.hidden_dim**-0.5, 1))
        hidden = Dense(self.count * self.hidden_dim, True, init, init, name="hidden")(features)
        hidden = nn.relu(hidden).reshape(*features.shape[:-1], self.count, self.hidden_dim)
        kernel = self.param("kernel", output_init, (self.count, self.hidden_dim))
        return (hidden * kernel).sum(axis=-1) + self.param("bias", output_init, (self.count,))


class EnsembleCritic(Critic):
    """Returns two values for each skill, [B, Z] each, and does not read `skill`."""

    @nn.compact
    def __call__(self, obs: Array, skill: Array, action: Array) -> tuple[Array, Array]:
        features = Trunk(max(self.hidden_dim // 2, 1), name="trunk")(obs, action)
        q1, q2 = (EnsembleHeads(self.output_dim, self.hidden_dim, name=n) for n in ("q1", "q2"))
        return q1(features), q2(features)


class Prototypes(nn.Module):
    """Returns the similarities [B, Z] of features [B, Z] to Z prototypes."""

    @nn.compact
    def __call__(self, features: Array) -> Array:
        shape = 2 * features.shape[-1:]
        return l2_normalize(features) @ self.param("rows", nn.initializers.orthogonal(), shape).T


class ExtraState(NamedTuple):
    moments: RunningMeanStd
    prototypes: Learner
    constraint_weight: Array
    head_mask: Array
    """[B, Z]; the heads that each sample trains: its cluster's, or all of them in fine-tuning."""
    skill: Array
    """The one random skill that fine-tuning holds."""


@dataclass(frozen=True)
class CeSD(DiscreteSkillExplorer, cic.CIC):
    """Gives each skill a cluster of states to explore, and its own critic (Bai et al., 2024)."""

    takes_pixels: ClassVar[bool] = False

    skill_dim: int = 16
    """The number of skills, clusters and pairs of Q heads, and the dimensions of an embedding."""
    knn_k: int = 16
    """Neighbours in the entropy estimate, at a batch size of 1024. It scales with the batch."""
    prototype_temperature: float = 0.1
    """Divides the similarities to prototypes."""
    constraint_scale: float = 1.0
    """Multiplies the reward for clusters that hold few samples of other skills."""

    def validate(self, setting: Setting) -> None:
        super().validate(setting)
        if (value := self.prototype_temperature) <= 0:
            raise ValueError(f"prototype_temperature must be positive, not {value}")

    def make_critic(self, setting: Setting) -> Critic:
        return EnsembleCritic(setting.hidden_dim, self.skill_dim)

    def init_model(self, key: Array, example: Batch, setting: Setting) -> Learner:
        model_key, prototype_key, skill_key = jax.random.split(key, 3)
        model = super().init_model(model_key, example, setting)
        memory = ExtraState(
            model.memory,
            Learner.create(prototype_key, Prototypes(), model.optimizer, example.skill),
            jnp.float32(self.constraint_scale * CONSTRAINT_WEIGHTS.get(setting.domain, 1)),
            jnp.ones_like(example.skill),
            jax.random.choice(skill_key, jnp.eye(self.skill_dim)),
        )
        return model.replace(memory=memory)

    def finetune_skill(self, state: State, key: Array, context: Context) -> Array:
        return state.model.memory.skill

    def reward(self, model: Learner, batch: Batch, key: Array) -> tuple[Array, ExtraState]:  # type: ignore[override]
        memory, features = model.memory, model(batch.next_obs, method="embed")
        logits = memory.prototypes(features) / self.prototype_temperature
        clusters = sample_categorical(key, jax.nn.softmax(logits))  # [B]
        membership = jax.nn.one_hot(clusters, self.skill_dim)  # [B, Z]
        # Counts are scaled to the batch. Otherwise no cluster of a small batch would be rewarded.
        batch_fraction = len(features) / cic.REFERENCE_BATCH_SIZE
        k = max(round(self.knn_k * batch_fraction), 2)
        distances = knn_distances(features, k, groups=clusters)  # [B, k]
        is_rewarded = membership.sum(axis=0) > k  # [Z]

        def merge_cluster(old: RunningMeanStd, index: Array) -> tuple[RunningMeanStd, Array]:
            new = old.update(distances, where=jnp.tile((clusters == index)[:, None], k))
            new = optax.tree.where(is_rewarded[index], new, old)
            return new, jnp.maximum(new.var, EPSILON)

        moments, variances = jax.lax.scan(merge_cluster, memory.moments, jnp.arange(self.skill_dim))
        entropy = compute_particle_reward(distances / variances[clusters, None], self.knn_clip)
        other_skill_counts = (membership * (1 - batch.skill)).sum(axis=0) / batch_fraction  # [Z]
        reward = entropy + memory.constraint_weight / (1 + other_skill_counts[clusters])
        reward = jnp.where(is_rewarded[clusters], reward, 0)
        return reward, memory._replace(moments=moments, head_mask=membership)

    def relabel(
        self, state: State, batch: Batch, key: Array, context: Context
    ) -> tuple[State, Batch, Metrics]:
        """Also steps the prototypes, which the released code does after they have clustered."""
        state, batch, metrics = super().relabel(state, batch, key, context)
        if not context.setting.pretraining:
            return state, batch, metrics
        model, iterations = state.model, SINKHORN_ITERATIONS.get(context.setting.domain, 6)
        features = [model(obs, method="embed") for obs in (batch.obs, batch.next_obs)]

        def prototype_loss(prototypes: Learner) -> tuple[Array, Metrics]:
            logits, next_logits = (prototypes(x) / self.prototype_temperature for x in features)
            assignments = run_sinkhorn(jax.lax.stop_gradient(next_logits), iterations)
            return optax.softmax_cross_entropy(logits, assignments).mean(), {}

        prototypes, losses = model.memory.prototypes.descend(prototype_loss)
        prototypes = prototypes.replace(params=jax.tree.map(l2_normalize, prototypes.params))
        model = model.replace(memory=model.memory._replace(prototypes=prototypes))
        return state.replace(model=model), batch, metrics | {"prototypes/loss": losses["loss"]}

    def critic_loss(
        self, critic: Learner, state: State, batch: Batch, noise: Array
    ) -> tuple[Array, Metrics]:
        next_value = self.compute_next_value(critic, state, batch, noise)  # [B, Z]
        target = batch.reward[:, None] + batch.discount[:, None] * next_value
        q1, q2 = critic(batch.obs, batch.skill, batch.action)
        mask = state.model.memory.head_mask
        loss = (mask * ((q1 - target) ** 2 + (q2 - target) ** 2)).mean()
        return loss, {"target": jnp.average(target, weights=mask)}

    def actor_loss(
        self, actor: Learner, critic: Learner, batch: Batch, noise: Array
    ) -> tuple[Array, Metrics]:
        action = self.add_clipped_noise(actor(batch.obs, batch.skill), noise)
        return -(batch.skill * jnp.minimum(*critic(batch.obs, batch.skill, action))).mean(), {}

    def transfer(self, fresh: State, pretrained: State) -> State:
        memory = pretrained.model.memory._replace(head_mask=fresh.model.memory.head_mask)
        model = pretrained.model.replace(memory=memory)
        return super().transfer(fresh, pretrained).replace(model=model)
