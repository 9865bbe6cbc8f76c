"""Reaching a target in a layout, whatever the body."""

import abc
import functools
import math

import numpy as np

from urlb.tasks.hiro.camera import Marker, OverheadCamera
from urlb.tasks.hiro.layouts import SUCCESS_RADIUS, WALL, Layout
from urlb.tasks.vector import ParallelEpisodic

TIME_SCALE = 0.001
TARGET_RGBA = 0.1, 0.7, 0.25, 0.4
VIEW_INSET_CELLS = 0.25
"""The view ends this far inside the centres of the outer walls."""


class Navigation(ParallelEpisodic):
    """Observes the body, whose position comes first, then the time and the target."""

    layout: Layout
    cell_m: float
    ground_m = 0.0

    @abc.abstractmethod
    def reset_body(self) -> np.ndarray:
        """Puts the body at the start, and returns its state."""

    @abc.abstractmethod
    def step_body(self, action: np.ndarray) -> np.ndarray:
        """The body's state after a step."""

    @abc.abstractmethod
    def get_scene_xml(self) -> str:
        """Returns the MJCF that is rendered."""

    @abc.abstractmethod
    def get_qpos(self) -> np.ndarray:
        """Returns the current positions of that model's joints."""

    def begin(self) -> np.ndarray:
        self.target = self.cell_m * self.layout.sample_target(self.random, self.evaluating)
        return self._get_observation(self.reset_body())

    def advance(self, action: np.ndarray) -> tuple[np.ndarray, float, bool]:
        state = self.step_body(action)
        return (
            self._get_observation(state),
            -math.dist(state[: len(self.target)], self.target),
            False,
        )

    def score(self, rewards: list[float]) -> float:
        """1 if the last step ends near the target."""
        return float(-rewards[-1] < SUCCESS_RADIUS * self.cell_m)

    def render(self, size: int) -> np.ndarray:
        """Shows the whole layout, with the success radius as a disc."""
        position, radius = (*self.target[:2], self.ground_m), SUCCESS_RADIUS * self.cell_m
        return self._camera.render(self.get_qpos(), [Marker(position, radius, TARGET_RGBA)], size)

    def close(self) -> None:
        self._camera.close()

    @functools.cached_property
    def _camera(self) -> OverheadCamera:
        walls = self.layout.find_cells(WALL)
        low, high = walls.min(axis=0) + VIEW_INSET_CELLS, walls.max(axis=0) - VIEW_INSET_CELLS
        return OverheadCamera(self.get_scene_xml(), self.cell_m * low, self.cell_m * high, 1)

    def _get_observation(self, state: np.ndarray) -> np.ndarray:
        return np.concatenate((state, [TIME_SCALE * self.steps], self.target))
