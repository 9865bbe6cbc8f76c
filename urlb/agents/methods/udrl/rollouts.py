"""Our commands for URLB: goals from real steps, and returns from rollouts of a learned model."""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from urlb.agents import Context, Learner, Metrics, Replay, Schedule, Setting
from urlb.agents.interface import prefix_metrics
from urlb.agents.methods.udrl.behaviour import BilinearBehaviour
from urlb.agents.methods.udrl.commands import Command, CommandBatch
from urlb.agents.methods.udrl.goals import COMMAND_INTERVAL_STEPS, GoalCommandGenerator
from urlb.agents.methods.udrl.model import FEATURE_LIMIT, WorldModel
from urlb.agents.methods.udrl.selection import compute_best_target, compute_goal_preference
from urlb.agents.normalization import EPSILON, ObservationNormalizer

EXAMPLES_PER_STATE = 16
BATCH_ROWS_PER_ROLLOUT = 8
"""An update has `batch_size` divided by this many rollouts."""
GOAL_EPISODE_PERIOD = 5
"""One fine-tuning episode in this many has goal commands, whichever type has the higher return.

Training on the better type alone can leave return commands with too little data to improve.
"""


class HeldCommand(Command):
    action: Array
    """The last action, which is repeated under a return command."""


class RolloutState(NamedTuple):
    scaler: ObservationNormalizer
    model: WorldModel
    return_behaviour: Learner
    """Its memory is a Polyak average of its parameters, which chooses the actions."""
    best_target: Array
    prefers_goal: Array
    """Whether goal commands have the higher training return, and so are used in evaluation."""


@dataclass(frozen=True)
class ModelRollouts(GoalCommandGenerator):
    """Each episode has one type of command, and each type has its own behaviour function.

    A real return says little about one action. So a return command's examples are perturbed
    actions in model rollouts, each labelled with the change that it makes to the model's return.
    """

    ambition: float = 1.0
    """The normalised advantage in a return command."""
    hold_steps: int = 3
    """The action repeat under a return command, and the length of a model step."""
    rollout_holds: int = 12
    """Model steps in a rollout."""
    rollout_discount: float = 0.95
    """For each model step."""
    perturbation_std: float = 0.4
    """Of the actions in a return command's examples."""
    average_rate: float = 0.05
    """The Polyak averaging rate (tau) of the return behaviour function."""
    return_noise_std: float = 0.3
    """Exploration noise under a return command, in the environment and in rollouts."""
    target_noise_std: float = 0.3
    """Exploration noise on the best target, in the goal space's units."""
    uniform_target_share: float = 0.2
    """The fraction of fine-tuning's targets that are uniform instead."""
    unmodelled: tuple[int, ...] = ()
    """Observation dimensions that the model and the return behaviour function omit."""
    noise_std: float | None = 0.6

    def schedule(self, setting: Setting) -> Schedule:
        return dataclasses.replace(
            setting.schedule, block_steps=COMMAND_INTERVAL_STEPS, block_updates=25
        )

    def init(self, key: Array, setting: Setting) -> RolloutState:
        model_key, behaviour_key = jax.random.split(key)
        scaler = ObservationNormalizer.create(setting.obs_dim)
        features = self.compute_features(scaler, jnp.zeros(setting.obs_dim))
        network = BilinearBehaviour(setting.hidden_dim, setting.action_dim)
        behaviour = Learner.create(
            behaviour_key, network, optax.adam(setting.learning_rate), features, jnp.zeros(1)
        )
        return RolloutState(
            scaler,
            WorldModel.create(model_key, setting, len(features), self.hold_steps),
            behaviour.replace(memory=behaviour.params),
            jnp.zeros(self.goals.dim),
            jnp.bool_(False),
        )

    def init_carry(self, setting: Setting) -> HeldCommand:
        return HeldCommand(**vars(self.init_command()), action=jnp.zeros(setting.action_dim))

    def compute_features(self, scaler: ObservationNormalizer, obs: Array) -> Array:
        indices = np.setdiff1d(np.arange(obs.shape[-1]), self.goals.hidden + self.unmodelled)
        return jnp.clip(scaler(obs)[..., indices], -FEATURE_LIMIT, FEATURE_LIMIT)

    def sample_command(
        self, command_state: RolloutState, key: Array, obs: Array, context: Context
    ) -> Command:
        setting = context.setting
        target, is_goal = command_state.best_target, command_state.prefers_goal
        if setting.pretraining or not context.evaluating:
            bernoulli_key, uniform_key, noise_key = jax.random.split(key, 3)
            is_reward_free = setting.pretraining | context.warming_up
            noise = np.asarray(self.goals.unit) * jax.random.normal(noise_key, target.shape)
            target = jnp.where(
                is_reward_free | jax.random.bernoulli(bernoulli_key, self.uniform_target_share),
                self.goals.sample_target(uniform_key, obs),
                target + self.target_noise_std * noise,
            )
            episode_index = context.step // setting.episode_steps
            is_goal = is_reward_free | (episode_index % GOAL_EPISODE_PERIOD == 0)
        return self.init_carry(setting).replace(
            reward=jnp.float32(self.ambition),
            horizon=jnp.float32(self.goal_steps / 2),
            target=target,
            is_goal=is_goal,
        )

    def resample_command(
        self,
        command_state: RolloutState,
        command: Command,
        key: Array,
        obs: Array,
        context: Context,
    ) -> Command:
        """Only the target changes within an episode."""
        resampled = super().resample_command(command_state, command, key, obs, context)
        return command.replace(target=resampled.target)

    def select_action(
        self,
        behaviour: Learner,
        command_state: RolloutState,
        command: Command,
        key: Array,
        obs: Array,
        context: Context,
    ) -> tuple[Array, Command]:
        goal_key, noise_key = jax.random.split(key)
        goal_action, command = super().select_action(
            behaviour, command_state, command, goal_key, obs, context
        )
        if context.setting.pretraining:
            return goal_action, command
        assert isinstance(command, HeldCommand)
        features = self.compute_features(command_state.scaler, obs)
        action = _compute_mean_action(command_state.return_behaviour, features, command.reward)
        if not context.evaluating:
            noise = self.return_noise_std * jax.random.normal(noise_key, action.shape)
            action = jnp.clip(action + noise, -1, 1)
        action = jnp.where(context.episode_step % self.hold_steps == 0, action, command.action)
        action = jnp.where(command.is_goal, goal_action, action)
        return action, command.replace(action=action)

    def sample_batch(
        self, command_state: RolloutState, key: Array, replay: Replay, setting: Setting
    ) -> tuple[RolloutState, CommandBatch, Metrics]:
        """Returns real steps with hindsight goal commands."""
        scaler_key, start_key, horizon_key = jax.random.split(key, 3)
        scaler, stored = command_state.scaler.fit_once(scaler_key, replay), replay.episodes
        slot, start = replay.sample_start_indices(start_key, setting.batch_size, self.goal_steps)
        steps = jax.random.randint(horizon_key, slot.shape, 1, self.goal_steps + 1)
        end = jnp.minimum(start + steps, stored.length[slot])
        command = Command(
            reward=jnp.zeros(slot.shape),
            horizon=(end - start).astype(jnp.float32),
            target=self.goals.select_goal_dimensions(stored.obs[slot, end]),
            is_goal=jnp.ones(slot.shape, bool),
        )
        batch = CommandBatch(stored.obs[slot, start], command, stored.action[slot, start])
        return command_state._replace(scaler=scaler), batch, {}

    def update(
        self,
        behaviour: Learner,
        command_state: RolloutState,
        key: Array,
        replay: Replay,
        setting: Setting,
    ) -> tuple[Learner, RolloutState, Metrics]:
        goal_key, window_key, rollout_key = jax.random.split(key, 3)
        metrics: Metrics = {}
        if not setting.pretrained:  # A pretrained goal behaviour function is frozen.
            behaviour, command_state, metrics = super().update(
                behaviour, command_state, goal_key, replay, setting
            )
        window = replay.windows(window_key, setting.batch_size, self.hold_steps)
        features = self.compute_features(command_state.scaler, window.obs[:, 0])
        reached = self.compute_features(command_state.scaler, window.obs[:, -1])
        model, model_metrics = command_state.model.update_dynamics(features, window.action, reached)
        metrics |= prefix_metrics("dynamics", model_metrics)
        if setting.pretraining:
            return behaviour, command_state._replace(model=model), metrics
        model, model_metrics = model.update_reward(reached, window.reward[:, -1])
        initial_features = features[: max(setting.batch_size // BATCH_ROWS_PER_ROLLOUT, 1)]
        return_behaviour, return_metrics = self.update_return_behaviour(
            command_state.return_behaviour, model, rollout_key, initial_features, setting
        )
        metrics |= prefix_metrics("reward", model_metrics)
        metrics |= prefix_metrics("return_behaviour", return_metrics)
        metrics["command/prefers_goal"] = command_state.prefers_goal.astype(jnp.float32)
        command_state = command_state._replace(model=model, return_behaviour=return_behaviour)
        return behaviour, command_state, metrics

    def update_return_behaviour(
        self, behaviour: Learner, model: WorldModel, key: Array, features: Array, setting: Setting
    ) -> tuple[Learner, Metrics]:
        """Fits `behaviour` to examples from one rollout from each of `features` [B, D]."""
        noise_key, perturbation_key = jax.random.split(key)
        noise_shape = self.rollout_holds, len(features), setting.action_dim
        rollouts = model.roll_out(
            features,
            lambda features: _compute_mean_action(behaviour, features, jnp.float32(self.ambition)),
            self.return_noise_std * jax.random.normal(noise_key, noise_shape),
            self.rollout_discount,
        )
        visited, action, gradient = (x.reshape(-1, x.shape[-1]) for x in rollouts[:3])  # [N, ...]
        unit_noise = jax.random.normal(perturbation_key, (EXAMPLES_PER_STATE, setting.action_dim))
        unit_noise -= unit_noise.mean(axis=0)
        example_action = action[:, None] + self.perturbation_std * unit_noise  # [N, K, A]
        # To first order, a + sigma e changes the return by sigma g.e, whose deviation is sigma |g|.
        norm = jnp.linalg.norm(gradient, axis=-1, keepdims=True) + EPSILON
        advantage = (gradient / norm) @ unit_noise.T  # [N, K]
        # Down-weights states whose action hardly changes the return, as at the end of a rollout.
        weight = (norm / (norm + norm.mean()))[..., None]

        def loss(network: Learner) -> tuple[Array, Metrics]:
            error = network(visited, advantage) - example_action
            return (weight * error**2).mean(), {"predicted_return": rollouts.mean_return}

        updated, metrics = behaviour.descend(loss)
        average = optax.incremental_update(updated.params, updated.memory, self.average_rate)
        return updated.replace(memory=average), metrics

    def update_statistics(self, command_state: RolloutState, replay: Replay) -> RolloutState:
        return command_state._replace(
            best_target=compute_best_target(replay, self.goals),
            prefers_goal=compute_goal_preference(replay),
        )


def _compute_mean_action(behaviour: Learner, features: Array, advantage: Array) -> Array:
    averaged = behaviour.replace(params=behaviour.memory)
    return jnp.clip(averaged(features, advantage[None])[..., 0, :], -1, 1)
