"""Cheetah and Hopper, which move or flip in a plane, forward or backward."""

import logging
from typing import Any, ClassVar

import mujoco
import numpy as np
from dm_control.rl.control import Environment
from dm_control.suite import cheetah, hopper

from urlb.tasks.control.simulation import Scene, Simulation, get_sensor_slice

# The speed in m/s or, for flip, the angular momentum in kg m²/s, from which the reward is 1.
TARGET = {"walk": 2.0, "run": 10.0, "hop": 2.0, "flip": 5.0}
BACKWARD_SUFFIX = "_backward"
HOPPER_STAND_HEIGHT_M = 0.6, 2.0
"""The range of the torso's height above the foot."""

# dm_control's Cheetah uses this deprecated attribute, which the pinned MuJoCo still supports.
logging.getLogger("absl").addFilter(lambda record: "settotalmass" not in record.getMessage())


class PlanarBody(Simulation):
    """The reward rises linearly from 0 at rest to 1 at the variant's target."""

    camera = 0
    data_fields: ClassVar[tuple[str, ...]] = "qpos", "qvel", "sensordata", "subtree_angmom"

    def get_scene_name(self, variant: str) -> str:
        return ""

    def prepare(self, model: mujoco.MjModel, variants: np.ndarray) -> None:
        self._torso = model.body("torso").id
        self._speed = model.sensor("torso_subtreelinvel").adr[0]
        self._is_flip = np.strings.startswith(variants, "flip")
        signs = np.where(np.strings.endswith(variants, BACKWARD_SUFFIX), -1, 1)
        self._target = signs * [TARGET[name.removesuffix(BACKWARD_SUFFIX)] for name in variants]

    def get_observation(self, data: Any) -> np.ndarray:
        return np.concatenate((data.qpos[..., 1:], data.qvel), axis=-1)  # x is not observed.

    def get_reward(self, data: Any) -> np.ndarray:
        motion = np.where(
            self._is_flip, data.subtree_angmom[:, self._torso, 1], data.sensordata[:, self._speed]
        )
        return np.minimum(np.maximum(motion / self._target, 0.0), 1.0)


class Cheetah(PlanarBody):
    @staticmethod
    def build_scene(name: str) -> Scene:
        return _make_scene(cheetah.run(), "ground")


class Hopper(PlanarBody):
    data_fields = *PlanarBody.data_fields, "xipos"

    @staticmethod
    def build_scene(name: str) -> Scene:
        return _make_scene(hopper.hop(), "floor")

    def prepare(self, model: mujoco.MjModel, variants: np.ndarray) -> None:
        super().prepare(model, variants)
        self._foot = model.body("foot").id
        self._touch = get_sensor_slice(model, "touch_toe", "touch_heel")

    def get_observation(self, data: Any) -> np.ndarray:
        touch = np.log1p(data.sensordata[..., self._touch])
        return np.concatenate((super().get_observation(data), touch), axis=-1)

    def get_reward(self, data: Any) -> np.ndarray:
        height = data.xipos[:, self._torso, 2] - data.xipos[:, self._foot, 2]
        low, high = HOPPER_STAND_HEIGHT_M
        return super().get_reward(data) * ((low <= height) & (height <= high))


def _make_scene(env: Environment, floor_name: str) -> Scene:
    # As in URLB, the rendered floor also extends backward. Contacts treat a plane as infinite.
    env.physics.named.model.geom_size[floor_name, 0] *= 2

    def initialize_episode(rng: np.random.RandomState) -> None:
        env.task._random = rng  # Resets hold the scene's lock.
        env.task.initialize_episode(env.physics)

    return Scene(env.physics, env.control_timestep(), initialize_episode)
