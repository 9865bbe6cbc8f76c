"""Prior knowledge of the ant for the preset `efficient`: network inputs and a posture cost.

The *heading frame* is the world frame rotated by the torso's yaw.
"""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array

from urlb.agents.goal_space import GoalSpace

# Indices into the ant's observation. The task's target or sensors follow the time.
POSITION, HEIGHT, QUATERNION, JOINT_ANGLES = slice(0, 2), slice(2, 3), slice(3, 7), slice(7, 15)
PLANAR_VELOCITY, OTHER_VELOCITIES = slice(15, 17), slice(17, 29)
TIME, TASK = slice(29, 30), slice(30, None)

LAYOUT_SCALE_M = 8.0
VELOCITY_SCALE = 2.0
GOAL_SATURATION_M = 2.0
"""Beyond this distance the worker's goal tends to a unit vector."""
PLATFORM_HEIGHT_M, TORSO_HEIGHT_M, HEIGHT_SCALE_M = 4.0, 0.6, 0.2
PROXIMITY_SCALE = 0.25
MAX_POSTURE_COST = 0.5
"""For each of tilt and height. It equals the worker's reward for 0.25 m of progress."""
PENALIZED_HEIGHTS_M = 0.8, 1.0
"""The cost of height rises over this range. Ant Gather terminates above it."""


def compute_heading(obs: Array) -> Array:
    """Returns (cos yaw, sin yaw) [..., 2], or zeros if the torso's x axis is vertical."""
    w, x, y, z = jnp.moveaxis(obs[..., QUATERNION], -1, 0)
    axis = jnp.stack([w * w + x * x - y * y - z * z, 2 * (w * z + x * y)], -1)
    return axis / jnp.maximum(jnp.linalg.norm(axis, axis=-1, keepdims=True), 1e-6)


def rotate_to_heading_frame(obs: Array, vector: Array) -> Array:
    (cos, sin), (x, y) = jnp.moveaxis(compute_heading(obs), -1, 0), jnp.moveaxis(vector, -1, 0)
    return jnp.stack([cos * x + sin * y, cos * y - sin * x], -1)


def rotate_to_world_frame(obs: Array, vector: Array) -> Array:
    (cos, sin), (x, y) = jnp.moveaxis(compute_heading(obs), -1, 0), jnp.moveaxis(vector, -1, 0)
    return jnp.stack([cos * x - sin * y, cos * y + sin * x], -1)


def compute_up_vector(obs: Array) -> Array:
    """Returns the world's z axis in the torso's frame [..., 3]."""
    w, x, y, z = jnp.moveaxis(obs[..., QUATERNION], -1, 0)
    return jnp.stack([2 * (x * z - w * y), 2 * (y * z + w * x), w * w - x * x - y * y + z * z], -1)


def compute_torso_height(obs: Array) -> Array:
    """Returns the height [..., 1] above the floor, or above Ant Fall's platform."""
    return obs[..., HEIGHT] % PLATFORM_HEIGHT_M


def compute_posture_cost(obs: Array) -> Array:
    """Returns the cost [...] of tilting and jumping. An overturned ant rarely recovers."""
    low, high = PENALIZED_HEIGHTS_M
    excess_height = jnp.clip((compute_torso_height(obs)[..., 0] - low) / (high - low), 0, 1)
    tilt = (1 - compute_up_vector(obs)[..., 2]) / 2
    return MAX_POSTURE_COST * (tilt + excess_height)


def encode_worker_input(obs: Array, target: Array) -> Array:
    """Returns features that are invariant to translating or yawing both the ant and `target`."""
    body = jnp.concatenate(
        [
            (compute_torso_height(obs) - TORSO_HEIGHT_M) / HEIGHT_SCALE_M,
            compute_up_vector(obs),
            obs[..., JOINT_ANGLES],
            rotate_to_heading_frame(obs, obs[..., PLANAR_VELOCITY]) / VELOCITY_SCALE,
            obs[..., OTHER_VELOCITIES] / VELOCITY_SCALE,
        ],
        -1,
    )
    offset = rotate_to_heading_frame(obs, target - obs[..., POSITION])
    goal = offset / jnp.sqrt((offset**2).sum(-1, keepdims=True) + GOAL_SATURATION_M**2)
    return jnp.concatenate(
        [jnp.broadcast_to(body, (*goal.shape[:-1], body.shape[-1])), 2 * goal], -1
    )


def encode_navigation_input(obs: Array) -> Array:
    """Returns the manager's features in the world frame, without the legs.

    The target is relative to the ant, so that the final approach generalises across targets.
    """
    target = obs[..., TASK]
    return jnp.concatenate(
        [
            obs[..., :3] / LAYOUT_SCALE_M,
            compute_up_vector(obs)[..., 2:],
            obs[..., PLANAR_VELOCITY] / VELOCITY_SCALE,
            obs[..., TIME],
            (target - obs[..., : target.shape[-1]]) / LAYOUT_SCALE_M,
        ],
        -1,
    )


def encode_gather_input(obs: Array) -> Array:
    """Returns the manager's features in the heading frame, which is the sensors' frame."""
    return jnp.concatenate(
        [
            rotate_to_heading_frame(obs, obs[..., POSITION]) / LAYOUT_SCALE_M,
            compute_up_vector(obs)[..., 2:],
            rotate_to_heading_frame(obs, obs[..., PLANAR_VELOCITY]) / VELOCITY_SCALE,
            obs[..., TIME],
            obs[..., TASK] / PROXIMITY_SCALE,
        ],
        -1,
    )


@dataclass(frozen=True)
class HeadingGoalSpace(GoalSpace):
    """Relative x, y targets, whose box is symmetric about 0 and aligned with the heading frame."""

    def denormalize_target(self, obs: Array, choice: Array) -> Array:
        return obs[..., POSITION] + rotate_to_world_frame(obs, choice * self.half_range)

    def normalize_target(self, obs: Array, target: Array) -> Array:
        offset = rotate_to_heading_frame(obs, target - obs[..., POSITION])
        return jnp.clip(offset / self.half_range, -1, 1)
