"""Running statistics that rewards and observations are normalised with."""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from urlb.agents.replay import Replay

EPSILON = 1e-8
"""The minimum of a statistic that is divided by, since collapsed features would give 0 / 0."""
SAMPLE_SIZE = 4096
MIN_STD = 0.1


class RunningMeanStd(struct.PyTreeNode):
    mean: Array
    var: Array
    count: Array

    @classmethod
    def create(cls) -> Self:
        return cls(jnp.float32(0), jnp.float32(1), jnp.float32(1e-4))

    def update(self, values: Array, ddof: int = 1, where: Array | None = None) -> Self:
        """Merges in `values`, or those that the mask `where` of the same shape selects.

        The formula is Chan et al.'s. URLB takes the unbiased variance of `values`.
        """
        size = values.size if where is None else where.sum()
        count = self.count + size
        weight = size / count
        delta = values.mean(where=where) - self.mean
        var = (1 - weight) * (self.var + weight * delta**2)
        var += weight * values.var(ddof=ddof, where=where)
        return self.replace(mean=self.mean + weight * delta, var=var, count=count)


class ObservationNormalizer(struct.PyTreeNode):
    """Standardises observations by the warm-up's statistics, which are then frozen."""

    mean: Array
    std: Array
    frozen: Array

    @classmethod
    def create(cls, dim: int, frozen: bool = False) -> Self:
        return cls(jnp.zeros(dim), jnp.ones(dim), jnp.bool_(frozen))

    def __call__(self, obs: Array) -> Array:
        return (obs - self.mean) / self.std

    def fit_once(self, key: Array, replay: Replay) -> Self:
        def fit_statistics() -> ObservationNormalizer:
            obs = replay.windows(key, SAMPLE_SIZE, 1).obs[:, 0]
            std = jnp.maximum(obs.std(axis=0), MIN_STD)
            return self.replace(mean=obs.mean(axis=0), std=std, frozen=jnp.bool_(True))

        return jax.lax.cond(self.frozen, lambda: self, fit_statistics)
