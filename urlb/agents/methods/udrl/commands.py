"""Commands, and the interface of a command generator."""

import abc
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from urlb.agents import Context, Learner, Metrics, Replay, Schedule, Setting
from urlb.agents.interface import prefix_metrics


class Command(struct.PyTreeNode):
    """Collect `reward` in `horizon` steps or, if `is_goal`, reach `target` within them."""

    reward: Array
    horizon: Array
    target: Array  # [G]
    is_goal: Array


class CommandBatch(NamedTuple):
    """Actions, each with a hindsight command that it fulfilled."""

    obs: Array
    command: Command
    action: Array


class CommandGenerator(abc.ABC):
    """Labels stored steps with hindsight commands, and samples the commands to act on."""

    noise_std: float | None = None
    """A fixed standard deviation for continuous actions, in place of a learned one."""
    input_gain: float | None = None
    """For small observations: the first layer starts with this gain, and its gate with 1."""

    @abc.abstractmethod
    def schedule(self, setting: Setting) -> Schedule: ...

    @abc.abstractmethod
    def init(self, key: Array, setting: Setting) -> Any:
        """Returns the initial command state."""

    @abc.abstractmethod
    def init_command(self) -> Command: ...

    def init_carry(self, setting: Setting) -> Command:
        return self.init_command()

    @abc.abstractmethod
    def make_inputs(self, command_state: Any, obs: Array, command: Command) -> tuple[Array, Array]:
        """The observation and the command as the behaviour function takes them."""

    @abc.abstractmethod
    def sample_command(
        self, command_state: Any, key: Array, obs: Array, context: Context
    ) -> Command:
        """An episode's first command."""

    def resample_command(
        self, command_state: Any, command: Command, key: Array, obs: Array, context: Context
    ) -> Command:
        """The command for the next action."""
        return command

    def update_command(self, command: Command, reward: Array) -> Command:
        """The command after a step."""
        return command

    @abc.abstractmethod
    def sample_batch(
        self, command_state: Any, key: Array, replay: Replay, setting: Setting
    ) -> tuple[Any, CommandBatch, Metrics]:
        """Returns the updated command state, a training batch and metrics."""

    def update_statistics(self, command_state: Any, replay: Replay) -> Any:
        """Returns the command state after a block of updates."""
        return command_state

    def select_action(
        self,
        behaviour: Learner,
        command_state: Any,
        command: Command,
        key: Array,
        obs: Array,
        context: Context,
    ) -> tuple[Array, Command]:
        """Returns the action for `obs`, and the command that it follows."""
        setting = context.setting
        command_key, action_key, warmup_key = jax.random.split(key, 3)
        command = self.resample_command(command_state, command, command_key, obs, context)
        policy = behaviour(*self.make_inputs(command_state, obs, command))
        if context.evaluating and self.noise_std:
            return policy.mode(), command
        action = policy.sample(action_key)  # The paper samples in evaluation too.
        if not context.evaluating and not setting.pretrained:
            action = jnp.where(context.warming_up, setting.sample_random_action(warmup_key), action)
        return action, command

    def update(
        self, behaviour: Learner, command_state: Any, key: Array, replay: Replay, setting: Setting
    ) -> tuple[Learner, Any, Metrics]:
        """Fits `behaviour` to one batch, and returns it with the command state and metrics."""
        command_state, batch, command_metrics = self.sample_batch(
            command_state, key, replay, setting
        )
        inputs = self.make_inputs(command_state, batch.obs, batch.command)
        behaviour, metrics = behaviour.descend(
            lambda net: (net(*inputs).loss(batch.action).mean(), {})
        )
        metrics = prefix_metrics("behaviour", metrics) | prefix_metrics("command", command_metrics)
        return behaviour, command_state, metrics
