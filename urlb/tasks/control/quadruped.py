"""The four-legged body: stand, walk, run and jump."""

from typing import Any

import mujoco
import numpy as np
from dm_control.suite import quadruped

from urlb.tasks.control.rewards import linear_tolerance
from urlb.tasks.control.simulation import Scene, Simulation, get_sensor_slice

# The forward speed in m/s or, for jump, the height of the centre of mass in m. Stand has none.
TARGET = {"stand": 1.0, "walk": 0.5, "run": 5.0, "jump": 1.0}


class Quadruped(Simulation):
    camera = 2
    data_fields = "qpos", "qvel", "act", "xmat", "sensordata"

    @staticmethod
    def build_scene(name: str) -> Scene:
        env = quadruped.SUITE[name]()

        def initialize_episode(rng: np.random.RandomState) -> None:
            quadruped.Move(0, rng).initialize_episode(env.physics)

        return Scene(env.physics, env.control_timestep(), initialize_episode)

    def get_scene_name(self, variant: str) -> str:
        return "run" if variant == "run" else "walk"  # Run has a larger floor.

    def prepare(self, model: mujoco.MjModel, variants: np.ndarray) -> None:
        def find_sensors(*types: mujoco.mjtSensor) -> slice:
            """Sensors of these types are adjacent in the model."""
            ids = np.flatnonzero(np.isin(model.sensor_type, [int(kind) for kind in types]))
            return get_sensor_slice(model, int(ids[0]), int(ids[-1]))

        sensor = mujoco.mjtSensor
        self._torso = model.body("torso").id
        self._velocity = get_sensor_slice(model, "velocimeter")
        self._imu = find_sensors(sensor.mjSENS_ACCELEROMETER, sensor.mjSENS_GYRO)
        self._toes = find_sensors(sensor.mjSENS_FORCE, sensor.mjSENS_TORQUE)
        self._height = model.sensor("center_of_mass").adr[0] + 2
        self._is_stand, self._is_jump = variants == "stand", variants == "jump"
        self._target = np.array([TARGET[name] for name in variants])

    def get_observation(self, data: Any) -> np.ndarray:
        parts = (
            data.qpos[..., 7:],  # The free joint comes first, and every other is a hinge.
            data.qvel[..., 6:],
            data.act,
            data.sensordata[..., self._velocity],
            data.xmat[..., self._torso, 8:],
            data.sensordata[..., self._imu],
            np.arcsinh(data.sensordata[..., self._toes]),
        )
        return np.concatenate(parts, axis=-1)

    def get_reward(self, data: Any) -> np.ndarray:
        upright = linear_tolerance(data.xmat[:, self._torso, 8], 1.0, 2.0, 0.0)
        sensors = data.sensordata
        motion = np.where(self._is_jump, sensors[:, self._height], sensors[:, self._velocity.start])
        move = linear_tolerance(motion, self._target, self._target, 0.5)
        return np.where(self._is_stand, upright, upright * move)
