"""The ant, in a world of boxes."""

from collections.abc import Sequence

import mujoco
import numpy as np

from urlb.tasks.hiro.layouts import BODY_RGBA, CHASM_RGBA, FLOOR_RGBA, WALL_RGBA
from urlb.tasks.stability import require_stable

SUBSTEPS, TIMESTEP_SECONDS = 5, 0.02
STEP_SECONDS = SUBSTEPS * TIMESTEP_SECONDS
QPOS_DIM, QVEL_DIM = 15, 14  # The ant's; a block's follow.
TORSO_HEIGHT_M = 0.75
LEGS = {"front_left": (1, 1), "front_right": (-1, 1), "back_left": (-1, -1), "back_right": (1, -1)}


def make_box_xml(
    centre: Sequence[float], size: Sequence[float], attributes: str = "", rgba: str = WALL_RGBA
) -> str:
    """MJCF for a solid box with these full side lengths."""
    position, half = _format_numbers(centre), _format_numbers(np.divide(size, 2))
    return (
        f'<geom type="box" pos="{position}" size="{half}" conaffinity="1" rgba="{rgba}" '
        f"{attributes}/>"
    )


class Ant:
    def __init__(self, world_xml: str, ground_m: float = 0.0, stiff: bool = False) -> None:
        """`stiff` contacts keep a nearly weightless block from being pushed through walls."""
        motors = "".join(
            f'<motor joint="{leg}_{joint}" gear="30" ctrlrange="-1 1"/>'
            for leg in LEGS
            for joint in ("hip", "ankle")
        )
        floor_rgba = CHASM_RGBA if ground_m else FLOOR_RGBA
        self.xml = f"""
            <mujoco>
              <option timestep="{TIMESTEP_SECONDS}" integrator="RK4"/>
              <default>
                <joint armature="1" damping="1"/>
                <geom conaffinity="0" condim="3" density="5" friction="1 0.5 0.5" margin="0.01"
                      rgba="{BODY_RGBA}"
                      solref="0.02 1" solimp="{"0.995 0.995" if stiff else "0.8 0.8"} 0.01"/>
              </default>
              <worldbody>
                <geom type="plane" size="40 40 1" conaffinity="1" rgba="{floor_rgba}"/>
                <body name="torso" pos="0 0 {ground_m + TORSO_HEIGHT_M}">
                  <freejoint/>
                  <geom type="sphere" size="0.25"/>
                  {"".join(_make_leg_xml(name, *direction) for name, direction in LEGS.items())}
                </body>
                {world_xml}
              </worldbody>
              <actuator>{motors}</actuator>
            </mujoco>"""
        self.model = mujoco.MjModel.from_xml_string(self.xml)
        self.data = mujoco.MjData(self.model)
        self._state = self.data.qpos[:QPOS_DIM], self.data.qvel[:QVEL_DIM]
        self._warning_counts = self.data.warning.number

    def reset_body(self, rng: np.random.Generator) -> np.ndarray:
        mujoco.mj_resetData(self.model, self.data)
        self._state[0][:] += rng.uniform(-0.1, 0.1, QPOS_DIM)
        self._state[1][:] += rng.normal(0, 0.1, QVEL_DIM)
        return np.concatenate(self._state)

    def step_body(self, action: np.ndarray) -> np.ndarray:
        self.data.ctrl = action
        mujoco.mj_step(self.model, self.data, SUBSTEPS)
        require_stable(self._warning_counts)
        return np.concatenate(self._state)


def _make_leg_xml(name: str, x: int, y: int) -> str:
    short, long = _format_numbers((0.2 * x, 0.2 * y, 0)), _format_numbers((0.4 * x, 0.4 * y, 0))
    # Each ankle bends downwards, which is a positive angle for the legs on the +x side.
    ankle = f'axis="{-x * y} 1 0" range="{"30 70" if x > 0 else "-70 -30"}"'
    return f"""
        <geom type="capsule" size="0.08" fromto="0 0 0 {short}"/>
        <body pos="{short}">
          <joint name="{name}_hip" axis="0 0 1" range="-30 30"/>
          <geom type="capsule" size="0.08" fromto="0 0 0 {short}"/>
          <body pos="{short}">
            <joint name="{name}_ankle" {ankle}/>
            <geom type="capsule" size="0.08" fromto="0 0 0 {long}"/>
          </body>
        </body>"""


def _format_numbers(values: Sequence[float] | np.ndarray) -> str:
    return " ".join(map(str, values))
