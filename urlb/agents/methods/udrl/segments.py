"""Goal and return commands that span a few steps, both learned from real steps alone."""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from urlb.agents import MLP, Context, Learner, Metrics, Replay, Schedule, Setting
from urlb.agents.methods.udrl.commands import Command, CommandBatch
from urlb.agents.methods.udrl.goals import COMMAND_INTERVAL_STEPS, GoalCommandGenerator
from urlb.agents.normalization import ObservationNormalizer

MIN_STD = 1e-3


class SegmentState(NamedTuple):
    scaler: ObservationNormalizer
    forecast: Learner
    """The return model: the mean and standard deviation of the next steps' reward from a state."""


@dataclass(frozen=True)
class Segments(GoalCommandGenerator):
    """Horizons recede rather than count down.

    The return over a few steps depends far more on the state than on the actions. So a command's
    reward is a normalised advantage: standard deviations above the predicted return of its state.
    """

    reward_steps: int = 10
    """The horizon of a return command."""
    ambition: float = 4.0
    """The normalised advantage in a return command."""
    goal_share: float = 0.05
    """The fraction of command intervals, and of samples, that have goal commands in fine-tuning."""
    recent_steps: int = 20_000
    """The replay's size in fine-tuning, since imitating old behaviour slows learning."""
    noise_std: float | None = 0.6

    def schedule(self, setting: Setting) -> Schedule:
        replay_steps = setting.schedule.replay_steps if setting.pretraining else self.recent_steps
        return dataclasses.replace(
            setting.schedule,
            block_steps=COMMAND_INTERVAL_STEPS,
            block_updates=25,
            replay_steps=replay_steps,
        )

    def init(self, key: Array, setting: Setting) -> SegmentState:
        network, adam = (
            MLP((setting.hidden_dim, setting.hidden_dim, 2)),
            optax.adam(setting.learning_rate),
        )
        forecast = Learner.create(key, network, adam, jnp.zeros(setting.obs_dim))
        return SegmentState(ObservationNormalizer.create(setting.obs_dim), forecast)

    def sample_command(
        self, command_state: SegmentState, key: Array, obs: Array, context: Context
    ) -> Command:
        bernoulli_key, target_key = jax.random.split(key)
        is_goal = jnp.bool_(context.setting.pretraining)
        if not context.evaluating:
            is_goal |= context.warming_up | jax.random.bernoulli(bernoulli_key, self.goal_share)
        horizon = jnp.where(is_goal, self.goal_steps / 2, float(self.reward_steps)).astype(
            jnp.float32
        )
        return Command(
            jnp.float32(self.ambition), horizon, self.goals.sample_target(target_key, obs), is_goal
        )

    def sample_batch(
        self, command_state: SegmentState, key: Array, replay: Replay, setting: Setting
    ) -> tuple[SegmentState, CommandBatch, Metrics]:
        scaler_key, start_key, horizon_key = jax.random.split(key, 3)
        command_state = command_state._replace(
            scaler=command_state.scaler.fit_once(scaler_key, replay)
        )
        batch_size, stored = setting.batch_size, replay.episodes
        slot, start = replay.sample_start_indices(
            start_key, batch_size, max(self.goal_steps, self.reward_steps)
        )
        is_goal = jnp.arange(batch_size) < batch_size * (
            1 if setting.pretraining else self.goal_share
        )
        steps = jax.random.randint(horizon_key, (batch_size,), 1, self.goal_steps + 1)
        end = jnp.minimum(start + jnp.where(is_goal, steps, self.reward_steps), stored.length[slot])
        obs, advantage = stored.obs[slot, start], jnp.zeros(batch_size)
        metrics: Metrics = {}
        if not setting.pretraining:
            last = jnp.minimum(start + self.reward_steps, stored.length[slot])
            reward = (replay.earned[slot, last] - replay.earned[slot, start]) / self.reward_steps
            command_state, advantage, metrics = self._compute_advantage(command_state, obs, reward)
        target = self.goals.select_goal_dimensions(stored.obs[slot, end])
        command = Command(advantage, (end - start).astype(jnp.float32), target, is_goal)
        return command_state, CommandBatch(obs, command, stored.action[slot, start]), metrics

    def _compute_advantage(
        self, command_state: SegmentState, obs: Array, reward: Array
    ) -> tuple[SegmentState, Array, Metrics]:
        """Updates the return model, and normalises `reward` by its prediction."""

        def loss(forecast: Learner) -> tuple[Array, Metrics]:
            mean, raw_std = forecast(command_state.scaler(obs)).T
            std = MIN_STD + 0.1 * jax.nn.softplus(raw_std)
            advantage = (reward - mean) / std
            # The Gaussian likelihood, weighted so that low-variance states do not dominate.
            weight = jax.lax.stop_gradient(std)
            return (weight * (advantage**2 / 2 + jnp.log(std))).mean(), {"advantage": advantage}

        forecast, metrics = command_state.forecast.descend(loss)
        advantage = jnp.clip(metrics.pop("advantage"), -4, 4)
        return command_state._replace(forecast=forecast), advantage, metrics
