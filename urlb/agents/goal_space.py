"""The observation dimensions that make up a goal: prior knowledge of HIRO and UDRL."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


@dataclass(frozen=True)
class GoalSpace:
    """A *target* is a desired value of phi(s). A normalised target has its box scaled to ±1."""

    indices: tuple[int, ...]
    """The dimensions of an observation that make up phi(s)."""
    low: tuple[float, ...]
    high: tuple[float, ...]
    unit: tuple[float, ...] | float = 1.0
    """The error in each dimension that counts as 1."""
    relative: bool = False
    """Whether the box is centred on phi(s) at the time of choosing, rather than fixed."""
    hidden: tuple[int, ...] = ()
    """Dimensions that are masked for a goal-reaching policy, so that it is invariant to them."""

    @property
    def dim(self) -> int:
        return len(self.indices)

    @property
    def half_range(self) -> np.ndarray:
        return np.subtract(self.high, self.low) / 2

    def select_goal_dimensions(self, obs: Array) -> Array:
        return jnp.stack([obs[..., index] for index in self.indices], axis=-1)

    def compute_goal_error(self, obs: Array, target: Array) -> Array:
        """The goal g that networks take. With the target fixed, g' = phi(s) + g - phi(s')."""
        return (target - self.select_goal_dimensions(obs)) / np.asarray(self.unit)

    def denormalize_target(self, obs: Array, choice: Array) -> Array:
        return self._get_centre(obs) + self.half_range * choice

    def normalize_target(self, obs: Array, target: Array) -> Array:
        return jnp.clip((target - self._get_centre(obs)) / self.half_range, -1, 1)

    def sample_target(self, key: Array, obs: Array) -> Array:
        """A uniform target for each observation."""
        shape = (*obs.shape[:-1], self.dim)
        return self.denormalize_target(obs, jax.random.uniform(key, shape, minval=-1, maxval=1))

    def mask_observation(self, obs: Array) -> Array:
        return obs * ~np.isin(np.arange(obs.shape[-1]), self.hidden)

    def _get_centre(self, obs: Array) -> Array:
        return jnp.asarray(np.add(self.low, self.high) / 2) + (
            self.select_goal_dimensions(obs) if self.relative else 0
        )


# No observation of the legged bodies holds x or y, hence velocities. Jaco's brick is hidden, since
# it lies elsewhere in each task.
URLB_GOALS = {
    # uprightness, height, forward speed, pitch rate
    "walker": GoalSpace((0, 14, 16, 17), (-1, 0.1, -2, -5), (1, 1.4, 4, 5), (1, 0.4, 3, 15)),
    # uprightness, and velocity in the torso's frame
    "quadruped": GoalSpace((47, 44, 45, 46), (-1, -1, -1, -1), (1, 3, 1, 2), (0.5, 2, 2, 4)),
    # the hand's position
    "jaco": GoalSpace(
        (30, 31, 32), (-0.15, -0.15, 0.01), (0.15, 0.15, 0.3), 0.15, hidden=tuple(range(42, 55))
    ),
    # height from the start, forward speed, pitch rate
    "cheetah": GoalSpace((0, 8, 10), (-0.6, -10, -10), (0.2, 10, 10), (0.4, 5, 15)),
    "hopper": GoalSpace((0, 6, 8), (-0.9, -3, -10), (0.2, 3, 10), (0.4, 3, 15)),
    # position
    "point_mass_maze": GoalSpace((0, 1), (-0.29, -0.29), (0.29, 0.29), 0.1),
}
