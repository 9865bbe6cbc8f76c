"""The images of a replay. An observation stacks three frames, and each is stored once."""

from typing import Any, Self

import jax.numpy as jnp
from flax import struct
from jax import Array

RGB_CHANNELS = 3


class FrameBuffer(struct.PyTreeNode):
    """On the device. A subclass may keep them elsewhere, by replacing `put` and `get`."""

    stored: Any  # [slots, T + 1, H, W, 3]
    episode_ids: Array  # [slots]; counted from 1; 0 for an empty slot
    depth: int = struct.field(pytree_node=False)
    """Frames in an observation."""

    @classmethod
    def empty(cls, capacity: int, obs: Array) -> Self:
        """For episodes of observations like `obs` [T + 1, H, W, C]."""
        stored = jnp.zeros((capacity, *obs.shape[:-1], RGB_CHANNELS), obs.dtype)
        return cls(stored, jnp.zeros(capacity, jnp.int32), obs.shape[-1] // RGB_CHANNELS)

    def add(self, slot: Array, episode_id: Array, obs: Array) -> Self:
        episode_ids = self.episode_ids.at[slot].set(episode_id, mode="drop")
        return self.put(slot, obs[..., -RGB_CHANNELS:]).replace(episode_ids=episode_ids)

    def get_stacked_frames(self, slot: Array, time: Array) -> Array:
        """Observations [..., H, W, C], oldest frame first. An episode's first frame repeats."""
        times = (jnp.maximum(time - age, 0) for age in reversed(range(self.depth)))
        return jnp.concatenate([self.get(slot, earlier) for earlier in times], axis=-1)

    def put(self, slot: Array, frames: Array) -> Self:
        """A slot past the end is dropped."""
        return self.replace(stored=self.stored.at[slot].set(frames, mode="drop"))

    def get(self, slot: Array, time: Array) -> Array:
        return self.stored[slot, time]
