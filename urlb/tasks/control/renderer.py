"""Camera images of a batch's simulators, through one OpenGL context for each model."""

import copy
from collections.abc import Callable

import mujoco
import numpy as np
from dm_control.mujoco import Camera, Physics, wrapper

from urlb.errors import InputError
from urlb.tasks import opengl


class Renderer:
    """dm_control binds a context to the thread that first uses it, so use only one thread."""

    def __init__(self, camera: int | str) -> None:
        self._camera = camera
        self._views: dict[tuple[int, int], tuple[Physics, Camera]] = {}

    def render(
        self, model: mujoco.MjModel, load_data: Callable[[mujoco.MjData], object], size: int
    ) -> np.ndarray:
        """Returns RGB bytes [size, size, 3] of the state that `load_data` writes."""
        if (key := (id(model), size)) not in self._views:
            self._views[key] = self._create_view(model, size)
        physics, camera = self._views[key]
        load_data(physics.data.ptr)
        return camera.render().copy()

    def close(self) -> None:
        """Frees the contexts, which dm_control fails to do when Python exits."""
        while self._views:
            self._views.popitem()[1][0].free()

    def _create_view(self, model: mujoco.MjModel, size: int) -> tuple[Physics, Camera]:
        physics = Physics.from_model(wrapper.MjModel(copy.copy(model)))
        buffer = physics.model.vis.global_
        buffer.offwidth, buffer.offheight = max(buffer.offwidth, size), max(buffer.offheight, size)
        try:
            return physics, Camera(physics, size, size, self._camera)
        except (RuntimeError, mujoco.FatalError) as error:
            raise InputError(
                f"MuJoCo cannot render ({error}). Set MUJOCO_GL to egl or osmesa before it is "
                f"imported. {opengl.INSTALL_HINT}"
            ) from None
