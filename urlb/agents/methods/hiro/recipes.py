"""HIRO's settings in each domain: the paper's on its own tasks, and ours on URLB's."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

from jax import Array

from urlb.agents.goal_space import URLB_GOALS, GoalSpace
from urlb.agents.methods.hiro import ant_features
from urlb.agents.methods.hiro.td3 import TD3

_WORKER = TD3(
    discount=0.98,
    noise_std=0.3,
    smoothing_std=0.2,
    target_rate=0.02,
    actor_rate_share=0.3,
    saturation_penalty=1e-3,
)
_MANAGER = dataclasses.replace(_WORKER, discount=0.9, noise_std=0.2, actor_rate_share=0.1)


@dataclass(frozen=True)
class Recipe:
    """The defaults are for the reward-free protocol."""

    goals: GoalSpace
    worker: TD3 = _WORKER
    manager: TD3 = _MANAGER
    manager_reward_scale: float = 0.1
    worker_updates: int = 5
    """Per update of the manager, which has one per segment."""
    worker_relabelling: bool = True
    random_spans: float = 0.2
    """The fraction of goal intervals that have a uniform target instead of the manager's."""
    random_warmup: bool = True
    """Whether the warm-up is random, rather than the noisy initial policies'."""
    standardises: bool = True
    bootstraps_timeouts: bool = True
    """Whether the manager's values reach past an episode's time limit."""
    rewards_progress: bool = False
    """Whether the worker's reward is the decrease in distance, instead of minus the distance."""
    compute_state_cost: Callable[[Array], Array] | None = None
    """Maps the observations after steps to costs that are subtracted from the worker's rewards."""
    encode_worker_input: Callable[[Array, Array], Array] | None = None
    """Maps observations and targets, which broadcast. None: the masked observation and the goal."""
    encode_manager_input: Callable[[Array], Array] | None = None
    """None: the observation."""
    correction_stride: int = 1
    """The off-policy correction compares one action in this many."""
    correction_chunk_size: int | None = None
    """Segments that a CPU corrects at a time, so that activations fit its cache. None: all."""
    novelty_weight: float = 0.0
    """The manager's bonus per goal unit between a segment's end and the nearest in its batch."""
    novelty_steps: int = 300_000
    """The bonus decays linearly to 0 over this many steps."""


def _make_relative_goal_space(goal_range: tuple[float, ...], hidden: range) -> GoalSpace:
    """Goals displace the first dimensions. x, y and `hidden` are masked for the worker."""
    low = tuple(-x for x in goal_range)
    return GoalSpace(
        tuple(range(len(goal_range))), low, goal_range, relative=True, hidden=(0, 1, *hidden)
    )


def _make_ant_recipe(hidden: range) -> Recipe:
    """The paper's. Its noise is 1.0 and its smoothing 0.2, in raw units on both levels."""
    goal_range = (10, 10, 0.5, 1, 1, 1, 1, *(0.5, 0.3) * 4)  # x, y, z, quaternion, hips and ankles
    torque = 30
    noise, smoothing = (tuple(raw / x for x in goal_range) for raw in (1.0, 0.2))
    return Recipe(
        _make_relative_goal_space(goal_range, hidden),
        worker=TD3(0.99, 1.0 / torque, 0.2 / torque, 0.005, actor_rate_share=0.1),
        manager=TD3(0.99, noise, smoothing, 0.005, actor_rate_share=0.1),
        worker_updates=10,
        worker_relabelling=False,
        random_spans=0.0,
        random_warmup=False,
        standardises=False,
        bootstraps_timeouts=False,
        correction_chunk_size=2,
    )


# The paper has no point maze. Its settings for the ant do not solve one in 200k steps.
_POINT = Recipe(
    _make_relative_goal_space((5, 5), hidden=range(7, 9)),
    worker=dataclasses.replace(_WORKER, discount=0.9, noise_std=0.2, actor_rate_share=0.5),
    manager=TD3(0.98, 0.5, 0.1, 0.05, actor_rate_share=0.3, saturation_penalty=1e-3),
    manager_reward_scale=0.01,
    worker_updates=2,
    worker_relabelling=False,
    random_spans=0.1,
)

RECIPES = {
    **{domain: Recipe(goals) for domain, goals in URLB_GOALS.items()},
    **dict.fromkeys(("ant_maze", "ant_push", "ant_fall"), _make_ant_recipe(hidden=range(30, 33))),
    "ant_gather": _make_ant_recipe(hidden=range(30, 50)),
    "point_maze": _POINT,
}

# The manager is the point maze's, with half the reward scale since distances are twice as long.
_EFFICIENT_NAVIGATION = Recipe(
    GoalSpace((0, 1), (-10, -10), (10, 10), unit=0.5, relative=True),
    worker=dataclasses.replace(
        _WORKER, discount=0.95, noise_std=0.2, actor_rate_share=0.5, max_hidden_dim=128
    ),
    manager=dataclasses.replace(_POINT.manager, max_hidden_dim=128),
    manager_reward_scale=0.005,
    standardises=False,
    rewards_progress=True,
    compute_state_cost=ant_features.compute_posture_cost,
    encode_worker_input=ant_features.encode_worker_input,
    encode_manager_input=ant_features.encode_navigation_input,
    correction_stride=3,
    correction_chunk_size=10,
)
_EFFICIENT_GATHER = dataclasses.replace(
    _EFFICIENT_NAVIGATION,
    goals=ant_features.HeadingGoalSpace((0, 1), (-5, -5), (5, 5), unit=0.5, relative=True),
    manager=dataclasses.replace(_EFFICIENT_NAVIGATION.manager, discount=0.9, noise_std=0.3),
    manager_reward_scale=1.0,
    random_spans=0.1,
    encode_manager_input=ant_features.encode_gather_input,
)
# Heading for the target is a local optimum, and the critic cannot see where the block is. The bonus
# makes the ant find the detour, and imitation makes it repeat the few episodes that did.
_EFFICIENT_BLOCK = dataclasses.replace(
    _EFFICIENT_NAVIGATION,
    manager=dataclasses.replace(_EFFICIENT_NAVIGATION.manager, imitation_weight=10.0),
    novelty_weight=0.15,
)

EFFICIENT_RECIPES = {
    "ant_maze": _EFFICIENT_NAVIGATION,
    **dict.fromkeys(("ant_push", "ant_fall"), _EFFICIENT_BLOCK),
    "ant_gather": _EFFICIENT_GATHER,
    "point_maze": dataclasses.replace(_POINT, worker_relabelling=True),
}
