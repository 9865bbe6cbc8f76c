"""HIRO's agent: a manager and a worker, both trained by TD3."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from urlb.agents import Agent, Batch, Context, Metrics, Replay, Schedule, Setting, finetune_only
from urlb.agents.interface import prefix_metrics
from urlb.agents.methods.hiro import batches
from urlb.agents.methods.hiro.recipes import EFFICIENT_RECIPES, RECIPES, Recipe
from urlb.agents.methods.hiro.td3 import Demonstrations, TD3State
from urlb.agents.normalization import ObservationNormalizer
from urlb.agents.replay import Trajectory

SEGMENT_STEPS = 10
"""The paper's c: steps between the manager's actions."""
GOAL_INTERVAL_STEPS = 50
"""Steps that a random target is held for, and between blocks of updates."""
DEMONSTRATION_BATCH_SIZE = 32


class State(struct.PyTreeNode):
    worker: TD3State
    manager: TD3State
    scaler: ObservationNormalizer


class Carry(struct.PyTreeNode):
    target: Array  # [G]; absolute, so that the goal transition leaves it as it is
    random: Array
    """Whether this goal interval's target is random."""


@dataclass(frozen=True)
class HIRO(Agent):
    """A manager sets goals for a worker that is trained to reach them (Nachum et al., 2018)."""

    correction: bool = finetune_only(True)
    """Whether the manager's past actions are relabelled for the current worker."""
    frozen_worker: bool = finetune_only(False)
    """Whether the worker stops learning after pretraining."""
    worker_relabelling: bool | None = None
    """Whether the worker also learns from targets that it was not given. None: the recipe's."""
    hierarchy: bool = True
    """Without it, the worker is plain TD3 on the task's reward."""
    preset: Literal["default", "efficient"] = "default"
    """On the ant, `default` is the paper's settings and `efficient` is ours, for a CPU budget."""

    @property
    def pretrains(self) -> bool:
        return self.hierarchy

    def recipe(self, setting: Setting) -> Recipe:
        """Override this for a task of your own, or to tune."""
        if self.preset == "efficient":
            if setting.domain not in EFFICIENT_RECIPES:
                domains = ", ".join(EFFICIENT_RECIPES)
                raise ValueError(f"preset=efficient is for {domains}, not {setting.domain}")
            return EFFICIENT_RECIPES[setting.domain]
        if setting.domain not in RECIPES:
            raise ValueError(f"HIRO has no goal space for {setting.domain}; override `recipe`")
        return RECIPES[setting.domain]

    def validate(self, setting: Setting) -> None:
        if setting.discrete:
            raise ValueError("HIRO needs continuous actions")
        if self.recipe(setting).novelty_weight and setting.batch_size < 2:
            raise ValueError("the novelty bonus needs a batch_size of at least 2")
        if self.frozen_worker and not setting.pretraining and not setting.pretrained:
            raise ValueError("a frozen worker needs the hierarchy, and pretrain_frames above 0")

    def schedule(self, setting: Setting) -> Schedule:
        updates = GOAL_INTERVAL_STEPS // SEGMENT_STEPS
        return dataclasses.replace(
            setting.schedule, block_steps=GOAL_INTERVAL_STEPS, block_updates=updates
        )

    def init(self, key: Array, setting: Setting) -> State:
        recipe, (worker_key, manager_key) = self.recipe(setting), jax.random.split(key)
        obs, target = jnp.zeros(setting.obs_dim), jnp.zeros(recipe.goals.dim)
        scaler = ObservationNormalizer.create(len(obs), frozen=not recipe.standardises)
        worker_dim = len(self._make_worker_input(scaler, recipe, obs, target))
        manager_dim = len(self._make_manager_input(scaler, recipe, obs))
        return State(
            recipe.worker.init(worker_key, worker_dim, setting.action_dim, setting),
            recipe.manager.init(manager_key, manager_dim, len(target), setting),
            scaler,
        )

    def transfer(self, fresh: State, pretrained: State) -> State:
        return pretrained.replace(manager=fresh.manager)

    def init_carry(self, setting: Setting) -> Carry:
        return Carry(jnp.zeros(self.recipe(setting).goals.dim), jnp.bool_(False))

    def begin_episode(
        self, state: State, carry: Carry, key: Array, obs: Array, context: Context
    ) -> Carry:
        return carry.replace(target=self.recipe(context.setting).goals.sample_target(key, obs))

    def act(
        self, state: State, carry: Carry, key: Array, obs: Array, context: Context
    ) -> tuple[Array, Carry]:
        setting, recipe = context.setting, self.recipe(context.setting)
        target_key, noise_key, warmup_key = jax.random.split(key, 3)
        if self.hierarchy and not (setting.pretraining and context.evaluating):
            choose = functools.partial(self._choose_target, state, carry, target_key, obs, context)
            carry = jax.lax.cond(context.episode_step % SEGMENT_STEPS == 0, choose, lambda: carry)
        action = self.compute_worker_action(state, recipe, obs, carry.target)
        if context.evaluating:
            return action, carry
        action = recipe.worker.add_exploration_noise(action, noise_key)
        if recipe.random_warmup and not setting.pretrained:
            action = jnp.where(context.warming_up, setting.sample_random_action(warmup_key), action)
        return action, carry

    def _choose_target(
        self, state: State, carry: Carry, key: Array, obs: Array, context: Context
    ) -> Carry:
        recipe = self.recipe(context.setting)
        manager_input = self._make_manager_input(state.scaler, recipe, obs)
        normalized_target = state.manager.compute_action(manager_input)
        if context.evaluating:
            return carry.replace(target=recipe.goals.denormalize_target(obs, normalized_target))
        noise_key, bernoulli_key, uniform_key = jax.random.split(key, 3)
        manager_target = recipe.goals.denormalize_target(
            obs, recipe.manager.add_exploration_noise(normalized_target, noise_key)
        )
        is_random_phase = context.setting.pretraining | (context.warming_up & recipe.random_warmup)
        is_interval_start = context.episode_step % GOAL_INTERVAL_STEPS == 0
        use_random_goal = jax.random.bernoulli(bernoulli_key, recipe.random_spans)
        random = jnp.where(is_interval_start, is_random_phase | use_random_goal, carry.random)
        random_target = jnp.where(
            is_interval_start, recipe.goals.sample_target(uniform_key, obs), carry.target
        )
        return Carry(jnp.where(random, random_target, manager_target), random)

    def _make_manager_input(
        self, scaler: ObservationNormalizer, recipe: Recipe, obs: Array
    ) -> Array:
        return (recipe.encode_manager_input or scaler)(obs)

    def _make_worker_input(
        self, scaler: ObservationNormalizer, recipe: Recipe, obs: Array, target: Array
    ) -> Array:
        if not self.hierarchy:
            return scaler(obs)
        if recipe.encode_worker_input:
            return recipe.encode_worker_input(obs, target)
        goal, masked_obs = (
            recipe.goals.compute_goal_error(obs, target),
            recipe.goals.mask_observation(scaler(obs)),
        )
        return jnp.concatenate(
            [jnp.broadcast_to(masked_obs, (*goal.shape[:-1], obs.shape[-1])), goal], -1
        )

    def compute_worker_action(
        self, state: State, recipe: Recipe, obs: Array, target: Array
    ) -> Array:
        return state.worker.compute_action(
            self._make_worker_input(state.scaler, recipe, obs, target)
        )

    def update(
        self, state: State, key: Array, replay: Replay, context: Context
    ) -> tuple[State, Metrics]:
        """A segment's learning: several steps of the worker, then one of the manager."""
        setting, recipe = context.setting, self.recipe(context.setting)
        metrics: Metrics = {}
        scaler_key, worker_key, sample_key, manager_key = jax.random.split(key, 4)
        state = state.replace(scaler=state.scaler.fit_once(scaler_key, replay))

        def update_worker(worker: TD3State, key: Array) -> tuple[TD3State, Metrics]:
            sample_key, noise_key = jax.random.split(key)
            batch = self.sample_worker_batch(state, sample_key, replay, setting)
            return recipe.worker.update(worker, batch, noise_key)

        if setting.pretraining or not self.frozen_worker:
            keys = jax.random.split(worker_key, recipe.worker_updates)
            worker, steps = jax.lax.scan(update_worker, state.worker, keys)
            state = state.replace(worker=worker)
            metrics |= prefix_metrics("worker", jax.tree.map(jnp.mean, steps))
        if self.hierarchy and not setting.pretraining:
            batch = self.sample_manager_batch(state, sample_key, replay, setting, context.step)
            demonstrations = None
            if recipe.manager.imitation_weight:
                demonstration_key = jax.random.fold_in(sample_key, 2)
                demonstrations = self.sample_demonstrations(
                    state, demonstration_key, replay, recipe
                )
            manager, step = recipe.manager.update(state.manager, batch, manager_key, demonstrations)
            state = state.replace(manager=manager)
            metrics |= prefix_metrics("manager", step)
        return state, metrics

    def sample_worker_batch(
        self, state: State, key: Array, replay: Replay, setting: Setting
    ) -> Batch:
        recipe, (start_key, relabel_key) = self.recipe(setting), jax.random.split(key)
        slot, start = replay.sample_start_indices(start_key, setting.batch_size, setting.n_step)
        window = replay.read(slot, start, setting.n_step)
        target = window.carry.target[:, 0]
        if (
            recipe.worker_relabelling
            if self.worker_relabelling is None
            else self.worker_relabelling
        ):
            target = batches.relabel_goals(recipe.goals, relabel_key, replay, slot, start, window)
        if self.hierarchy:
            window = window.replace(reward=_compute_intrinsic_rewards(recipe, window, target))
        first, last = (
            self._make_worker_input(state.scaler, recipe, window.obs[:, t], target) for t in (0, -1)
        )
        return Batch(
            first,
            window.action[:, 0],
            *window.compute_n_step_return(recipe.worker.discount),
            last,
            (),
        )

    def sample_manager_batch(
        self, state: State, key: Array, replay: Replay, setting: Setting, step: Array | int = 0
    ) -> Batch:
        recipe, (start_key, noise_key) = self.recipe(setting), jax.random.split(key)
        segment, ends = batches.sample_segments(
            start_key, replay, setting.batch_size, SEGMENT_STEPS
        )
        shape = setting.batch_size, batches.RANDOM_CANDIDATES, recipe.goals.dim
        normalized_targets = batches.make_candidates(
            recipe.goals, segment, jax.random.normal(noise_key, shape)
        )
        normalized_target = normalized_targets[:, 0]
        if self.correction:
            worker = functools.partial(self.compute_worker_action, state, recipe)
            normalized_target = batches.apply_off_policy_correction(
                recipe.goals,
                segment,
                normalized_targets,
                worker,
                recipe.correction_stride,
                recipe.correction_chunk_size,
            )
        # The discount applies once a segment, not once a step.
        reward, not_terminated = segment.compute_n_step_return(1.0)
        discount = recipe.manager.discount * (
            not_terminated if recipe.bootstraps_timeouts else 1.0 - ends
        )
        first, last = (
            self._make_manager_input(state.scaler, recipe, segment.obs[:, t]) for t in (0, -1)
        )
        reward *= recipe.manager_reward_scale
        if recipe.novelty_weight:
            weight = recipe.novelty_weight * jnp.maximum(1 - step / recipe.novelty_steps, 0)
            reward += weight * batches.compute_novelty(recipe.goals, segment.obs[:, -1])
        return Batch(first, normalized_target, reward, discount, last, ())

    def sample_demonstrations(
        self, state: State, key: Array, replay: Replay, recipe: Recipe
    ) -> Demonstrations:
        """Returns the manager's inputs and uncorrected actions in the best stored episodes."""
        steps = batches.sample_best_segments(key, replay, DEMONSTRATION_BATCH_SIZE, SEGMENT_STEPS)
        obs, target = steps.obs[:, 0], steps.carry.target[:, 0]
        return Demonstrations(
            self._make_manager_input(state.scaler, recipe, obs),
            recipe.goals.normalize_target(obs, target),
        )


def _compute_intrinsic_rewards(recipe: Recipe, window: Trajectory, target: Array) -> Array:
    """Returns the worker's rewards [B, T]. A terminal state is absorbing, and makes no progress."""
    add_return = functools.partial(
        batches.add_absorbing_return, window, discount=recipe.worker.discount
    )
    if recipe.rewards_progress:
        reward = batches.compute_progress_rewards(recipe.goals, window, target)
    else:
        reward = add_return(batches.compute_worker_rewards(recipe.goals, window, target))
    if recipe.compute_state_cost:
        reward -= add_return(recipe.compute_state_cost(window.obs[:, 1:]))
    return reward
