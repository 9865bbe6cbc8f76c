"""Builds the single or vector environment of given tasks."""

import pkgutil
import threading
import warnings
from collections.abc import Sequence
from typing import Any

from urlb.tasks import opengl
from urlb.tasks.base import Episodic, Task
from urlb.tasks.installation import require_dm_control
from urlb.tasks.pixels import Pixels
from urlb.tasks.vector import EpisodicVector, ParallelEpisodic, SingleEnvironment, VectorEnvironment

_IMPORT_LOCK = threading.RLock()
"""Groups of runs start on separate threads, and `catch_warnings` is not thread-safe."""


def make_environment(task: Task, seed: int, evaluating: bool = False) -> Episodic:
    if not task.domain.pixels and issubclass(cls := _load_class(task), Episodic):
        return cls(task, seed, evaluating)
    return SingleEnvironment(task, make_vector_environment([task], [seed], evaluating), evaluating)


def make_vector_environment(
    tasks: Sequence[Task],
    seeds: Sequence[int],
    evaluating: bool = False,
    max_parallel_episodes: int = 1,
    thread_count: int = 1,
) -> VectorEnvironment:
    """Returns the environments of several runs of one domain, each with a task and a seed."""
    if tasks[0].domain.pixels:
        opengl.set_backend()
        state_tasks = [task.from_pixels(False) for task in tasks]
        return Pixels(
            make_vector_environment(
                state_tasks, seeds, evaluating, max_parallel_episodes, thread_count
            )
        )
    cls, *other_classes = {_load_class(task) for task in tasks}
    if not other_classes and Episodic not in cls.__mro__:
        return cls(tasks, seeds, max_parallel_episodes, thread_count)
    is_parallel = all(
        issubclass(env_class, ParallelEpisodic) for env_class in (cls, *other_classes)
    )
    parallel_episodes = max_parallel_episodes if is_parallel else 1
    envs = [
        make_environment(task, seed, evaluating)
        for task, seed in zip(tasks, seeds, strict=True)
        for _ in range(parallel_episodes)
    ]
    return EpisodicVector(envs, parallel_episodes)


def _load_class(task: Task) -> Any:
    require_dm_control()
    name = str(task.environment)
    with _IMPORT_LOCK, warnings.catch_warnings():
        # dm_control looks for a display when it is imported, and states need none.
        warnings.filterwarnings("ignore", module="glfw")
        try:
            return pkgutil.resolve_name(name)
        except Exception:
            if not name.startswith("urlb.tasks."):
                raise
            with opengl.disable_backend():  # MUJOCO_GL may name one that cannot be loaded.
                return pkgutil.resolve_name(name)
