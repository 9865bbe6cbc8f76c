"""A fixed overhead camera for videos, on a model of its own so that it adds no cost to a step."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from urlb.tasks.control.renderer import Renderer

FIELD_OF_VIEW_DEGREES = 15.0
"""Narrow, so that walls hide little of the floor."""
MARKER_THICKNESS_M = 0.02


class Marker(NamedTuple):
    """A disc that is drawn but not simulated."""

    position: Sequence[float] | np.ndarray
    radius_m: float
    rgba: tuple[float, float, float, float]


class OverheadCamera:
    """Shows the rectangle from `low` to `high` of the model `xml`, with +y at the top."""

    def __init__(self, xml: str, low: np.ndarray, high: np.ndarray, max_markers: int) -> None:
        self._xml, self._low, self._high, self._max_markers = xml, low, high, max_markers
        self._renderer = Renderer(camera=0)

    def render(self, qpos: np.ndarray, markers: Sequence[Marker], size: int) -> np.ndarray:
        def load_data(data: mujoco.MjData) -> None:
            data.qpos = qpos
            mujoco.mj_kinematics(self._model, data)
            data.model.site_rgba = 0
            for index, marker in enumerate(markers):
                data.site_xpos[index] = marker.position
                data.model.site_size[index, 0] = marker.radius_m
                data.model.site_rgba[index] = marker.rgba

        return self._renderer.render(self._model, load_data, size)

    def close(self) -> None:
        self._renderer.close()

    @functools.cached_property
    def _model(self) -> mujoco.MjModel:
        spec, width = mujoco.MjSpec.from_string(self._xml), max(self._high - self._low)
        height = width / 2 / math.tan(math.radians(FIELD_OF_VIEW_DEGREES / 2))
        position = [*(self._low + self._high) / 2, height]
        spec.worldbody.add_camera(pos=position, fovy=FIELD_OF_VIEW_DEGREES)
        spec.stat.extent = height  # The clipping planes are multiples of it.
        spec.visual.map.znear, spec.visual.map.zfar = 0.5, 2
        spec.visual.headlight.ambient, spec.visual.headlight.specular = [0.6] * 3, [0] * 3
        for _ in range(self._max_markers):
            spec.worldbody.add_site(
                type=mujoco.mjtGeom.mjGEOM_CYLINDER, size=[1, MARKER_THICKNESS_M, 0]
            )
        return spec.compile()
