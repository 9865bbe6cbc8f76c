"""The loop that trains every agent in both stages: act, update, step, store."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from urlb.agents import Replay
from urlb.benchmark.training import host_frame_buffer
from urlb.benchmark.training.actor import RolloutActor
from urlb.benchmark.training.compiled_agent import CompiledAgent, UpdateMetrics
from urlb.benchmark.training.divergence import diagnose_divergence
from urlb.benchmark.training.failures import DivergenceError, RunPool
from urlb.tasks.vector import VectorEnvironment

MAX_OVERLAPPED_BLOCK_STEPS = 2
"""Running a longer block's updates at its first step would withhold its data from them."""


@dataclass
class EpisodeState:
    """One run's episode counters."""

    finished_count: int = 0
    returns: list[float] = field(default_factory=list)
    """Of the episodes that have ended since metrics were last popped."""
    rng_states: dict[str, Any] = field(default_factory=dict)
    """The environment's, when the latest episode began."""


class EnvironmentLoop:
    """Trains one run or a group of them in lockstep. A run that fails is recorded in `pool`."""

    def __init__(
        self,
        compiled: CompiledAgent,
        env: VectorEnvironment,
        seeds: Sequence[int],
        states: Sequence[Any],
        frames_on_host: bool = False,
    ) -> None:
        self.compiled = compiled
        self.env = env
        self.seeds = jax.device_put(compiled.squeeze_single_run(np.array(seeds, np.int32)))
        self.state = compiled.stack_runs(states)
        if frames_on_host and compiled.setting.pixels:
            self.replay, self._host_images = host_frame_buffer.make_replay(compiled)
        else:
            self.replay = compiled.make_replay()
        self.steps = self.updates = 0
        self.pool = RunPool(
            compiled.run_count,
            lambda: (self.steps, self.updates),
            lambda run_index: diagnose_divergence(
                compiled, self.state, self.update_metrics, run_index
            ),
        )
        self.episodes = [EpisodeState() for _ in seeds]
        self.update_metrics: list[UpdateMetrics] = []
        """Of each block since metrics were last popped."""
        self.actor = RolloutActor(compiled, self.state, compiled.make_step_state(0), False)
        setting = compiled.setting
        shape = compiled.run_count, setting.episode_steps, compiled.packer.int32_count
        self.episode_rows = np.zeros(shape, np.int32)
        """The latest episode of each run, as a packed `StepState` per step."""
        self.episode_callbacks: list[Callable[[int], None]] = []
        """Each is called with the index of a run whose episode has just ended."""
        self._run_indices = np.arange(compiled.run_count)
        self._overlaps_updates = (
            setting.schedule.block_steps <= MAX_OVERLAPPED_BLOCK_STEPS
            and setting.schedule.warmup_steps >= setting.episode_steps
        )

    def run_until_step(self, step: int) -> None:
        """Trains until `step` steps have been taken, and the updates that are due by then."""
        schedule = self.compiled.setting.schedule
        done_indices = self._get_done_indices()
        while self.steps < step and self.pool.active_indices:
            if done_indices:
                self._reset_environments(done_indices)
            trained_steps = self.steps - schedule.warmup_steps
            block_step = trained_steps % schedule.block_steps if trained_steps >= 0 else None

            self.actor.dispatch_actions()
            if self._overlaps_updates and block_step == 0:
                # URLB's order. An accelerator runs the update while the host runs the physics.
                self.dispatch_updates(steps_ahead=schedule.block_steps)
            self._step_environment()
            if done_indices := self._get_done_indices():
                self.store_episodes(done_indices)
            if not self._overlaps_updates and block_step == schedule.block_steps - 1:
                self.dispatch_updates(steps_ahead=0)

    def pop_metrics(self) -> dict[int, dict[str, float]]:
        """Returns each active run's means since the last call."""
        blocks = jax.device_get(self.update_metrics)
        names = blocks[0].names if blocks else ()
        means = np.mean([block.values for block in blocks], axis=0) if blocks else np.zeros(0)
        means = means.reshape(self.compiled.run_count, len(names))
        metrics = {}

        def collect_metrics(run_index: int) -> None:
            values = dict(zip(names, means[run_index].tolist(), strict=True))
            for name, mean in values.items():
                if not np.isfinite(mean):
                    raise DivergenceError(f"{name} is {mean}")
            episodes = self.episodes[run_index]
            if episodes.returns:
                values["train/return"] = float(np.mean(episodes.returns))
            metrics[run_index], episodes.returns = values, []

        self.pool.for_each_run(collect_metrics)
        self.update_metrics = []  # Only now, since the diagnosis of a failure reads them.
        return metrics

    def get_evaluation_start(self) -> Any:
        """Returns the packed `StepState` that evaluation episodes begin from."""
        return self.actor.buffer.packed

    def get_carry(self) -> Any:
        return self.compiled.get_carry(self.state, self.actor.buffer.packed)

    def _get_training_data(self) -> Replay:
        return self.replay

    def _get_done_indices(self) -> list[int]:
        if not np.count_nonzero(self.env.last):
            return []
        return np.flatnonzero(self.env.last & self.pool.active).tolist()

    def _reset_environments(self, run_indices: list[int]) -> None:
        compiled, buffer = self.compiled, self.actor.buffer

        def reset_environment(run_index: int) -> None:
            self.episodes[run_index].rng_states = self.env.get_rng_states(run_index)
            self.env.reset(run_index)

        self.pool.for_each_run(reset_environment, run_indices)
        self.episode_rows[run_indices] = 0
        obs = compiled.squeeze_single_run(self.env.observation)
        packed = compiled.begin_training(self.state, buffer.packed, obs, self.seeds)
        buffer.rows[run_indices] = np.asarray(packed).reshape(buffer.rows.shape)[run_indices]

    def _step_environment(self) -> None:
        for run_index, error in self.actor.step_environment(self.env, self.pool.active).items():
            self.pool.mark_failed(run_index, error)
        self.episode_rows[self._run_indices, self.env.steps - 1] = self.actor.buffer.rows
        self.steps += 1

    def store_episodes(self, run_indices: list[int]) -> None:
        compiled, lengths = self.compiled, np.zeros_like(self.env.steps)
        lengths[run_indices] = self.env.steps[run_indices]
        for run_index in run_indices:
            self.episodes[run_index].finished_count += 1
            self.episodes[run_index].returns.append(sum(self.env.get_rewards(run_index)))
        rows = self.episode_rows.copy()  # A device may read it after the call has returned.
        self.replay = compiled.add_episode(
            self.replay, compiled.squeeze_single_run(rows), compiled.squeeze_single_run(lengths)
        )
        for callback in self.episode_callbacks:
            self.pool.for_each_run(callback, run_indices)

    def dispatch_updates(self, steps_ahead: int) -> None:
        """The agent is told the step at which the block ends, which is `steps_ahead` from now."""
        compiled, env = self.compiled, self.env
        counters = np.empty(1 + compiled.run_count, np.int32)
        counters[0] = self.steps + steps_ahead
        counters[1:] = (env.steps * ~env.last + steps_ahead) % compiled.setting.episode_steps
        replay = self._get_training_data()
        self.state, metrics = compiled.run_updates(self.state, replay, self.seeds, counters)
        self.actor.set_params(self.state)
        self.updates += compiled.setting.schedule.block_updates
        self.update_metrics.append(metrics)
