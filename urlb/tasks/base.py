"""Domains, tasks and the base class of single environments. No simulator is loaded."""

import abc
import re
from dataclasses import dataclass, replace
from typing import Any

import dm_env
import numpy as np
from dm_env import specs

from urlb.errors import InputError

IMAGE_SIZE = 84
STACKED_FRAMES = 3
PIXEL_ACTION_REPEAT = 2


@dataclass(frozen=True)
class Domain:
    """A body. Its tasks share observations, actions and one pretraining run per seed."""

    name: str
    obs_dim: int
    action_dim: int
    """Dimensions of an action or, if `discrete`, the number of actions."""
    episode_steps: int
    """The time limit, in frames."""
    discrete: bool = False
    pretrain_task: str | None = None
    """The environment that pretraining runs in, with its reward hidden; by default the first."""
    pixels: bool = False
    """Whether observations are stacks of images, rather than states."""

    @property
    def action_repeat(self) -> int:
        """Frames in a step."""
        return PIXEL_ACTION_REPEAT if self.pixels else 1

    @property
    def max_episode_steps(self) -> int:
        """The time limit, in steps."""
        return -(-self.episode_steps // self.action_repeat)

    @property
    def obs_spec(self) -> specs.Array:
        if self.pixels:
            shape = IMAGE_SIZE, IMAGE_SIZE, 3 * STACKED_FRAMES
            return specs.Array(shape, np.uint8, "observation")
        return specs.Array((self.obs_dim,), np.float32, "observation")

    @property
    def action_spec(self) -> specs.BoundedArray:
        if self.discrete:
            return specs.DiscreteArray(self.action_dim, name="action")
        return specs.BoundedArray((self.action_dim,), np.float32, -1.0, 1.0, "action")


@dataclass(frozen=True)
class Task:
    """A reward in a domain."""

    domain: Domain
    variant: str
    expert_score: float
    """What scores are divided by."""
    environment: str | type
    """An `Episodic` or `Simulation` class, or its `module:Class`."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", self.name) or not self.domain.name:
            raise ValueError(
                f"a task's name must be lower-case letters, digits and _: {self.name!r}"
            )
        if not self.expert_score > 0:
            raise ValueError(f"expert_score must be positive, not {self.expert_score}")
        if isinstance(self.environment, type):  # As text, it unpickles without the user's code.
            cls = self.environment
            object.__setattr__(self, "environment", f"{cls.__module__}:{cls.__qualname__}")

    @property
    def name(self) -> str:
        return f"{self.domain.name}_{self.variant}" if self.variant else self.domain.name

    def from_pixels(self, pixels: bool = True) -> "Task":
        return replace(self, domain=replace(self.domain, pixels=pixels))


class Episodic(dm_env.Environment):
    """Subclasses define `begin` and `advance`, and sample random numbers from `self.random`."""

    step_seconds = 0.04
    """The duration of a step in a video."""

    def __init__(self, task: Task, seed: int, evaluating: bool = False) -> None:
        self.task = task
        self.random = np.random.default_rng(seed)
        self.evaluating = evaluating
        self.steps = 0
        self._done = True
        self._max_steps, self._obs_dtype = task.domain.max_episode_steps, task.domain.obs_spec.dtype

    @abc.abstractmethod
    def begin(self) -> np.ndarray:
        """Starts an episode, and returns its first observation."""

    @abc.abstractmethod
    def advance(self, action: np.ndarray) -> tuple[np.ndarray, float, bool]:
        """Returns the next observation, the reward, and whether the episode has terminated."""

    def score(self, rewards: list[float]) -> float:
        """Returns the score of an evaluation episode with these rewards."""
        return sum(rewards)

    def get_rng_states(self) -> dict[str, Any]:
        """Returns the states of the NumPy generator attributes. They must fix the next episode."""
        states: dict[str, Any] = {}
        for name, value in vars(self).items():
            if isinstance(value, np.random.Generator):
                states[name] = value.bit_generator.state
            elif isinstance(value, np.random.RandomState):
                states[name] = value.get_state(legacy=False)
        return states

    def set_rng_states(self, states: dict[str, Any]) -> None:
        for name, state in states.items():
            if isinstance(value := getattr(self, name), np.random.Generator):
                value.bit_generator.state = state
            else:
                value.set_state(state)

    def render(self, size: int) -> np.ndarray:
        """Returns RGB bytes [height, width, 3], with `size` pixels each way if possible."""
        raise InputError(f"{self.task.name} cannot be rendered: its environment has no `render`.")

    def reset(self) -> dm_env.TimeStep:
        self.steps, self._done = 0, False
        return dm_env.restart(
            self.observation_spec().validate(np.asarray(self.begin(), self._obs_dtype))
        )

    def step(self, action: np.ndarray) -> dm_env.TimeStep:
        if self._done:
            return self.reset()
        self.steps += 1
        obs, reward, terminated = self.advance(action)
        self._done = terminated or self.steps == self._max_steps
        step_type = dm_env.StepType.LAST if self._done else dm_env.StepType.MID
        return dm_env.TimeStep(
            step_type, float(reward), float(not terminated), np.asarray(obs, self._obs_dtype)
        )

    def observation_spec(self) -> specs.Array:
        return self.task.domain.obs_spec

    def action_spec(self) -> specs.BoundedArray:
        return self.task.domain.action_spec
