"""The episodes of pretraining, kept in the agent's state for fine-tuning to learn from."""

import jax
import jax.numpy as jnp
from jax import Array

from urlb.agents import Replay, Setting
from urlb.agents.replay import Trajectory

CONSTANT_START_STD = 1e-3


def create_archive(setting: Setting, steps: int) -> Replay:
    max_steps = setting.episode_steps
    obs, action = (
        jnp.zeros((max_steps + 1, setting.obs_dim)),
        jnp.zeros((max_steps, setting.action_dim)),
    )
    episode = Trajectory(obs, action, jnp.zeros(max_steps), jnp.zeros(max_steps), (), jnp.int32(0))
    return Replay.empty(-(-steps // max_steps), episode)


def append_episodes(archive: Replay, replay: Replay) -> Replay:
    """Adds the episodes that the replay has gained since the last call."""
    episodes = replay.episodes.replace(carry=())

    def add(index: Array, archive: Replay) -> Replay:
        return archive.add(jax.tree.map(lambda x: x[index % replay.capacity], episodes))

    return jax.lax.fori_loop(archive.added, replay.added, add, archive)


def compute_observation_offset(archive: Replay, replay: Replay) -> Array:
    """Returns the offset [D] of the dimensions with one initial value in all archived episodes.

    An object at another position in the task would distinguish archived steps from new ones, and
    what the networks learn from the former would not transfer.
    """
    initial_obs = archive.episodes.obs[:, 0]  # [slots, D]
    is_stored = jnp.arange(archive.capacity)[:, None] < archive.size
    is_constant = (initial_obs.std(axis=0, where=is_stored) < CONSTANT_START_STD) & (
        archive.size > 1
    )
    return jnp.where(is_constant, replay.episodes.obs[0, 0] - initial_obs[0], 0)
