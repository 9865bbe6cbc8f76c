"""The planar biped: stand, walk, run and flip."""

from typing import Any

import mujoco
import numpy as np
from dm_control.suite import walker

from urlb.tasks.control.rewards import gaussian_tolerance, linear_tolerance
from urlb.tasks.control.simulation import Scene, Simulation

STAND_HEIGHT_M = 1.2
# The target, margin and value at the margin of the forward speed in m/s or, for flip, of the
# angular momentum in kg m²/s. Stand has no such term.
MOVE_TOLERANCE = {
    "stand": (0.0, 1.0, 1.0),
    "walk": (1.0, 0.5, 0.5),
    "run": (8.0, 4.0, 0.5),
    "flip": (5.0, 5.0, 0.0),
}


class Walker(Simulation):
    camera = 0
    data_fields = "qvel", "xpos", "xmat", "sensordata", "subtree_angmom"

    @staticmethod
    def build_scene(name: str) -> Scene:
        env = walker.stand()

        def initialize_episode(rng: np.random.RandomState) -> None:
            walker.PlanarWalker(0, rng).initialize_episode(env.physics)

        return Scene(env.physics, env.control_timestep(), initialize_episode)

    def get_scene_name(self, variant: str) -> str:
        return "stand"

    def prepare(self, model: mujoco.MjModel, variants: np.ndarray) -> None:
        self._torso = model.body("torso").id
        self._speed = model.sensor("torso_subtreelinvel").adr[0]
        self._is_stand, self._is_flip = variants == "stand", variants == "flip"
        self._move_tolerance = tuple(np.array([MOVE_TOLERANCE[name] for name in variants]).T)

    def get_observation(self, data: Any) -> np.ndarray:
        orientations = data.xmat[..., 1:, 0:3:2]  # xx and xz of each body but the world
        parts = (
            orientations.reshape(*orientations.shape[:-2], -1),
            data.xpos[..., self._torso, 2:],
            data.qvel,
        )
        return np.concatenate(parts, axis=-1)

    def get_reward(self, data: Any) -> np.ndarray:
        torso = self._torso
        height = gaussian_tolerance(STAND_HEIGHT_M - data.xpos[:, torso, 2], STAND_HEIGHT_M / 2)
        upright = (1 + data.xmat[:, torso, 8]) / 2
        stand = (3 * height + upright) / 4
        motion = np.where(
            self._is_flip, data.subtree_angmom[:, torso, 1], data.sensordata[:, self._speed]
        )
        move = linear_tolerance(motion, *self._move_tolerance)
        return np.where(self._is_stand, stand, stand * (5 * move + 1) / 6)
