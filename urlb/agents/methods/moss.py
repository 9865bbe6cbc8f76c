"""Mixture Of SurpriseS."""

from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from urlb.agents import Batch, Context, Learner, Setting
from urlb.agents.knn import compute_particle_reward, knn_distances
from urlb.agents.methods.cic import CIC
from urlb.agents.normalization import EPSILON, RunningMeanStd


@dataclass(frozen=True)
class MOSS(CIC):
    """CIC whose positive skills seek surprise, and negative ones avoid it (Zhao et al., 2022)."""

    reward_before_update: ClassVar[bool] = True

    def draw_skill(self, key: Array, context: Context) -> Array:
        setting = context.setting
        mode_steps = int(setting.episode_steps / (1.5 if setting.domain == "jaco" else 2))
        mode = context.episode_step // mode_steps % 2
        return (1 - 2 * mode) * super().draw_skill(key, context)

    def uses_sweep(self, setting: Setting) -> bool:
        return super().uses_sweep(setting) or (not setting.pretraining and setting.domain != "jaco")

    def candidates(self, count: int) -> Array:
        return super().candidates(count) - 1

    def uses_random_warmup(self, setting: Setting) -> bool:
        return setting.pretraining

    def reward(self, model: Learner, batch: Batch, key: Array) -> tuple[Array, RunningMeanStd]:
        features, next_features = (
            model(obs, method="embed") for obs in (batch.obs, batch.next_obs)
        )
        distances = knn_distances(features, self.knn_k, references=next_features)  # [B, k]
        moments = model.memory.update(distances, ddof=0)
        # As in the released code, the divisor is the variance, not the standard deviation.
        scaled = (distances - moments.mean) / jnp.maximum(moments.var, EPSILON)
        sign = jnp.where(batch.skill.sum(axis=-1) < 0, -1, 1)  # A skill's sign is its mode.
        return sign * compute_particle_reward(scaled, self.knn_clip), moments
