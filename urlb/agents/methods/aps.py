"""Active Pretraining with Successor features."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from urlb.agents import MLP, Batch, Context, Learner, Metrics, Replay, Setting, SkillExplorer
from urlb.agents.ddpg import Carry, State
from urlb.agents.interface import finetune_only
from urlb.agents.knn import (
    compute_particle_reward,
    knn_distances,
    l2_normalize,
    safe_norm,
    validate_knn_k,
)
from urlb.agents.networks.encoder import encode_batch, random_shift
from urlb.agents.networks.layers import Critic
from urlb.agents.normalization import EPSILON, RunningMeanStd


class SuccessorCritic(Critic):
    def value(self, output: Array, skill: Array) -> Array:
        return (output * skill).sum(axis=-1)  # Q = z . psi


class ExtraState(NamedTuple):
    moments: RunningMeanStd
    task: Array
    """The latest fit to the reward, [Z]; zeros before the first."""


@dataclass(frozen=True)
class APS(SkillExplorer):
    """Rewards entropy, and features aligned with a task vector (Liu & Abbeel, 2021)."""

    skill_dim: int = 10
    skill_steps: int = 5
    knn_k: int = 12
    """Neighbours in the entropy estimate."""
    knn_clip: float = 1e-4
    """Normalised distances below this give no reward."""
    fit_rows: int = finetune_only(4096)
    """Transitions that the task vector is fitted to. The fits start after as many frames."""

    def validate(self, setting: Setting) -> None:
        super().validate(setting)
        validate_knn_k(self.knn_k, setting)
        if self.skill_steps < 1 or self.fit_rows < self.skill_dim:
            raise ValueError("skill_steps must be at least 1, and fit_rows at least skill_dim")

    def draw_skill(self, key: Array, context: Context) -> Array:
        return l2_normalize(jax.random.normal(key, (self.skill_dim,)))

    def finetune_skill(self, state: State, key: Array, context: Context) -> Array:
        task = state.model.memory.task
        return jnp.where(task.any(), task, self.draw_skill(key, context))

    def resample_skill(self, state: State, carry: Carry, key: Array, context: Context) -> Carry:
        carry, task = super().resample_skill(state, carry, key, context), state.model.memory.task
        if context.setting.pretraining or context.setting.action_repeat == 1:
            return carry
        is_fit_step = task.any() & (context.step % self.get_fit_interval(context.setting) == 0)
        return carry.replace(skill=jnp.where(is_fit_step, task, carry.skill))

    def get_fit_interval(self, setting: Setting) -> int:
        """The steps between two fits. The released code counts this period in frames."""
        return max(self.skill_steps // setting.action_repeat, 1)

    def candidates(self, count: int) -> Array:
        return l2_normalize(jax.random.normal(jax.random.key(0), (count, self.skill_dim)))

    def make_critic(self, setting: Setting) -> Critic:
        return SuccessorCritic(setting.hidden_dim, self.skill_dim, setting.pixels)

    def init_model(self, key: Array, example: Batch, setting: Setting) -> Learner:
        features = MLP((setting.hidden_dim, setting.hidden_dim, self.skill_dim))
        memory = ExtraState(RunningMeanStd.create(), jnp.zeros(self.skill_dim))
        adam = optax.adam(setting.learning_rate)
        return Learner.create(key, features, adam, example.obs, memory=memory)

    def loss(self, model: Learner, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        return -(batch.skill * l2_normalize(model(batch.next_obs))).sum(axis=-1).mean(), {}

    def reward(self, model: Learner, batch: Batch, key: Array) -> tuple[Array, ExtraState]:
        features = model(batch.next_obs)  # [B, Z]
        distances = knn_distances(features, self.knn_k)
        moments = model.memory.moments.update(distances)
        entropy = compute_particle_reward(
            distances / jnp.maximum(moments.mean, EPSILON), self.knn_clip
        )
        alignment = (batch.skill * l2_normalize(features)).sum(axis=-1)
        return entropy + alignment, model.memory._replace(moments=moments)

    def end_block(self, state: State, key: Array, replay: Replay, context: Context) -> State:
        """In fine-tuning, refits the task if a skill will be chosen before the next block ends."""
        setting, memory = context.setting, state.model.memory
        if setting.pretraining or self.uses_sweep(setting):
            return state
        steps_to_fit, first_fit_step = (
            -context.step % self.get_fit_interval(setting),
            self.fit_rows // setting.action_repeat,
        )
        due = (steps_to_fit < setting.schedule.block_steps) & (
            context.step + steps_to_fit > first_fit_step
        )

        def refit_task() -> Array:
            batch = self.sample(key, replay, self.fit_rows, setting)
            images = random_shift(jax.random.fold_in(key, 1), batch)
            return fit_task(state.model, encode_batch(state.encoder, images))

        task = jax.lax.cond(due, refit_task, lambda: memory.task)
        return state.replace(model=state.model.replace(memory=memory._replace(task=task)))


def fit_task(model: Learner, batch: Batch) -> Array:
    """The direction of the least-squares w in phi(s) / |phi(s)| . w = R, or else the old one."""
    with jax.default_matmul_precision("highest"):
        weights = jnp.linalg.lstsq(l2_normalize(model(batch.obs)), batch.reward)[0]
    is_valid = jnp.isfinite(weights).all() & (safe_norm(weights) >= 1e-12)
    return jnp.where(is_valid, l2_normalize(weights), model.memory.task)
