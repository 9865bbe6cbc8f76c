"""Computes a task's rewards for stored physics states."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from urlb.errors import InputError
from urlb.tasks.factory import make_vector_environment
from urlb.tasks.registry import CONTROL_TASKS, PHYSICS_DIMS, get_task


def relabel_episodes(episodes: Mapping[str, np.ndarray], task: str) -> dict[str, np.ndarray]:
    """Returns `episodes` with a `reward` [..., 1] of `task` for each row of `physics` [..., S].

    Only the maze's reward depends on `action` [..., A]. Without that key the actions are 0, as in
    ExORL's relabelling. The other arrays are not copied.
    """
    selected = get_task(task, CONTROL_TASKS)
    domain = selected.domain
    if "physics" not in episodes:
        raise InputError("Relabelling needs the array 'physics'; include it in `keys`.")
    physics = np.asarray(episodes["physics"])
    shape = physics.shape[:-1]
    zeros = np.broadcast_to(np.float32(0), (*shape, domain.action_dim))
    actions = np.asarray(episodes.get("action", zeros))
    inputs = ("physics", physics, PHYSICS_DIMS[domain]), ("action", actions, domain.action_dim)
    for key, array, width in inputs:
        if array.shape != (*shape, width):
            raise InputError(f"{task} needs {key} of shape {(*shape, width)}, not {array.shape}.")
        if not np.isfinite(array.sum()):  # The sum needs no temporary array.
            raise InputError(f"{key} has values that are not finite.")
    if "observation" in episodes and episodes["observation"].shape[-1] != domain.obs_dim:
        raise InputError(  # Walker's and Cheetah's physics states have the same width.
            f"{task} needs observations of width {domain.obs_dim}, not "
            f"{episodes['observation'].shape[-1]}: these episodes are from another domain."
        )
    simulation: Any = make_vector_environment([selected], [0])
    rewards = simulation.compute_rewards(
        physics.reshape(-1, physics.shape[-1]), actions.reshape(-1, domain.action_dim)
    )
    return {**episodes, "reward": rewards.reshape(*shape, 1)}
