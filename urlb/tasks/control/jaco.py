"""The Jaco arm: reach a brick that rests in one of four corners."""

from typing import Any

import mujoco
import numpy as np
from dm_control import mjcf
from dm_control.entities import props
from dm_control.manipulation import reach
from dm_control.manipulation.shared import arenas, constants, observations, robots, workspaces

from urlb.tasks.control.rewards import gaussian_tolerance
from urlb.tasks.control.simulation import Scene, Simulation, get_sensor_slice

BRICK_POSITION_M = {
    "reach_top_left": (-0.09, 0.09, 0.001),
    "reach_top_right": (0.09, 0.09, 0.001),
    "reach_bottom_left": (-0.09, -0.09, 0.001),
    "reach_bottom_right": (0.09, -0.09, 0.001),
}
TARGET_RADIUS_M = 0.05
BRICK_SENSORS = "angular_velocity", "linear_velocity", "orientation", "position"
# Joints are ordered arm, fingers, brick.
ARM_JOINTS, FINGER_JOINTS = slice(0, 6), slice(6, 9)
BRICK_XY, BRICK_Z = slice(9, 11), 11


class Jaco(Simulation):
    camera = "front_close"
    data_fields = "qpos", "qvel", "xpos", "site_xpos", "site_xmat", "sensordata"

    @staticmethod
    def build_scene(name: str) -> Scene:
        features = observations.PERFECT_FEATURES
        arm, hand, brick = robots.make_arm(features), robots.make_hand(features), props.Duplo()
        # A box of no width still consumes random numbers, as the original's does.
        corner = BRICK_POSITION_M[name]
        workspace = reach._DUPLO_WORKSPACE._replace(
            target_bbox=workspaces.BoundingBox(corner, corner)
        )
        task = reach.Reach(
            arenas.Standard(), arm, hand, brick, features, workspace, constants.CONTROL_TIMESTEP
        )
        # dm_control recompiles after sampling each episode's stud radius. The radius has one
        # possible value, so one compilation serves every episode.
        brick.initialize_episode_mjcf(np.random.RandomState(0))
        physics = mjcf.Physics.from_mjcf_model(task.root_entity.mjcf_model)

        def initialize_episode(rng: np.random.RandomState) -> None:
            brick.initialize_episode_mjcf(rng)  # Consumes the same random numbers as dm_control.
            task.initialize_episode(physics, rng)

        return Scene(physics, constants.CONTROL_TIMESTEP, initialize_episode)

    def prepare(self, model: mujoco.MjModel, variants: np.ndarray) -> None:
        self._axes = model.jnt_axis[ARM_JOINTS]
        self._torques = get_sensor_slice(
            model, "jaco_arm/joint_1_torque", "jaco_arm/joint_6_torque"
        )
        self._pinch = model.site("jaco_arm/jaco_hand/pinchsite").id
        self._brick = model.body("duplo2x4/").id
        self._brick_sensors = [get_sensor_slice(model, f"duplo2x4/{n}") for n in BRICK_SENSORS]
        self._corners = np.array([BRICK_POSITION_M[name][:2] for name in variants])

    def set_task_state(self, qpos: np.ndarray) -> None:
        qpos[:, BRICK_XY], qpos[:, BRICK_Z] = (
            self._corners,
            0,
        )  # The brick has settled on the floor.

    def get_observation(self, data: Any) -> np.ndarray:
        angles, batch_shape = data.qpos[..., ARM_JOINTS], data.qpos.shape[:-1]
        torques = data.sensordata[..., self._torques].reshape(*batch_shape, -1, 3)
        torque = np.einsum("...ij,ij->...i", torques, self._axes)
        parts = (
            np.stack((np.sin(angles), np.cos(angles)), axis=-1).reshape(*batch_shape, -1),
            np.copysign(np.log1p(np.abs(torque)), torque),
            data.qvel[..., ARM_JOINTS],
            data.qpos[..., FINGER_JOINTS],
            data.qvel[..., FINGER_JOINTS],
            data.site_xpos[..., self._pinch, :],
            data.site_xmat[..., self._pinch, :],
            *(data.sensordata[..., sensor] for sensor in self._brick_sensors),
        )
        return np.concatenate(parts, axis=-1)

    def get_reward(self, data: Any) -> np.ndarray:
        offset = data.site_xpos[:, self._pinch] - data.xpos[:, self._brick]
        distance = np.sqrt(np.einsum("ij,ij->i", offset, offset))
        return gaussian_tolerance(distance - TARGET_RADIUS_M, TARGET_RADIUS_M)
