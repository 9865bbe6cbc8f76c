"""A vector environment that steps dm_control's models natively, on `mujoco.batch`."""

import abc
import copy
import functools
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, ClassVar

import mujoco
import numpy as np
from dm_control.mujoco import Physics
from mujoco.batch import Batch, SimulationError

from urlb.tasks.base import Task
from urlb.tasks.control.renderer import Renderer
from urlb.tasks.stability import make_instability_error
from urlb.tasks.vector import StepErrors, VectorEnvironment

# Computing up to this stage leaves positions current, and force sensors as dm_control reports them.
STAGE = mujoco.mjtStage.mjSTAGE_VEL.value
RELABEL_BATCH_SIZE = 1024


@dataclass
class Scene:
    """A compiled dm_control model, which all environments of a process share for their resets."""

    physics: Physics
    control_seconds: float
    initialize_episode: Callable[[np.random.RandomState], None]
    """Samples an initial state into `physics`."""
    lock: threading.Lock = field(default_factory=threading.Lock)

    def __post_init__(self) -> None:
        self.model = copy.copy(self.physics.model.ptr)
        """For stepping. A reset changes the options of `physics.model` while it runs."""


class Simulation(VectorEnvironment):
    """Subclasses define a domain: its scenes, observation and rewards."""

    camera: ClassVar[int | str]
    data_fields: ClassVar[tuple[str, ...]]
    """The `MjData` fields that the observation and the reward read."""

    @staticmethod
    @abc.abstractmethod
    def build_scene(name: str) -> Scene: ...

    def get_scene_name(self, variant: str) -> str:
        """Variants that differ only in their reward share a scene."""
        return variant

    @abc.abstractmethod
    def prepare(self, model: mujoco.MjModel, variants: np.ndarray) -> None:
        """Looks up indices in `model`, and the reward parameters of each index's variant."""

    @abc.abstractmethod
    def get_observation(self, data: Any) -> np.ndarray:
        """Returns [..., D] in dm_control's order, from one `MjData` or from the batch's fields."""

    @abc.abstractmethod
    def get_reward(self, data: Any) -> np.ndarray:
        """Returns [N] from the batch's fields."""

    def set_task_state(self, qpos: np.ndarray) -> None:
        """For relabelling: overwrites the part of `qpos` [N, nq] that defines the task, if any."""

    def __init__(
        self,
        tasks: Sequence[Task],
        seeds: Sequence[int],
        parallel_episodes: int = 1,
        thread_count: int = 1,
    ) -> None:
        super().__init__(tasks[0].domain, len(tasks), parallel_episodes)
        variants = np.repeat([task.variant for task in tasks], parallel_episodes)
        self._rngs = [np.random.RandomState(seed) for seed in seeds]
        self._scenes = [
            _get_scene(self.build_scene, self.get_scene_name(v)) for v in variants.tolist()
        ]
        model, self.step_seconds = self._scenes[0].model, self._scenes[0].control_seconds
        self.batch = Batch(model, self.size, min(thread_count, self.size), persistent=True)
        self.batch.set_models([scene.model for scene in self._scenes])
        self.substeps = round(self.step_seconds / model.opt.timestep)
        self._data = self._bind_fields(self.batch)
        self.physics = _bind_physics(self.batch)
        self._control = self.batch.bind("ctrl")
        self._warning_counts = self.batch.warning[..., 1]
        self._control_low, high = model.actuator_ctrlrange.T.copy()
        self._control_scale = (high - self._control_low) / 2
        self._renderer = Renderer(self.camera)
        self.prepare(model, variants)

    def reset_episode(self, index: int) -> np.ndarray:
        scene, batch = self._scenes[index], self.batch
        batch.reset([index], stage=mujoco.mjtStage.mjSTAGE_NONE.value)  # Clears its warnings.
        with scene.lock:
            with scene.physics.reset_context():
                scene.initialize_episode(self._rngs[index // self.parallel_episodes])
            data = scene.physics.data.ptr
            mujoco.mj_getState(
                scene.model, data, batch.state[index], mujoco.mjtState.mjSTATE_INTEGRATION
            )
            # dm_control computes the first sensor readings without actuation; the batch would not.
            observation = self.get_observation(data)
        batch.forward([index], STAGE)
        return observation

    def step_episodes(self, actions: np.ndarray, active: np.ndarray) -> StepErrors:
        self._control[:] = self._compute_controls(actions)
        errors: StepErrors = {}
        try:
            self.batch.step(active, self.substeps, STAGE)
        except SimulationError as error:
            errors |= {index: RuntimeError(self.batch.error(index)) for index in error.ids.tolist()}
        warning_counts = self._warning_counts
        if np.count_nonzero(warning_counts):
            for index in np.flatnonzero(active & warning_counts.any(axis=1)).tolist():
                errors[index] = make_instability_error(warning_counts[index])
        self.observation[:] = self.get_observation(self._data)
        self.reward[:] = self.get_reward(self._data)
        return errors

    def compute_rewards(self, physics: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Returns the rewards [N] of its one task for states [N, S] reached by actions [N, A]."""
        model = copy.copy(self._scenes[0].model)
        # No reward reads a force, and collision detection would take most of the time.
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONSTRAINT.value
        batch = Batch(model, RELABEL_BATCH_SIZE)
        data, states = self._bind_fields(batch), _bind_physics(batch)
        rewards = np.empty(len(physics), np.float32)
        for start in range(0, len(physics), batch.nsim):
            count = min(batch.nsim, len(physics) - start)
            rows = slice(start, start + count)
            states[:count] = physics[rows]
            batch.ctrl[:count] = self._compute_controls(actions[rows])
            self.set_task_state(batch.qpos)
            batch.forward(np.arange(count), STAGE)
            rewards[rows] = self.get_reward(data)[:count]
        return rewards

    def _bind_fields(self, batch: Batch) -> SimpleNamespace:
        return SimpleNamespace(**{name: batch.bind(name) for name in self.data_fields})

    def _compute_controls(self, actions: np.ndarray) -> np.ndarray:
        control = self._control_low + self._control_scale * np.add(actions, 1, dtype=np.float64)
        # The original rounds controls to float32, and chaos would amplify any difference.
        return control.astype(np.float32)

    def render(self, index: int, size: int) -> np.ndarray:
        load_data = functools.partial(self.batch.get_data, index)
        return self._renderer.render(self._scenes[index].model, load_data, size)

    def get_rng_states(self, index: int) -> dict[str, Any]:
        return {"reset": self._rngs[index // self.parallel_episodes].get_state(legacy=False)}

    def set_rng_states(self, index: int, states: dict[str, Any]) -> None:
        self._rngs[index // self.parallel_episodes].set_state(states["reset"])

    def close(self) -> None:
        self._renderer.close()


def _bind_physics(batch: Batch) -> np.ndarray:
    """Returns a view of each simulation's [qpos, qvel, act], which follow the time in its state."""
    model = batch.model
    return batch.state[:, 1 : 1 + model.nq + model.nv + model.na]


@functools.cache
def _get_scene(build_scene: Callable[[str], Scene], name: str) -> Scene:
    return build_scene(name)


def get_sensor_slice(
    model: mujoco.MjModel, first: int | str, last: int | str | None = None
) -> slice:
    """Returns the range of `sensordata` that holds the sensors from `first` through `last`."""
    end = model.sensor(first if last is None else last)
    return slice(model.sensor(first).adr[0], end.adr[0] + end.dim[0])
