"""A replay's images in the host's memory, for a device that is too small to hold them."""

import itertools
import weakref
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.experimental import io_callback

from urlb.agents import Replay
from urlb.agents.frame_buffer import FrameBuffer
from urlb.benchmark.training.compiled_agent import CompiledAgent

# Compiled code outlives a run, so it refers to the run's array by id.
_ARRAYS: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()
_ARRAY_IDS = itertools.count()


def make_replay(compiled: CompiledAgent) -> tuple[Replay, list[np.ndarray]]:
    """The replay is usable while the caller keeps the arrays. They take memory as they fill."""
    template = compiled.make_replay.eval_shape().frames
    arrays = {
        next(_ARRAY_IDS): np.zeros(template.stored.shape[-5:], np.uint8)
        for _ in range(compiled.run_count)
    }
    _ARRAYS.update(arrays)
    array_ids = compiled.squeeze_single_run(np.array(list(arrays), np.int32))
    episode_ids = jnp.zeros_like(template.episode_ids)
    frames = HostFrameBuffer(
        jnp.asarray(array_ids), episode_ids, template.depth, template.stored.shape[-3:]
    )
    replay = jax.jit(lambda: compiled.make_replay().replace(frames=None))()
    return replay.replace(frames=frames), list(arrays.values())


class HostFrameBuffer(FrameBuffer):
    """`stored` is the array's id. `put` returns it anew, so that each `get` waits for it."""

    frame_shape: tuple[int, ...] = struct.field(pytree_node=False)

    def put(self, slot: Array, frames: Array) -> Self:
        # JAX copies an argument of over 100 kB on another thread, and a worker has only one.
        def put_frame(time: Array, array_id: Array) -> Array:
            template = jax.ShapeDtypeStruct((), np.int32)
            return io_callback(_write_frame, template, array_id, slot, time, frames[time])

        return self.replace(stored=jax.lax.fori_loop(0, len(frames), put_frame, self.stored))

    def get(self, slot: Array, time: Array) -> Array:
        shape = *np.broadcast_shapes(slot.shape, time.shape), *self.frame_shape
        template = jax.ShapeDtypeStruct(shape, np.uint8)
        return jax.pure_callback(
            _read_frames, template, self.stored, slot, time, vmap_method="sequential"
        )


def _write_frame(array_id: Array, slot: Array, time: Array, frame: Array) -> np.ndarray:
    _ARRAYS[int(array_id)][int(slot) : int(slot) + 1, int(time)] = np.asarray(frame)
    return np.asarray(array_id)


def _read_frames(array_id: Array, slot: Array, time: Array) -> np.ndarray:
    return _ARRAYS[int(array_id)][np.asarray(slot), np.asarray(time)]
