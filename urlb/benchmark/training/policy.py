"""A snapshot as a policy for the user's own code."""

import dataclasses
import warnings
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from urlb.agents import Agent
from urlb.benchmark.config import overrides
from urlb.benchmark.config.protocol import get_protocol_class
from urlb.benchmark.config.run import NamedConfig
from urlb.benchmark.config.selection import BUILT_IN_AGENTS
from urlb.benchmark.storage import agent_classes, migrations, snapshots
from urlb.benchmark.training import loader, serialization
from urlb.benchmark.training.actor import RolloutActor
from urlb.benchmark.training.compiled_agent import CompiledAgent
from urlb.benchmark.training.settings import compile_agent
from urlb.errors import InputError


class Policy:
    """Acts as in an evaluation. Call `reset` before each episode, then call it once a step."""

    def __init__(
        self, compiled: CompiledAgent, state: Any, carry: Any, step: int, seed: int
    ) -> None:
        self.agent = compiled.agent
        self.setting = compiled.setting
        self.state = state
        self._compiled = compiled
        self.carry = carry
        self._step = step
        self._packed = compiled.make_step_state(step, carry)
        self._seed = seed
        self._episode_count = 0
        self.reset()

    def with_seed(self, seed: int) -> "Policy":
        """Returns this policy with another random stream, which also samples its skill."""
        return Policy(self._compiled, self.state, self.carry, self._step, seed)

    def reset(self, **carry_overrides: ArrayLike) -> None:
        """Ends the episode. The next starts with these parts of the carry, such as `skill`."""
        for name, value in carry_overrides.items():
            part = getattr(self.carry, name, None)
            if part is None or np.size(part) == 0:
                raise InputError(f"This agent takes no {name}.")
            if np.shape(value) != np.shape(part):
                raise InputError(f"{name} must have shape {np.shape(part)}, not {np.shape(value)}.")
        self._carry_overrides = {name: np.asarray(value) for name, value in carry_overrides.items()}
        self._actor: RolloutActor | None = None

    def __call__(self, obs: ArrayLike, reward: float | None = None) -> np.ndarray:
        """Returns the action for `obs`. `reward` is the last step's, for agents that act on it."""
        obs = np.asarray(obs)
        if obs.shape != self.setting.obs_spec.shape:
            raise InputError(
                f"A {self.setting.domain} policy takes one observation of shape "
                f"{self.setting.obs_spec.shape}, not {obs.shape}."
            )
        if self.setting.pixels and obs.dtype != np.uint8:
            raise InputError(f"This policy takes images of uint8, not {obs.dtype}.")
        if self._actor is None:
            self._actor = self._begin_episode(obs.astype(self.setting.obs_spec.dtype))
        else:
            self._actor.buffer.record_outcome(obs, reward or 0.0, terminated=False, last=False)
        self._actor.dispatch_actions()
        if errors := self._actor.wait_for_actions():
            raise errors[0]
        return self._actor.buffer.fields.action[0, ...].copy()

    def _begin_episode(self, obs: np.ndarray) -> RolloutActor:
        compiled, episodes = self._compiled, np.array([self._episode_count], np.int32)
        packed = compiled.begin_evaluation(
            self.state, self._packed, obs[None], np.int32(self._seed), episodes
        )
        self._episode_count += 1
        if self._carry_overrides:
            current = compiled.packer.unpack(packed[0])
            carry = current.carry.replace(**self._carry_overrides)
            packed = compiled.packer.pack(current._replace(carry=carry))[None]
        return RolloutActor(compiled, self.state, packed, evaluating=True)


def load_policy(
    snapshot: str | PathLike[str], agent: str | type[Agent] | Agent | None = None
) -> Policy:
    """The policy in a snapshot of either stage.

    A snapshot never causes code to be imported, so an agent that is not built in must be named
    in `agent`, as for `--agent` or by its class.
    """
    description, arrays = snapshots.load(Path(snapshot))
    name = description.agent.base
    if agent is None and name not in BUILT_IN_AGENTS:
        raise InputError(f"{snapshot} is of {name}. Say where that is: agent='file.py:Class'.")
    loaded = loader.load_agent(agent_classes.get_import_path(agent or name))
    if loaded.name != name:
        raise InputError(f"{snapshot} is of {name}, not {loaded.name}.")
    migrations.check_known_fields(
        description.agent.fields, vars(loaded.default), Path(snapshot), "agent field"
    )
    if not snapshots.matches_version(description, loaded.fingerprint):
        warnings.warn(f"{snapshot} was trained by another version of {name}'s code.", stacklevel=2)
    migrations.upgrade_agent(description.agent, type(loaded.default))
    today = NamedConfig(name, name, vars(loaded.default)).fields
    changes = {k: str(v) for k, v in description.agent.fields.items() if today.get(k, v) != v}
    protocol_fields = description.protocol.fields
    compiled = compile_agent(
        dataclasses.replace(
            loaded.default, **overrides.convert_overrides(type(loaded.default), changes)
        ),
        msgspec.convert(protocol_fields, get_protocol_class(protocol_fields)),
        description.domain,
        description.stage,
        1,
    )
    state = serialization.from_arrays(arrays, "state", compiled.init(description.seed))
    carry = serialization.from_arrays(arrays, "carry", compiled.agent.init_carry(compiled.setting))
    steps = description.frames // description.domain.action_repeat
    return Policy(compiled, state, carry, steps, description.seed)
