"""A point that steers through the maze, with no physics."""

import math

import numpy as np

from urlb.tasks.hiro.ant import make_box_xml
from urlb.tasks.hiro.layouts import BODY_RGBA, FLOOR_RGBA, MAZE, WALL
from urlb.tasks.hiro.navigation import Navigation

STRIDE_M = 0.2
TURN_RAD = 0.25
WALLS = set(map(tuple, MAZE.find_cells(WALL).tolist()))


class PointMaze(Navigation):
    """Its state is x, y and heading, and the change in each over the last step."""

    layout = MAZE
    cell_m = 4.0

    def reset_body(self) -> np.ndarray:
        self.pose = self.random.uniform(-0.1, 0.1, 3).tolist()
        return np.array([*self.pose, 0, 0, 0])

    def step_body(self, action: np.ndarray) -> np.ndarray:
        x, y, heading = self.pose
        stride, turn = STRIDE_M * float(action[0]), TURN_RAD * float(action[1])
        heading = math.remainder(heading + turn, math.tau)
        dx, dy = stride * math.cos(heading), stride * math.sin(heading)
        if (round((x + dx) / self.cell_m), round((y + dy) / self.cell_m)) in WALLS:
            dx = dy = 0.0
        self.pose = [x + dx, y + dy, heading]
        return np.array([*self.pose, dx, dy, turn])

    def get_scene_xml(self) -> str:
        size = self.cell_m, self.cell_m, 1
        walls = [make_box_xml((x, y, 0.5), size) for x, y in self.cell_m * MAZE.find_cells(WALL)]
        return f"""
            <mujoco>
              <worldbody>
                <geom type="plane" size="40 40 1" rgba="{FLOOR_RGBA}"/>
                {"".join(walls)}
                <body pos="0 0 0.3">
                  <joint type="slide" axis="1 0 0"/>
                  <joint type="slide" axis="0 1 0"/>
                  <joint axis="0 0 1"/>
                  <geom type="sphere" size="0.3" rgba="{BODY_RGBA}"/>
                  <geom type="capsule" size="0.08" fromto="0 0 0 0.6 0 0" rgba="{BODY_RGBA}"/>
                </body>
              </worldbody>
            </mujoco>"""

    def get_qpos(self) -> np.ndarray:
        return np.array(self.pose)
