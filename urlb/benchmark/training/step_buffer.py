"""What passes from one step to the next, packed into one array that the host reads and writes.

Each array that crosses between Python and a compiled function costs microseconds, which add up
to more than a small policy's arithmetic. One array in and one out is the minimum.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


class StepState(NamedTuple):
    next_obs: Array
    reward: Array
    discount: Array
    last: Array
    in_bounds: Array
    action: Array
    obs: Array
    step: Array
    episode_step: Array
    key_data: Array
    carry: Any


class Packer:
    """Packs pytrees shaped like `template` into int32 vectors, without changing a bit."""

    def __init__(self, template: Any) -> None:
        self._leaves, self._structure = jax.tree.flatten(jax.eval_shape(lambda: template))
        sizes = [leaf.size * _get_storage_dtype(leaf).itemsize // 4 for leaf in self._leaves]
        self._ends = np.cumsum(sizes)
        self.int32_count = int(self._ends[-1])

    def pack(self, tree: Any) -> Array:
        pairs = zip(jax.tree.leaves(tree), self._leaves, strict=True)
        stored = [jnp.asarray(leaf, _get_storage_dtype(shape)).ravel() for leaf, shape in pairs]
        return jnp.concatenate([leaf.view(jnp.int32) for leaf in stored])

    def unpack(self, packed: Array) -> Any:
        return jax.tree.unflatten(
            self._structure,
            [
                part.view(_get_storage_dtype(leaf)).astype(leaf.dtype).reshape(leaf.shape)
                for part, leaf in zip(jnp.split(packed, self._ends[:-1]), self._leaves, strict=True)
            ],
        )

    def view(self, rows: np.ndarray) -> Any:
        """Returns a pytree of writable views [N, ...] of `rows` [N, int32_count]."""
        parts = np.split(rows, self._ends[:-1], axis=1)
        return jax.tree.unflatten(
            self._structure,
            [
                part.view(_get_storage_dtype(leaf)).reshape(len(rows), *leaf.shape, copy=False)
                for part, leaf in zip(parts, self._leaves, strict=True)
            ],
        )


def _get_storage_dtype(leaf: Any) -> np.dtype:
    """Bytes that fill whole int32 values stay bytes, which makes an image a quarter of the size."""
    if leaf.dtype.itemsize == 4 or (leaf.dtype == np.uint8 and leaf.size % 4 == 0):
        return leaf.dtype
    return np.dtype(np.float32 if jnp.issubdtype(leaf.dtype, jnp.floating) else np.int32)


class StepBuffer:
    """The packed `StepState` of every environment, in host memory."""

    def __init__(self, packer: Packer, packed: Any, hides_reward: bool) -> None:
        self.packed = np.array(packed)
        """In the shape that the compiled functions take."""
        self.rows = self.packed.reshape(-1, packer.int32_count)
        """The same memory, with a row for each environment."""
        self.fields: Any = packer.view(self.rows)
        """The same memory, as a `StepState` of arrays with a row for each environment."""
        self._hides_reward = hides_reward

    def record_outcome(self, observation: Any, reward: Any, terminated: Any, last: Any) -> None:
        """This is the only way for a reward to reach an agent."""
        fields = self.fields
        fields.next_obs[:] = observation
        fields.reward[:] = 0 if self._hides_reward else reward
        fields.discount[:] = np.logical_not(terminated)
        fields.last[:] = last
