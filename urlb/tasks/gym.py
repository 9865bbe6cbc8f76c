"""Gymnasium's tasks from the Upside-Down RL paper, with dense or delayed rewards."""

import numpy as np

from urlb.errors import InputError
from urlb.tasks.base import Episodic, Task
from urlb.tasks.stability import require_stable

IDS = {
    "lunar_lander": "LunarLander-v3",
    "swimmer": "Swimmer-v5",
    "double_pendulum": "InvertedDoublePendulum-v5",
}
MISSING_EXTRA_MESSAGE = (
    'These tasks need Gymnasium: install the gym extra, as in pip install ".[gym]".'
)


class Gym(Episodic):
    def __init__(self, task: Task, seed: int, evaluating: bool = False) -> None:
        super().__init__(task, seed, evaluating)
        try:
            import gymnasium
        except ImportError:
            raise InputError(MISSING_EXTRA_MESSAGE) from None
        try:
            self._env = gymnasium.make(IDS[task.domain.name]).unwrapped
        except (gymnasium.error.DependencyNotInstalled, ImportError):
            raise InputError(MISSING_EXTRA_MESSAGE) from None
        self._env.np_random = self.random
        self.step_seconds = 1 / self._env.metadata["render_fps"]

    def render(self, size: int) -> np.ndarray:
        self._env.render_mode = "rgb_array"  # Not sooner: the lander then simulates its exhaust.
        return self._env.render()

    def begin(self) -> np.ndarray:
        self._episode_return = 0.0
        return self._env.reset()[0]

    def advance(self, action: np.ndarray) -> tuple[np.ndarray, float, bool]:
        obs, reward, terminated, _, _ = self._env.step(action[()])
        if hasattr(self._env, "data"):  # The lander is simulated by Box2D.
            require_stable(self._env.data.warning.number)
        if self.task.variant == "delayed":
            self._episode_return += float(reward)
            last = terminated or self.steps == self.task.domain.episode_steps
            reward = self._episode_return if last else 0.0
        return obs, float(reward), terminated
