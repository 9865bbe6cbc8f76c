"""ExORL's maze: push a point mass around a cross of walls to a goal in one of four rooms."""

from typing import Any

import mujoco
import numpy as np
from dm_control import mjcf
from dm_control.suite import point_mass

from urlb.tasks.control.rewards import gaussian_tolerance
from urlb.tasks.control.simulation import Scene, Simulation
from urlb.tasks.maze_layout import GOALS_M, START_HIGH_M, START_LOW_M, WALL_HALF_EXTENTS_M

GOAL_RADIUS_M = 0.015
WALL_HALF_HEIGHT_M = 0.02


class PointMassMaze(Simulation):
    camera = "fixed"
    data_fields = "qpos", "qvel", "ctrl"

    @staticmethod
    def build_scene(name: str) -> Scene:
        xml, assets = point_mass.get_model_and_assets()
        root = mjcf.from_xml_string(xml, assets=assets)
        root.option.flag.contact = "enable"
        for half_extents in WALL_HALF_EXTENTS_M:
            size, position = (*half_extents, WALL_HALF_HEIGHT_M), (0, 0, WALL_HALF_HEIGHT_M)
            root.worldbody.add("geom", type="box", size=size, pos=position, material="site")
        goal = root.find("geom", "target")
        goal.pos[:2], goal.contype, goal.conaffinity = GOALS_M[name], 0, 0
        physics = mjcf.Physics.from_mjcf_model(root)

        def initialize_episode(rng: np.random.RandomState) -> None:
            # ExORL samples this from NumPy's global generator, and so ignores the task's seed.
            physics.data.qpos[:] = rng.uniform(START_LOW_M, START_HIGH_M)

        return Scene(physics, physics.timestep(), initialize_episode)

    def prepare(self, model: mujoco.MjModel, variants: np.ndarray) -> None:
        self._goals = np.array([GOALS_M[name] for name in variants])

    def get_observation(self, data: Any) -> np.ndarray:
        return np.concatenate((data.qpos, data.qvel), axis=-1)

    def get_reward(self, data: Any) -> np.ndarray:
        distance = np.hypot(*(data.qpos - self._goals).T)
        # (4 + mean(1 - a²)) / 5 over the two actuators
        control_factor = 1 - np.minimum(np.square(data.ctrl), 1).sum(axis=-1) / 10
        return gaussian_tolerance(distance - GOAL_RADIUS_M, GOAL_RADIUS_M) * control_factor
