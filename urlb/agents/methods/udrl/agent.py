"""UDRL's agent: a behaviour function and a command generator."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from urlb.agents import Agent, Context, Learner, Metrics, Outcome, Replay, Schedule, Setting
from urlb.agents.goal_space import URLB_GOALS
from urlb.agents.methods.udrl.behaviour import Behaviour
from urlb.agents.methods.udrl.commands import Command, CommandGenerator
from urlb.agents.methods.udrl.episodes import Episodes
from urlb.agents.methods.udrl.rollouts import ModelRollouts
from urlb.agents.methods.udrl.segments import Segments

UNMODELLED_DIMENSIONS = {"quadruped": tuple(range(54, 78))}  # Forces and torques at the toes
COMMAND_GENERATORS: dict[str, CommandGenerator] = {
    **{
        domain: ModelRollouts(goals, unmodelled=UNMODELLED_DIMENSIONS.get(domain, ()))
        for domain, goals in URLB_GOALS.items()
    },
    "lunar_lander": Episodes(
        0.02,
        0.01,
        200,
        20,
        round_steps=2000,
        round_updates=50,
        partial_share=0.5,
        most_return=250,
        most_steps=300,
        input_gain=3,
    ),
    "swimmer": Episodes(0.02, 0.001, 50, 10, round_steps=2000, round_updates=80),
    "double_pendulum": Episodes(0.001, 0.01, 300, 25, round_steps=1000, round_updates=100),
}


class State(struct.PyTreeNode):
    behaviour: Learner
    knows: Any
    """The command generator's state."""


@dataclass(frozen=True)
class UDRL(Agent):
    """Learns by supervision which actions fulfil which commands (Srivastava et al., 2019)."""

    use_model: bool = True
    """False to learn return commands from real steps alone. It has no effect in `udrl-gym`."""

    def commander(self, setting: Setting) -> CommandGenerator:
        """Override this for a task of your own, or to tune."""
        if setting.domain not in COMMAND_GENERATORS:
            raise ValueError(f"UDRL has no commands for {setting.domain}; override `commander`")
        if not self.use_model and setting.domain in URLB_GOALS:
            return Segments(URLB_GOALS[setting.domain])
        return COMMAND_GENERATORS[setting.domain]

    def validate(self, setting: Setting) -> None:
        if isinstance(self.commander(setting), Episodes) and setting.pretraining:
            raise ValueError("UDRL has only return commands here, so it cannot pretrain")
        if isinstance(self.commander(setting), ModelRollouts) and setting.discrete:
            raise ValueError("ModelRollouts needs continuous actions")

    def schedule(self, setting: Setting) -> Schedule:
        return self.commander(setting).schedule(setting)

    def init(self, key: Array, setting: Setting) -> State:
        generator = self.commander(setting)
        network = Behaviour(
            setting.hidden_dim,
            setting.action_dim,
            setting.discrete,
            generator.noise_std,
            generator.input_gain,
        )
        key, generator_key = jax.random.split(key)
        command_state = generator.init(generator_key, setting)
        inputs = generator.make_inputs(
            command_state, jnp.zeros(setting.obs_dim), generator.init_command()
        )
        return State(
            Learner.create(key, network, optax.adam(setting.learning_rate), *inputs), command_state
        )

    def init_carry(self, setting: Setting) -> Command:
        return self.commander(setting).init_carry(setting)

    def begin_episode(
        self, state: State, carry: Command, key: Array, obs: Array, context: Context
    ) -> Command:
        return self.commander(context.setting).sample_command(state.knows, key, obs, context)

    def act(
        self, state: State, carry: Command, key: Array, obs: Array, context: Context
    ) -> tuple[Array, Command]:
        generator = self.commander(context.setting)
        return generator.select_action(state.behaviour, state.knows, carry, key, obs, context)

    def observe(self, state: State, carry: Command, outcome: Outcome, context: Context) -> Command:
        return self.commander(context.setting).update_command(carry, outcome.reward)

    def update(
        self, state: State, key: Array, replay: Replay, context: Context
    ) -> tuple[State, Metrics]:
        behaviour, command_state, metrics = self.commander(context.setting).update(
            state.behaviour, state.knows, key, replay, context.setting
        )
        return State(behaviour, command_state), metrics

    def end_block(self, state: State, key: Array, replay: Replay, context: Context) -> State:
        return state.replace(
            knows=self.commander(context.setting).update_statistics(state.knows, replay)
        )
