"""URLB's stacks of images as the observations of any environment that can be rendered."""

import dataclasses
from typing import Any

import numpy as np

from urlb.tasks.base import IMAGE_SIZE, STACKED_FRAMES
from urlb.tasks.vector import StepErrors, VectorEnvironment


class Pixels(VectorEnvironment):
    """A step repeats its action and sums the rewards. Only its last frame is rendered."""

    def __init__(self, state_env: VectorEnvironment) -> None:
        domain, episodes = (
            dataclasses.replace(state_env.domain, pixels=True),
            state_env.parallel_episodes,
        )
        super().__init__(domain, state_env.size // episodes, episodes)
        self.state_env = state_env
        """The same tasks with states as observations, and one frame per step."""
        self.step_seconds = domain.action_repeat * state_env.step_seconds

    def reset_episode(self, index: int) -> np.ndarray:
        self.state_env.reset(index)
        return np.tile(self.render(index, IMAGE_SIZE), STACKED_FRAMES)

    def step_episodes(self, actions: np.ndarray, active: np.ndarray) -> StepErrors:
        errors: StepErrors = {}
        repeating = active.copy()
        self.reward[active] = 0
        for _ in range(self.domain.action_repeat):
            errors |= self.state_env.step(actions, repeating)
            self.reward[repeating] += self.state_env.reward[repeating]
            repeating &= ~self.state_env.last
            repeating[list(errors)] = False
        self.terminated[:] = self.state_env.terminated
        for index in set(active.nonzero()[0].tolist()) - errors.keys():
            try:
                frame, stack = self.render(index, IMAGE_SIZE), self.observation[index]
                stack[:] = np.concatenate([stack[..., frame.shape[-1] :], frame], axis=-1)
            except Exception as error:
                errors[index] = error
        return errors

    def start_recording(self) -> None:
        self.state_env.start_recording()

    def get_recording(self, index: int) -> dict[str, np.ndarray]:
        return self.state_env.get_recording(index)

    def get_score(self, index: int) -> float:
        return self.state_env.get_score(index)

    def render(self, index: int, size: int) -> np.ndarray:
        return self.state_env.render(index, size)

    def get_rng_states(self, index: int) -> dict[str, Any]:
        return self.state_env.get_rng_states(index)

    def set_rng_states(self, index: int, states: dict[str, Any]) -> None:
        self.state_env.set_rng_states(index, states)

    def close(self) -> None:
        self.state_env.close()
