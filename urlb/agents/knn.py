"""Norms, k-nearest-neighbour distances and the particle entropy reward, all safe at zero."""

import jax
import jax.numpy as jnp
from jax import Array

from urlb.agents.setting import Setting


def safe_norm(x: Array) -> Array:
    """The L2 norm along the last axis, with gradient 0 at 0 rather than NaN."""
    squared = (x * x).sum(axis=-1)
    return jnp.where(squared == 0, 0, jnp.sqrt(jnp.where(squared == 0, 1, squared)))


def l2_normalize(x: Array) -> Array:
    return x / jnp.maximum(safe_norm(x), 1e-12)[..., None]


def knn_distances(
    points: Array, k: int, references: Array | None = None, groups: Array | None = None
) -> Array:
    """Distances [B, k], ascending, from `points` [B, D] to the nearest `references` [N, D].

    Without `references` the points are each other's neighbours, and each is its own first.
    With `groups` [B], points of different groups are infinitely far apart.
    """
    others = points if references is None else references
    # Centring keeps |x|^2 + |y|^2 - 2xy from cancelling when features share a large offset.
    centre = points.mean(axis=0)
    x, y = points - centre, others - centre
    products = jnp.matmul(y, x.T, precision=jax.lax.Precision.HIGHEST)  # [N, B]
    squared = jnp.maximum((y * y).sum(axis=1)[:, None] + (x * x).sum(axis=1) - 2 * products, 0)
    if references is None:
        squared = jnp.where(jnp.eye(len(x), dtype=bool), 0, squared)
    if groups is not None:
        squared = jnp.where(groups[:, None] == groups, squared, jnp.inf)
    smallest = jax.lax.platform_dependent(
        squared,
        cpu=lambda values: _smallest_k(values, k),
        default=lambda values: -jax.lax.top_k(-values.T, k)[0],
    )
    return jnp.sqrt(smallest)


def _smallest_k(values: Array, k: int) -> Array:
    """The k smallest [B, k] of each column of `values` >= 0. Faster on a CPU than `top_k`."""

    def insert_row(smallest: Array, row: Array) -> tuple[Array, None]:
        previous = jnp.concatenate([jnp.zeros_like(smallest[:1]), smallest[:-1]])
        return jnp.minimum(smallest, jnp.maximum(previous, row)), None

    return jax.lax.scan(insert_row, jnp.full((k, values.shape[1]), jnp.inf), values)[0].T


def compute_particle_reward(distances: Array, clip: float) -> Array:
    """log(1 + mean distance beyond `clip`): each sample's term [B] of a particle entropy."""
    return jnp.log1p(jnp.maximum(distances - clip, 0).mean(axis=-1))


def validate_knn_k(k: int, setting: Setting) -> None:
    if not 2 <= k <= setting.batch_size:
        raise ValueError(f"knn_k must be between 2 and batch_size ({setting.batch_size}), not {k}")
