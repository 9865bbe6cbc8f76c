"""Environments of one domain that step together, and the adapters to and from `Episodic`."""

import abc
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from urlb.tasks.base import Domain, Episodic, Task

StepErrors = dict[int, Exception]
"""The error of each environment that failed in a step, by index."""


class VectorEnvironment(abc.ABC):
    """`reset` and `step` write their results to the arrays below, which have a row per index.

    A run owns `parallel_episodes` consecutive indices. They share one random generator, so
    resetting them in order gives the initial states of that many consecutive episodes.
    """

    step_seconds: float

    def __init__(self, domain: Domain, run_count: int, parallel_episodes: int = 1) -> None:
        self.domain = domain
        self.parallel_episodes = parallel_episodes
        self.size = size = run_count * parallel_episodes
        self.observation = np.zeros((size, *domain.obs_spec.shape), domain.obs_spec.dtype)
        self.reward = np.zeros(size)
        self.terminated = np.ones(size, bool)
        self.last = np.ones(size, bool)
        """Whether the episode has terminated or timed out, or has yet to begin."""
        self.steps = np.zeros(size, np.int32)
        self.physics = np.zeros((size, 0))
        """The simulator's state, if it has one that ExORL's format defines."""
        self._recording: dict[str, np.ndarray] = {}
        self._max_steps = domain.max_episode_steps
        self._indices = np.arange(size)
        self._rewards = np.zeros((size, self._max_steps + 1))

    @abc.abstractmethod
    def reset_episode(self, index: int) -> np.ndarray:
        """Starts an episode and returns its first observation."""

    @abc.abstractmethod
    def step_episodes(self, actions: np.ndarray, active: np.ndarray) -> StepErrors:
        """Writes `observation`, `reward` and `terminated` at the active indices."""

    @abc.abstractmethod
    def render(self, index: int, size: int) -> np.ndarray:
        """Returns the scene as RGB bytes [size, size, 3]."""

    @abc.abstractmethod
    def get_rng_states(self, index: int) -> dict[str, Any]:
        """Returns the generator states that determine the next episode."""

    @abc.abstractmethod
    def set_rng_states(self, index: int, states: dict[str, Any]) -> None: ...

    @abc.abstractmethod
    def close(self) -> None:
        """Frees OpenGL contexts. It must be called on the thread that rendered."""

    def reset(self, index: int) -> None:
        self.observation[index] = self.reset_episode(index)
        self.steps[index], self.terminated[index], self.last[index] = 0, False, False
        if self._recording:
            self._record_rows(index, action=0, reward=0)

    def step(self, actions: np.ndarray, active: np.ndarray) -> StepErrors:
        """Steps the indices of the mask `active`, whose episodes must be in progress."""
        errors = self.step_episodes(actions, active)
        self._rewards[self._indices, self.steps] = self.reward
        self.steps += active
        np.logical_or(self.terminated, self.steps == self._max_steps, out=self.last)
        if self._recording:
            indices = active.nonzero()[0]
            self._record_rows(indices, actions[indices], self.reward[indices])
        return errors

    def start_recording(self) -> None:
        """Keeps each index's latest episode for `get_recording`. Call it before the first reset."""
        action = np.zeros((self.size, *self.domain.action_spec.shape), np.float32)
        fields: dict[str, np.ndarray] = {"observation": self.observation, "physics": self.physics}
        fields |= {"action": action, "reward": self.reward}
        self._recording = {
            name: np.repeat(array[:, None], self._max_steps + 1, axis=1)
            for name, array in fields.items()
        }

    def get_recording(self, index: int) -> dict[str, np.ndarray]:
        """Returns views of the latest episode's states: a row for its reset, then one per frame."""
        return {
            name: array[index, : self.steps[index] + 1] for name, array in self._recording.items()
        }

    def _record_rows(self, indices: Any, action: Any, reward: Any) -> None:
        recording, rows = self._recording, (indices, self.steps[indices])
        recording["observation"][rows] = self.observation[indices]
        recording["physics"][rows] = self.physics[indices]
        recording["action"][rows], recording["reward"][rows] = action, reward

    def get_rewards(self, index: int) -> list[float]:
        """Returns the rewards of the latest episode so far."""
        return self._rewards[index, : self.steps[index]].tolist()

    def get_score(self, index: int) -> float:
        """Returns the evaluation score of the episode that has just ended."""
        return sum(self.get_rewards(index))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class ParallelEpisodic(Episodic):
    """Samples only in `begin`, from `self.random`, so a run's episodes can run in parallel."""


class EpisodicVector(VectorEnvironment):
    """Steps `Episodic` environments in turn. A run has `parallel_episodes` consecutive ones."""

    def __init__(self, envs: Sequence[Episodic], parallel_episodes: int = 1) -> None:
        super().__init__(envs[0].task.domain, len(envs) // parallel_episodes, parallel_episodes)
        for index, env in enumerate(envs):
            env.random = envs[index - index % parallel_episodes].random
        self.envs = envs
        self.step_seconds = envs[0].step_seconds

    def reset_episode(self, index: int) -> np.ndarray:
        return self.envs[index].reset().observation

    def step_episodes(self, actions: np.ndarray, active: np.ndarray) -> StepErrors:
        errors: StepErrors = {}
        for index in active.nonzero()[0].tolist():
            try:
                time_step = self.envs[index].step(actions[index, ...].copy())
                self.observation[index] = time_step.observation
                self.reward[index] = time_step.reward
                self.terminated[index] = time_step.discount == 0
            except Exception as error:
                errors[index] = error
        return errors

    def get_score(self, index: int) -> float:
        return self.envs[index].score(self.get_rewards(index))

    def render(self, index: int, size: int) -> np.ndarray:
        return self.envs[index].render(size)

    def get_rng_states(self, index: int) -> dict[str, Any]:
        return self.envs[index].get_rng_states()

    def set_rng_states(self, index: int, states: dict[str, Any]) -> None:
        self.envs[index].set_rng_states(states)

    def close(self) -> None:
        for env in self.envs:
            env.close()


class SingleEnvironment(Episodic):
    """A vector environment of size 1 as a `dm_env` environment."""

    def __init__(self, task: Task, vector: VectorEnvironment, evaluating: bool) -> None:
        super().__init__(task, 0, evaluating)
        self.vector = vector
        self.step_seconds = vector.step_seconds
        self._action_shape = task.domain.action_spec.shape
        self._active = np.ones(1, bool)

    def begin(self) -> np.ndarray:
        self.vector.reset(0)
        return self.vector.observation[0].copy()

    def advance(self, action: np.ndarray) -> tuple[np.ndarray, float, bool]:
        action, vector = np.asarray(action), self.vector
        if action.shape != self._action_shape or not np.isfinite(action).all():
            count = np.prod(self._action_shape, dtype=int)
            raise ValueError(f"expected {count} finite action values, but received {action}")
        if errors := vector.step(action[None], self._active):
            raise errors[0]
        return vector.observation[0].copy(), vector.reward[0], bool(vector.terminated[0])

    def score(self, rewards: list[float]) -> float:
        return self.vector.get_score(0)

    def render(self, size: int) -> np.ndarray:
        return self.vector.render(0, size)

    def get_rng_states(self) -> dict[str, Any]:
        return self.vector.get_rng_states(0)

    def set_rng_states(self, states: dict[str, Any]) -> None:
        self.vector.set_rng_states(0, states)

    def close(self) -> None:
        self.vector.close()
