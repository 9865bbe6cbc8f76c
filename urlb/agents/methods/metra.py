"""Metric-Aware Abstraction, and Lipschitz-constrained Skill Discovery."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

import jax
import jax.numpy as jnp
import optax
from jax import Array

from urlb.agents import MLP, Batch, Context, Learner, Metrics, Scalar, Setting, SkillExplorer
from urlb.agents.ddpg import State
from urlb.agents.knn import l2_normalize, safe_norm


@dataclass(frozen=True)
class METRA(SkillExplorer):
    """Rewards moving along the skill in a space of temporal distances (Park et al., 2024)."""

    one_step_model: ClassVar[bool] = True

    skill_dim: int = 4
    constraint: Literal["temporal", "lipschitz"] = "temporal"
    """What bounds distances in the representation: the steps between two states (METRA), or
    their Euclidean distance (LSD: Park et al., 2022)."""
    initial_multiplier: float = 30.0
    """The initial Lagrange multiplier of the temporal constraint."""
    slack: float = 1e-3
    """A step that meets the temporal constraint by more than this gains nothing further."""

    def validate(self, setting: Setting) -> None:
        super().validate(setting)
        if self.constraint == "temporal" and min(self.initial_multiplier, self.slack) <= 0:
            raise ValueError("initial_multiplier and slack must be positive")

    def draw_skill(self, key: Array, context: Context) -> Array:
        return l2_normalize(jax.random.normal(key, (self.skill_dim,)))

    def candidates(self, count: int) -> Array:
        return l2_normalize(jax.random.normal(jax.random.key(0), (count, self.skill_dim)))

    def init_model(self, key: Array, example: Batch, setting: Setting) -> Learner:
        """Its memory is log(lambda) or, for LSD, each kernel's leading right singular vector."""
        key, dual_key = jax.random.split(key)
        network = MLP((setting.hidden_dim, setting.hidden_dim, self.skill_dim))
        adam = optax.adam(setting.learning_rate)
        model = Learner.create(key, network, adam, example.obs)
        if self.constraint == "lipschitz":  # The kernels are orthogonal, so any row is one.
            vectors = {name: l2_normalize(x["kernel"][0]) for name, x in model.params.items()}
            return model.replace(memory=vectors)
        log_multiplier = Scalar(math.log(self.initial_multiplier))
        return model.replace(memory=Learner.create(dual_key, log_multiplier, adam))

    def embed_states(self, model: Learner, obs: Array) -> Array:
        """phi(s), [B, Z]."""
        if self.constraint == "lipschitz":
            params = {
                name: {**x, "kernel": x["kernel"] / safe_norm(x["kernel"] @ model.memory[name])}
                for name, x in model.params.items()
            }
            model = model.replace(params=params)
        return model(obs)

    def compute_displacement(self, model: Learner, batch: Batch) -> Array:
        return self.embed_states(model, batch.next_obs) - self.embed_states(model, batch.obs)

    def loss(self, model: Learner, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        displacement = self.compute_displacement(model, batch)
        alignment = (displacement * batch.skill).sum(axis=-1).mean()
        if self.constraint == "lipschitz":
            return -alignment, {}
        # The released code averages over dimensions, so the bound is sqrt(Z), not the paper's 1.
        margin = jnp.minimum(1 - (displacement**2).mean(axis=-1), self.slack).mean()
        multiplier = jnp.exp(model.memory())
        metrics = {"alignment": alignment, "margin": margin, "multiplier": multiplier}
        return -(alignment + multiplier * margin), metrics

    def fit(self, state: State, batch: Batch, key: Array) -> tuple[State, Batch, Metrics]:
        state, features, metrics = super().fit(state, batch, key)
        model = state.model
        if self.constraint == "lipschitz":  # One power iteration
            memory = {
                name: l2_normalize(x["kernel"] @ model.memory[name] @ x["kernel"])
                for name, x in model.params.items()
            }
        else:
            memory, _ = model.memory.descend(lambda dual: (dual() * metrics["margin"], {}))
        return state.replace(model=model.replace(memory=memory)), features, metrics

    def reward(self, model: Learner, batch: Batch, key: Array) -> tuple[Array, object]:
        # r = (phi(s') - phi(s)) . z
        return (self.compute_displacement(model, batch) * batch.skill).sum(axis=-1), model.memory

    def infer_finetune_skill(self, model: Learner, batch: Batch, key: Array) -> Array:
        """The direction of the least-squares w in phi(s') . w + b = r.

        Discounted displacements telescope, so the policy of skill z also maximises phi(s') . z.
        """
        features = self.embed_states(model, batch.next_obs)
        centred = features - features.mean(axis=0)
        # Subtracting one reward, unlike the mean, makes constant rewards exactly zero.
        with jax.default_matmul_precision("highest"):
            return l2_normalize(jnp.linalg.lstsq(centred, batch.reward - batch.reward[0])[0])
