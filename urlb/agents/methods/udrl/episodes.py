"""The paper's commands: the return and the length of the best episodes."""

import dataclasses
import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from urlb.agents import Context, Metrics, Replay, Schedule, Setting
from urlb.agents.methods.udrl.commands import Command, CommandBatch, CommandGenerator


class TopEpisodeStatistics(NamedTuple):
    """Of the best episodes in the replay."""

    mean_return: Array
    std_return: Array
    mean_length: Array


@dataclass(frozen=True)
class Episodes(CommandGenerator):
    return_scale: float
    horizon_scale: float
    replay_episodes: int
    """The replay keeps this many, of the highest returns."""
    best_episodes: int
    """The paper's `last_few`: how many of them commands are sampled from."""
    round_steps: int
    round_updates: int
    trailing: bool = True
    """Whether every example runs to its episode's end, which delayed rewards need."""
    partial_share: float = 0.0
    """The fraction of examples that end anywhere even so. They suit dense rewards."""
    most_return: float = math.inf
    """The maximum return in a command."""
    most_steps: float = math.inf
    """The maximum horizon in a command."""
    input_gain: float | None = None

    def schedule(self, setting: Setting) -> Schedule:
        return dataclasses.replace(
            setting.schedule,
            block_steps=self.round_steps,
            block_updates=self.round_updates,
            replay_steps=self.replay_episodes * setting.episode_steps,
            keeps="best",
        )

    def init(self, key: Array, setting: Setting) -> TopEpisodeStatistics:
        return TopEpisodeStatistics(jnp.float32(0), jnp.float32(0), jnp.float32(1))

    def init_command(self) -> Command:
        return _make_return_command(jnp.float32(0), jnp.float32(1))

    def make_inputs(
        self, command_state: TopEpisodeStatistics, obs: Array, command: Command
    ) -> tuple[Array, Array]:
        scaled = self.return_scale * command.reward, self.horizon_scale * command.horizon
        return obs, jnp.stack(scaled, axis=-1)

    def sample_command(
        self, command_state: TopEpisodeStatistics, key: Array, obs: Array, context: Context
    ) -> Command:
        # Exploration asks for U[M, M + S], and evaluation for M.
        fraction = 0 if context.evaluating else jax.random.uniform(key)
        horizon = jnp.minimum(command_state.mean_length, self.most_steps)
        return _make_return_command(
            command_state.mean_return + fraction * command_state.std_return, horizon
        )

    def update_command(self, command: Command, reward: Array) -> Command:
        remaining = jnp.minimum(command.reward - reward, self.most_return)
        return _make_return_command(remaining, jnp.maximum(command.horizon - 1, 1))

    def sample_batch(
        self, command_state: TopEpisodeStatistics, key: Array, replay: Replay, setting: Setting
    ) -> tuple[TopEpisodeStatistics, CommandBatch, Metrics]:
        start_key, end_key = jax.random.split(key)
        slot, start = replay.sample_start_indices(start_key, setting.batch_size, 1)
        stored = replay.episodes
        end = stored.length[slot]
        partial = jnp.arange(len(end)) < len(end) * (self.partial_share if self.trailing else 1)
        end = jnp.where(partial, jax.random.randint(end_key, end.shape, start + 1, end + 1), end)
        reward = replay.earned[slot, end] - replay.earned[slot, start]
        command = _make_return_command(reward, (end - start).astype(jnp.float32))
        batch = CommandBatch(stored.obs[slot, start], command, stored.action[slot, start])
        return (
            command_state,
            batch,
            {"return": command_state.mean_return, "horizon": command_state.mean_length},
        )

    def update_statistics(
        self, command_state: TopEpisodeStatistics, replay: Replay
    ) -> TopEpisodeStatistics:
        returns, slots = jax.lax.top_k(replay.returns, self.best_episodes)
        is_stored = jnp.isfinite(returns)
        returns = jnp.where(is_stored, returns, 0)
        lengths = replay.episodes.length[slots].astype(jnp.float32)
        return TopEpisodeStatistics(
            returns.mean(where=is_stored),
            returns.std(where=is_stored),
            lengths.mean(where=is_stored),
        )


def _make_return_command(reward: Array, horizon: Array) -> Command:
    return Command(reward, horizon, jnp.zeros((*reward.shape, 0)), jnp.zeros(reward.shape, bool))
