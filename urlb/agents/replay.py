"""The replay buffer: finished episodes on the device, and ways to sample them."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from urlb.agents.frame_buffer import FrameBuffer


class Trajectory(struct.PyTreeNode):
    """Up to T consecutive steps. Entries past `length` are padding."""

    obs: Array  # [..., T + 1, D]
    action: Array  # [..., T, A]
    reward: Array  # [..., T]
    discount: Array  # [..., T]; 0 where the episode terminated
    carry: Any  # [..., T, ...]; as `act` returned it with the action
    length: Array  # [...]

    @property
    def mask(self) -> Array:
        """[..., T]; False for padding."""
        return jnp.arange(self.reward.shape[-1]) < self.length[..., None]

    def compute_n_step_return(self, discount: float) -> tuple[Array, Array]:
        """The discounted sum of the rewards, and the discount of the last observation's value."""
        reward, scale = jnp.zeros(self.length.shape), jnp.ones(self.length.shape)
        for index in range(self.reward.shape[-1]):
            is_valid = index < self.length
            reward += jnp.where(is_valid, scale * self.reward[..., index], 0)
            scale *= jnp.where(is_valid, discount * self.discount[..., index], 1)
        return reward, scale


class Batch(struct.PyTreeNode):
    """n-step transitions."""

    obs: Array  # [B, D]
    action: Array  # [B, A]
    reward: Array  # [B]; the discounted sum over the n steps
    discount: Array  # [B]; what the value of `next_obs` is multiplied by
    next_obs: Array  # [B, D]; n steps on
    carry: Any
    window: Trajectory | None = None
    """The n steps themselves, [B, n, ...], if they were requested."""

    @property
    def skill(self) -> Array:
        """[B, Z], for agents on the DDPG backbone. Z is 0 if they have no skills."""
        return self.carry.skill

    def select_step(self, index: Array | int, discount: float) -> "Batch":
        """The one-step transitions at `index` of `window`, each with its first step's carry."""
        assert self.window is not None
        obs, action, reward = self.window.obs, self.window.action, self.window.reward
        scale = discount * self.window.discount[:, index]
        return Batch(
            obs[:, index], action[:, index], reward[:, index], scale, obs[:, index + 1], self.carry
        )


class Replay(struct.PyTreeNode):
    """A ring buffer with one slot per episode."""

    episodes: Trajectory  # [slots, ...]
    earned: Array  # [slots, T + 1]; the cumulative reward before each step
    added: Array  # The number of episodes added so far
    frames: FrameBuffer | None = None
    """Holds the observations if they are images, and `episodes.obs` then has no entries."""

    @classmethod
    def empty(cls, capacity: int, episode: Trajectory) -> Self:
        """A replay for episodes shaped like `episode`."""
        frames = None
        if episode.obs.ndim > 2:
            frames, episode = FrameBuffer.empty(capacity, episode.obs), _drop_obs(episode)
        episodes = jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape), x.dtype), episode)
        return cls(
            episodes, jnp.zeros((capacity, len(episode.obs))), jnp.zeros((), jnp.int32), frames
        )

    @property
    def capacity(self) -> int:
        return len(self.episodes.length)

    @property
    def size(self) -> Array:
        """The number of stored episodes, which fill the first slots."""
        return jnp.minimum(self.added, self.capacity)

    @property
    def returns(self) -> Array:
        """Each slot's return; minus infinity for an empty one."""
        return jnp.where(jnp.arange(self.capacity) < self.size, self.earned[:, -1], -jnp.inf)

    def add(self, episode: Trajectory, keeps: str = "newest") -> Self:
        """A full replay evicts the oldest episode or, with `keeps="best"`, the lowest return.

        An episode of no steps changes nothing.
        """
        earned = jnp.cumulative_sum(episode.reward * episode.mask, include_initial=True)
        slot, accepted = self.added % self.capacity, episode.length > 0
        if keeps == "best":
            slot, accepted = self.returns.argmin(), accepted & (earned[-1] >= self.returns.min())
        slot = jnp.where(accepted, slot, self.capacity)  # An index past the end is dropped.
        frames = self.frames
        if frames:
            frames, episode = frames.add(slot, self.added + 1, episode.obs), _drop_obs(episode)
        episodes, earned = jax.tree.map(
            lambda buffer, value: buffer.at[slot].set(value, mode="drop"),
            (self.episodes, self.earned),
            (episode, earned),
        )
        added = self.added + (episode.length > 0)
        return self.replace(episodes=episodes, earned=earned, added=added, frames=frames)

    def get_obs(self, slot: Array, time: Array) -> Array:
        return (
            self.frames.get_stacked_frames(slot, time)
            if self.frames
            else self.episodes.obs[slot, time]
        )

    def read(self, slot: Array, start: Array, num_steps: int) -> Trajectory:
        """`num_steps` from `start` [B] in `slot` [B]. Padding repeats the episode's last entry."""
        stored = self.episodes
        end = stored.length[slot]
        time = start[:, None] + jnp.arange(num_steps + 1)  # [B, T + 1]
        at_step = slot[:, None], jnp.minimum(time[:, :-1], end[:, None] - 1)
        return Trajectory(
            obs=self.get_obs(slot[:, None], jnp.minimum(time, end[:, None])),
            action=stored.action[at_step],
            reward=stored.reward[at_step],
            discount=stored.discount[at_step],
            carry=jax.tree.map(lambda x: x[at_step], stored.carry),
            length=jnp.minimum(end - start, num_steps),
        )

    def sample_start_indices(
        self, key: Array, batch_size: int, num_steps: int
    ) -> tuple[Array, Array]:
        """Uniform slots [B], and in each a uniform start [B] that leaves room for `num_steps`.

        A terminated episode may start anywhere, or its last actions would never be learned from.
        """
        bits = jax.random.bits(key, (2, batch_size))
        slot = _uniform_index(bits[0], self.size)
        length = self.episodes.length[slot]
        terminated = self.episodes.discount[slot, length - 1] == 0
        start_count = jnp.where(terminated, length, jnp.maximum(length - num_steps + 1, 1))
        return slot, _uniform_index(bits[1], start_count)

    def windows(self, key: Array, batch_size: int, num_steps: int) -> Trajectory:
        """Random sequences of consecutive steps, each within one episode."""
        return self.read(*self.sample_start_indices(key, batch_size, num_steps), num_steps)

    def transitions(
        self, key: Array, batch_size: int, n_step: int, discount: float, keep_window: bool = False
    ) -> Batch:
        """Random n-step transitions, shorter only where the episode ends."""
        slot, start = self.sample_start_indices(key, batch_size, n_step)
        window = self.read(slot, start, n_step)
        reward, scale = window.compute_n_step_return(discount)
        stored = self.episodes
        action, carry = jax.tree.map(lambda x: x[slot, start], (stored.action, stored.carry))
        obs, next_obs = self.get_obs(slot, start), self.get_obs(slot, start + window.length)
        return Batch(obs, action, reward, scale, next_obs, carry, window if keep_window else None)


def _drop_obs(episode: Trajectory) -> Trajectory:
    return episode.replace(obs=jnp.zeros((len(episode.obs), 0)))


def _uniform_index(bits: Array, limit: Array) -> Array:
    # The bias of a remainder is at most limit / 2**32, and `randint` samples twice to avoid it.
    return (bits % limit.astype(jnp.uint32)).astype(jnp.int32)
