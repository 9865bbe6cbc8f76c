"""Ant Maze, Ant Push and Ant Fall."""

import numpy as np

from urlb.tasks.base import Task
from urlb.tasks.hiro import layouts
from urlb.tasks.hiro.ant import STEP_SECONDS, Ant, make_box_xml
from urlb.tasks.hiro.layouts import BLOCK, BLOCK_RGBA, CHASM, FLOOR_RGBA, START, WALL
from urlb.tasks.hiro.navigation import Navigation

CELL_M, HEIGHT_M = 8.0, 4.0
SLIDE_JOINT = 'type="slide" armature="0" damping="0" margin="0.01"'


class AntMaze(Navigation):
    layout = layouts.MAZE
    cell_m = CELL_M
    step_seconds = STEP_SECONDS

    def __init__(self, task: Task, seed: int, evaluating: bool = False) -> None:
        super().__init__(task, seed, evaluating)
        self.ground_m = ground = HEIGHT_M if len(self.layout.find_cells(CHASM)) else 0.0
        size = CELL_M, CELL_M, HEIGHT_M
        level = ground + HEIGHT_M / 2
        parts = [
            make_box_xml((x, y, level), size) for x, y in CELL_M * self.layout.find_cells(WALL)
        ]
        if ground:
            platforms = CELL_M * self.layout.find_cells(f"{WALL}{BLOCK}{START}.")
            parts += [
                make_box_xml((x, y, HEIGHT_M / 2), size, rgba=FLOOR_RGBA) for x, y in platforms
            ]
        blocks = CELL_M * self.layout.find_cells(BLOCK)
        parts += [
            f'<body name="block" pos="{x} {y} {level}">{self.make_block_xml()}</body>'
            for x, y in blocks
        ]
        self.ant = Ant("".join(parts), ground, stiff=len(blocks) > 0)

    def make_block_xml(self) -> str:
        """MJCF for a block's joints and shape."""
        return ""

    def reset_body(self) -> np.ndarray:
        return self.ant.reset_body(self.random)

    def step_body(self, action: np.ndarray) -> np.ndarray:
        return self.ant.step_body(action)

    def get_scene_xml(self) -> str:
        return self.ant.xml

    def get_qpos(self) -> np.ndarray:
        return self.ant.data.qpos


class AntPush(AntMaze):
    layout = layouts.PUSH

    def make_block_xml(self) -> str:
        shape = make_box_xml((0, 0, 0), (CELL_M, CELL_M, HEIGHT_M), 'mass="0.0002"', BLOCK_RGBA)
        return f'<joint axis="1 0 0" {SLIDE_JOINT}/><joint axis="0 1 0" {SLIDE_JOINT}/>{shape}'


class AntFall(AntMaze):
    layout = layouts.FALL

    def make_block_xml(self) -> str:
        shape = make_box_xml(
            (0, 0, 0), (0.99 * CELL_M, 0.99 * CELL_M, HEIGHT_M), 'mass="0.001"', BLOCK_RGBA
        )
        # The limit lines the block up with the chasm. A soft one would let it be pushed past.
        return (
            f'<joint axis="0 1 0" range="{-CELL_M} {CELL_M}" '
            f'solimplimit="0.9999 0.9999" {SLIDE_JOINT}/>'
            f'<joint axis="0 0 1" range="{-HEIGHT_M} 0" {SLIDE_JOINT}/>{shape}'
        )
