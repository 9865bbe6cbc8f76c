"""The base of the generators that have goal commands."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from urlb.agents import Context
from urlb.agents.goal_space import GoalSpace
from urlb.agents.knn import safe_norm
from urlb.agents.methods.udrl.commands import Command, CommandGenerator

COMMAND_INTERVAL_STEPS = 50
"""Steps that a target, or a kind of command, is held for."""


@dataclass(frozen=True)
class GoalCommandGenerator(CommandGenerator):
    """Its command state has a `scaler`, which standardises observations."""

    goals: GoalSpace
    goal_steps: int = 10
    """The longest horizon of a goal command. Acting uses half."""

    def init_command(self) -> Command:
        return Command(jnp.float32(0), jnp.float32(1), jnp.zeros(self.goals.dim), jnp.bool_(False))

    def make_inputs(self, command_state: Any, obs: Array, command: Command) -> tuple[Array, Array]:
        is_goal = command.is_goal[..., None].astype(jnp.float32)
        goal = self.goals.compute_goal_error(obs, command.target)
        goal /= jnp.maximum(safe_norm(goal), 1)[..., None]  # No example has gone much further.
        horizon = command.horizon[..., None] / self.goal_steps
        parts = 3 * is_goal * goal, (1 - is_goal) * command.reward[..., None], horizon, is_goal
        return self.goals.mask_observation(command_state.scaler(obs)), jnp.concatenate(
            parts, axis=-1
        )

    def resample_command(
        self, command_state: Any, command: Command, key: Array, obs: Array, context: Context
    ) -> Command:
        if context.evaluating:
            return command
        is_interval_start = context.episode_step % COMMAND_INTERVAL_STEPS == 0
        return jax.lax.cond(
            is_interval_start,
            lambda: self.sample_command(command_state, key, obs, context),
            lambda: command,
        )
