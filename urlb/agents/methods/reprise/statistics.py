"""The scale and autocorrelation of each observation dimension, and the novelty reward."""

from typing import Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from urlb.agents import Replay
from urlb.agents.knn import compute_particle_reward, knn_distances

SAMPLE_SIZE = 256
LAGS = 4, 32
"""In steps. Contact forces decorrelate within the first, and limb motion within the second."""
VARIANCE_FLOOR = 0.01
CLIP_LIMIT = 6


class ObservationStatistics(struct.PyTreeNode):
    mean: Array  # [D]
    var: Array  # [D]
    persistence: Array  # [2, D]; the autocorrelation at each lag, or 0 if that is negative

    @classmethod
    def create(cls, dim: int) -> Self:
        return cls(jnp.zeros(dim), jnp.ones(dim), jnp.ones((len(LAGS), dim)))

    def update(self, key: Array, replay: Replay, rate: Array) -> Self:
        """Moves by `rate` towards the statistics of a sample."""
        obs = replay.windows(key, SAMPLE_SIZE, max(LAGS)).obs  # [B, T + 1, D]
        first = obs[:, 0]
        change = jnp.stack([((obs[:, lag] - first) ** 2).mean(axis=0) for lag in LAGS])
        persistence = jnp.maximum(1 - change / (2 * first.var(axis=0) + 1e-6), 0)
        sample = self.replace(mean=first.mean(0), var=first.var(0), persistence=persistence)
        return optax.incremental_update(sample, self, rate)

    def standardize(self, obs: Array) -> Array:
        return jnp.clip(
            (obs - self.mean) * jax.lax.rsqrt(self.var + VARIANCE_FLOOR), -CLIP_LIMIT, CLIP_LIMIT
        )

    def __call__(self, obs: Array) -> Array:
        """The networks' input. Dimensions of low autocorrelation are damped, as mostly noise."""
        return self.standardize(obs) * (0.3 + self.persistence[0])

    def compute_novelty(self, obs: Array, k: int) -> Array:
        """Returns [B] in (0, 1), from k-NN distances over all dimensions and over slow ones.

        The first term rewards fast motion. The second rewards slowly changing features, such as
        the torso's orientation, which dozens of joint dimensions would otherwise outweigh.
        """

        def compute_knn_z_score(points: Array) -> Array:
            distance = compute_particle_reward(knn_distances(points, k), clip=0)
            return (distance - distance.mean()) / (distance.std() + 1e-6)

        points = self.standardize(obs)
        both = compute_knn_z_score(points) + compute_knn_z_score(points * self.persistence[1] ** 2)
        return nn.sigmoid(0.7 * both - 0.5)
