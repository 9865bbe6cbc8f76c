"""An agent's functions, compiled for one setting and checked against their contract."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from urlb.agents import Agent, Context, Metrics, Outcome, Replay, Setting
from urlb.agents.interface import ContractError
from urlb.agents.networks.matmul import PRECISION
from urlb.agents.replay import Trajectory
from urlb.benchmark.training.contract import (
    check_pair,
    check_same_structure,
    check_scalars,
    is_key,
)
from urlb.benchmark.training.pruning import PrunedFunction
from urlb.benchmark.training.step_buffer import Packer, StepState

# On a CPU this compiles in half the time of JAX's default, Threefry.
PRNG_IMPL = "philox4x32"
INIT, LEARN, TRAIN, EVALUATE, INFER = range(5)
# XLA would concatenate the operands of products that share a kernel, which costs more memory
# traffic than the merged product saves.
UPDATE_COMPILER_OPTIONS = {"xla_gpu_dot_merger_threshold_mb": 0}


def make_stream_key(seed: Array, purpose: int) -> Array:
    """Returns the root key of one of a run's independent random streams."""
    return jax.random.fold_in(jax.random.key(seed, impl=PRNG_IMPL), purpose)


class UpdateMetrics(struct.PyTreeNode):
    """The means over one block of updates, in one array so that they take one transfer.

    If an update's metrics were not all finite, these are the first such update's instead.
    """

    values: Any  # [..., M]
    names: tuple[str, ...] = struct.field(pytree_node=False)


class CompiledAgent:
    """Episode starts and actions map a packed `StepState` to the next; updates map the state.

    For several runs every function but `init` and `transfer` is vectorised, and what belongs to
    a run has a leading run axis. One run has no such axis, and so keeps its real branches.
    """

    def __init__(
        self, agent: Agent, setting: Setting, run_count: int = 1, precision: str = "float32"
    ) -> None:
        self.run_count = run_count
        self.agent = agent
        self.precision = precision
        self.setting = dataclasses.replace(setting, schedule=agent.schedule(setting))
        obs, action = setting.obs_spec.generate_value(), setting.action_spec.generate_value()
        real, integer = np.float32(0), np.int32(0)
        key_data = jax.random.key_data(jax.random.key(0, impl=PRNG_IMPL))
        carry = agent.init_carry(self.setting)
        if any(map(is_key, jax.tree.leaves(carry))):
            raise ContractError(agent.init_carry, "cannot hold keys: each call is given its own")
        zeros: Any = obs, real, real, real, integer, action, obs, integer, integer, key_data, carry
        self._zero_state = StepState(*zeros)
        self.packer = Packer(self._zero_state)
        self._act_functions: dict[tuple[bool, tuple[int, ...]], PrunedFunction] = {}

        vmap, times = self.vmap_over_runs, np.arange(setting.episode_steps + 1)
        self.init = jax.jit(self._init_state)
        self.make_step_state = jax.jit(vmap(self._make_step_state, None))
        self.get_carry = jax.jit(
            vmap(lambda state, packed: self._apply_observe(state, packed).carry)
        )
        self.begin_training = jax.jit(vmap(functools.partial(self._begin_episode, False)))
        self.begin_evaluation = jax.jit(vmap(self._begin_evaluation, (0, 0, 0, 0, None)))
        self.infer_task = jax.jit(vmap(self._infer_task, (0, 0, 0, 0, None)))
        self.make_replay = jax.jit(vmap(self._make_replay))
        self.add_episode = jax.jit(vmap(self._add_episode), donate_argnums=0)
        self.get_frames = jax.jit(vmap(lambda frames, slot: frames.get(slot, times), (0, None)))
        self.put_frames = jax.jit(
            vmap(lambda frames, *episode: frames.put(*episode), (0, None, 0)), donate_argnums=0
        )
        self.run_updates = jax.jit(
            self._run_updates, donate_argnums=0, compiler_options=UPDATE_COMPILER_OPTIONS
        )

    def vmap_over_runs(self, function: Callable[..., Any], axes: Any = 0) -> Callable[..., Any]:
        """Also applies the protocol's precision to the layers that `function` calls."""

        def call_at_precision(*args: Any) -> Any:
            with PRECISION(self.precision):
                return function(*args)

        if self.run_count == 1:
            return call_at_precision
        return jax.vmap(call_at_precision, axes, axis_size=self.run_count)

    def squeeze_single_run[T: (np.ndarray, Array)](self, array: T) -> T:
        """Returns `array` [runs, ...] as the functions take it."""
        return array[0] if self.run_count == 1 else array

    def stack_runs(self, trees: Sequence[Any]) -> Any:
        return trees[0] if self.run_count == 1 else jax.tree.map(lambda *x: jnp.stack(x), *trees)

    def select_run(self, tree: Any, run_index: int) -> Any:
        return tree if self.run_count == 1 else jax.tree.map(lambda x: x[run_index], tree)

    def get_act_function(self, state: Any, packed: np.ndarray, evaluating: bool) -> PrunedFunction:
        if (key := (evaluating, packed.shape)) not in self._act_functions:
            act = (
                self._act_in_evaluation
                if evaluating
                else functools.partial(self._choose_action, False)
            )
            self._act_functions[key] = PrunedFunction(self.vmap_over_runs(act), state, packed)
        return self._act_functions[key]

    def transfer(self, initial: Any, pretrained: Any) -> Any:
        state = self.agent.transfer(initial, pretrained)
        check_same_structure(self.agent.transfer, "state", state, initial)
        return jax.tree.map(jnp.array, state)  # Updates overwrite leaves, so none may be shared.

    def _init_state(self, seed: Array) -> Any:
        return self.agent.init(make_stream_key(seed, INIT), self.setting)

    def _make_step_state(self, step: Array, carry: Any = None) -> Array:
        current = self._zero_state._replace(step=step)
        return self.packer.pack(current if carry is None else current._replace(carry=carry))

    def _infer_task(self, state: Any, seed: Array, obs: Array, reward: Array, step: Array) -> Array:
        """Returns a packed `StepState`. Only the carry can change, so nothing is learned."""
        key = make_stream_key(seed, INFER)
        carry = self.agent.infer_task(state, key, obs, reward, self.setting)
        check_same_structure(self.agent.infer_task, "carry", carry, self._zero_state.carry)
        return self._make_step_state(step, carry)

    def _apply_observe(self, state: Any, packed: Array, evaluating: bool = False) -> StepState:
        """Shows the agent the last step's outcome. Deferring that saves a call per step."""
        current: StepState = self.packer.unpack(packed)
        outcome = Outcome(
            current.obs,
            current.action,
            current.reward,
            current.discount,
            current.next_obs,
            current.last > 0,
        )
        step = current.step if evaluating else current.step - 1
        context = Context(self.setting, step, current.episode_step - 1, evaluating)
        carry = self.agent.observe(state, current.carry, outcome, context)
        check_same_structure(self.agent.observe, "carry", carry, current.carry)
        has_stepped = current.episode_step > 0
        return current._replace(
            carry=jax.tree.map(functools.partial(jnp.where, has_stepped), carry, current.carry)
        )

    def _begin_episode(
        self,
        evaluating: bool,
        state: Any,
        packed: Array,
        obs: Array,
        seed: Array,
        episode: Array | int = 0,
    ) -> Array:
        """Starts an episode from the training state that `packed` holds."""
        current = self._apply_observe(state, packed)
        stream_key = make_stream_key(seed, EVALUATE if evaluating else TRAIN)
        begin_key, act_key = jax.random.split(jax.random.fold_in(stream_key, current.step))
        context = Context(self.setting, current.step, jnp.int32(0), evaluating)
        carry = self.agent.begin_episode(state, current.carry, begin_key, obs, context)
        check_same_structure(self.agent.begin_episode, "carry", carry, current.carry)
        key_data = jax.random.key_data(jax.random.fold_in(act_key, episode))
        return self.packer.pack(
            current._replace(
                next_obs=obs, episode_step=context.episode_step, key_data=key_data, carry=carry
            )
        )

    def _begin_evaluation(
        self, state: Any, packed: Array, obs: Array, seed: Array, episodes: Array
    ) -> Array:
        """Starts the episodes numbered `episodes` [E] at `obs` [E, ...]."""
        return _map_over_episodes(
            lambda obs, episode: self._begin_episode(True, state, packed, obs, seed, episode),
            obs,
            episodes,
        )

    def _act_in_evaluation(self, state: Any, packed: Array) -> Array:
        return _map_over_episodes(functools.partial(self._choose_action, True, state), packed)

    def _choose_action(self, evaluating: bool, state: Any, packed: Array) -> Array:
        current = self._apply_observe(state, packed, evaluating)
        episode_key = jax.random.wrap_key_data(current.key_data, impl=PRNG_IMPL)
        key = jax.random.fold_in(episode_key, current.episode_step)
        context = Context(self.setting, current.step, current.episode_step, evaluating)
        output = self.agent.act(state, current.carry, key, current.next_obs, context)
        action, carry = check_pair(self.agent.act, "(action, carry)", output)
        check_same_structure(self.agent.act, "action", action, current.action)
        check_same_structure(self.agent.act, "carry", carry, current.carry)
        spec = self.setting.action_spec
        return self.packer.pack(
            current._replace(
                in_bounds=jnp.all((spec.minimum <= action) & (action <= spec.maximum)),
                action=action,
                obs=current.next_obs,
                step=current.step if evaluating else current.step + 1,
                episode_step=current.episode_step + 1,
                carry=carry,
            )
        )

    def _unpack_episode(self, rows: Array, length: Array) -> Trajectory:
        steps: StepState = jax.vmap(self.packer.unpack)(rows)
        obs = jnp.concatenate([steps.obs[:1], steps.next_obs])  # [T + 1, D]
        return Trajectory(obs, steps.action, steps.reward, steps.discount, steps.carry, length)

    def _make_replay(self) -> Replay:
        max_steps = self.setting.episode_steps
        rows = jnp.zeros((max_steps, self.packer.int32_count), jnp.int32)
        episode = self._unpack_episode(rows, jnp.int32(0))
        if self.setting.zero_shot:  # It only stands for the structure of a dataset.
            return Replay.empty(1, episode.replace(carry=()))
        return Replay.empty(-(-self.setting.schedule.replay_steps // max_steps), episode)

    def _add_episode(self, replay: Replay, rows: Array, length: Array) -> Replay:
        return replay.add(self._unpack_episode(rows, length), self.setting.schedule.keeps)

    def _run_updates(
        self, state: Any, replay: Replay, seeds: Array, counters: Array
    ) -> tuple[Any, UpdateMetrics]:
        """`counters` holds the step and then each run's episode step, to take one transfer."""
        step, episode_steps = counters[0], self.squeeze_single_run(counters[1:])
        run_block = self.vmap_over_runs(self._run_block, (0, 0, 0, None, 0))
        return run_block(state, replay, seeds, step, episode_steps)

    def _run_block(
        self, state: Any, replay: Replay, seed: Array, step: Array, episode_step: Array
    ) -> tuple[Any, UpdateMetrics]:
        agent, context = self.agent, Context(self.setting, step, episode_step)

        def run_update(before: Any, key: Array) -> tuple[Any, Metrics]:
            output = agent.update(before, key, replay, context)
            after, metrics = check_pair(agent.update, "(state, metrics)", output)
            check_same_structure(agent.update, "state", after, before)
            check_scalars(agent.update, metrics)
            return after, metrics

        count = self.setting.schedule.block_updates
        keys = jax.random.split(jax.random.fold_in(make_stream_key(seed, LEARN), step), count + 1)
        state, metrics = jax.lax.scan(run_update, state, keys[:count])
        final_state = agent.end_block(state, keys[count], replay, context)
        check_same_structure(agent.end_block, "state", final_state, state)
        return final_state, _summarize_metrics(metrics, count)


def _summarize_metrics(metrics: Metrics, update_count: int) -> UpdateMetrics:
    summary = jnp.array([jnp.mean(values) for values in metrics.values()], jnp.float32)
    if metrics and update_count > 1:  # NaN spreads to the other metrics in later updates.
        rows = jnp.array(list(metrics.values()), jnp.float32).T  # [updates, M]
        is_finite = jnp.isfinite(rows).all(axis=1)
        summary = jnp.where(is_finite.all(), summary, rows[is_finite.argmin()])
    return UpdateMetrics(summary, tuple(metrics))


def _map_over_episodes(function: Callable[..., Array], *arrays: Array) -> Array:
    """A single episode is not vectorised, so that it keeps its real branches."""
    if len(arrays[0]) == 1:
        return function(*(array[0] for array in arrays))[None]
    try:
        return jax.vmap(function)(*arrays)
    except (NotImplementedError, ValueError):  # Callbacks may have no batching rule.
        return jax.lax.map(lambda row: function(*row), arrays)
