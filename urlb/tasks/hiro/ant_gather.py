"""Ant Gather: collect apples and avoid bombs. It follows rllab's task at HIRO's settings."""

import itertools
import math

import numpy as np

from urlb.tasks.base import Task
from urlb.tasks.hiro.ant import STEP_SECONDS, Ant, make_box_xml
from urlb.tasks.hiro.camera import Marker, OverheadCamera
from urlb.tasks.hiro.navigation import TIME_SCALE
from urlb.tasks.vector import ParallelEpisodic

OBJECTS_PER_TYPE = 8
WALL_DISTANCE_M = 11
CATCH_RADIUS_M = 1.0
SENSOR_RANGE_M = 6.0
SENSOR_BINS = 10
HEIGHT_RANGE_M = 0.2, 1.0
FALL_REWARD = -10.0
OBJECT_RADIUS_M = 0.5
APPLE_RGBA, BOMB_RGBA = (0.1, 0.7, 0.25, 1.0), (0.85, 0.1, 0.1, 1.0)
SITES_M = np.array([p for p in itertools.product(range(-10, 10, 2), repeat=2) if p != (0, 0)])


class AntGather(ParallelEpisodic):
    """Observes the ant, the time, then the proximity of apples and of bombs in each direction."""

    step_seconds = STEP_SECONDS

    def __init__(self, task: Task, seed: int, evaluating: bool = False) -> None:
        super().__init__(task, seed, evaluating)
        length, middle = 2 * WALL_DISTANCE_M + 2, WALL_DISTANCE_M + 0.5
        walls = [make_box_xml((side * middle, 0, 1), (1, length, 2)) for side in (-1, 1)]
        walls += [make_box_xml((0, side * middle, 1), (length, 1, 2)) for side in (-1, 1)]
        self.ant = Ant("".join(walls))
        corner = np.full(2, length / 2)
        self._camera = OverheadCamera(self.ant.xml, -corner, corner, 2 * OBJECTS_PER_TYPE)

    def begin(self) -> np.ndarray:
        self.objects = self.random.choice(SITES_M, 2 * OBJECTS_PER_TYPE, replace=False)  # [N, 2]
        self.is_bomb = np.arange(2 * OBJECTS_PER_TYPE) >= OBJECTS_PER_TYPE
        return self._get_observation(self.ant.reset_body(self.random))

    def advance(self, action: np.ndarray) -> tuple[np.ndarray, float, bool]:
        state = self.ant.step_body(action)
        if not HEIGHT_RANGE_M[0] <= state[2] <= HEIGHT_RANGE_M[1]:
            return self._get_observation(state), FALL_REWARD, True
        caught = np.hypot(*(self.objects - state[:2]).T) < CATCH_RADIUS_M
        reward = 0
        if np.count_nonzero(caught):
            reward = caught.sum() - 2 * self.is_bomb[caught].sum()
            self.objects, self.is_bomb = self.objects[~caught], self.is_bomb[~caught]
        return self._get_observation(state), reward, False

    def render(self, size: int) -> np.ndarray:
        markers = [
            Marker((x, y, 0), OBJECT_RADIUS_M, BOMB_RGBA if is_bomb else APPLE_RGBA)
            for (x, y), is_bomb in zip(self.objects, self.is_bomb, strict=True)
        ]
        return self._camera.render(self.ant.data.qpos, markers, size)

    def close(self) -> None:
        self._camera.close()

    def _get_observation(self, state: np.ndarray) -> np.ndarray:
        # For 16 objects, Python's scalars are faster than NumPy's calls.
        values = state.tolist()
        w, x, y, z = values[3:7]
        heading = math.atan2(2 * (w * z + x * y), w * w + x * x - y * y - z * z)
        readings = [0.0] * (2 * SENSOR_BINS)
        for position, is_bomb in zip(self.objects.tolist(), self.is_bomb.tolist(), strict=True):
            dx, dy = position[0] - values[0], position[1] - values[1]
            if (proximity := 1 - math.hypot(dx, dy) / SENSOR_RANGE_M) > 0:
                turns = (math.atan2(dy, dx) - heading) / math.tau + 0.5  # 0.5 is straight ahead.
                index = math.floor(turns * SENSOR_BINS) % SENSOR_BINS + SENSOR_BINS * is_bomb
                readings[index] = max(readings[index], proximity)
        return np.array([*values, TIME_SCALE * self.steps, *readings])
