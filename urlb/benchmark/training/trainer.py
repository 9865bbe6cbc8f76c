"""Takes a group of runs through its budget: training, evaluation, logging and snapshots."""

import csv
import functools
import gc
import io
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from urlb.benchmark.config.run import METRICS, POSITIONS, RunSpec
from urlb.benchmark.storage import episodes, exports, files, snapshots
from urlb.benchmark.training import checkpoint, evaluation, loader, serialization
from urlb.benchmark.training.checkpoint_frames import FrameFiles
from urlb.benchmark.training.coverage import CoverageTracker
from urlb.benchmark.training.environment_loop import EnvironmentLoop
from urlb.benchmark.training.offline_loop import OfflineLoop
from urlb.benchmark.training.settings import compile_agent
from urlb.errors import InputError
from urlb.tasks.factory import make_vector_environment
from urlb.tasks.vector import VectorEnvironment

LOG_EVERY_FRAMES = 1000
FLUSH_INTERVAL_SECONDS = 30
STOP_CHECK_INTERVAL_STEPS = 25
MAX_CHECKPOINT_FRACTION = 0.02
"""Of a run's time, however often checkpoints are requested."""


@dataclass(frozen=True)
class Callbacks:
    on_progress: Callable[[int], None] = lambda frames: None
    on_warning: Callable[[str], None] = lambda text: None
    should_stop: Callable[[], bool] = lambda: False
    checkpoint_seconds: float = float("inf")


class _StopRequested(Exception):
    pass


def create_loop(runs: list[RunSpec], thread_count: int = 1) -> EnvironmentLoop:
    """`runs` differ only in their task, seed and initial snapshot."""
    first = runs[0]
    if loader.load_suite(first.suite_import_path)[0] != first.protocol_config.base:
        raise InputError(
            f"{first.suite_import_path} was edited after the command started. Run it again."
        )
    compile_stage = functools.cache(
        functools.partial(
            compile_agent, loader.instantiate(first.agent_spec), first.protocol, first.domain
        )
    )
    compiled, states = compile_stage(first.stage, len(runs)), []
    for run in runs:
        state = compiled.init(run.seed)
        if run.initial_snapshot:
            template = compile_stage("pretrain", len(runs)).init(run.seed)
            metadata, arrays = snapshots.load(run.initial_snapshot)
            snapshots.check_dataset(run.initial_snapshot, metadata, run)
            state = compiled.transfer(state, serialization.from_arrays(arrays, "state", template))
        states.append(state)
    seeds = [run.seed for run in runs]
    env = make_vector_environment([run.task for run in runs], seeds, thread_count=thread_count)
    if compiled.setting.zero_shot:
        return OfflineLoop(compiled, env, runs, states)
    return EnvironmentLoop(compiled, env, seeds, states, first.frames_on_host)


class Trainer:
    def __init__(self, runs: list[RunSpec], thread_count: int, callbacks: Callbacks) -> None:
        self._clock = self._flush_time = time.perf_counter()
        self._runs, self._thread_count, self._callbacks = runs, thread_count, callbacks
        self._checkpoint_time = self._clock + callbacks.checkpoint_seconds
        self.metrics = [
            checkpoint.RunMetrics(snapshots.compute_sha256(path) if path else None)
            for path in (run.initial_snapshot for run in runs)
        ]
        self.loop = create_loop(runs, thread_count)
        self.scores: dict[int, list[float]] = {}
        """Of each run's latest evaluation."""
        self._frame_files = FrameFiles(runs, self.loop)
        self._coverage = CoverageTracker(runs[0], self.loop, self.metrics)
        if any(run.export_directory for run in runs):
            self.loop.env.start_recording()
            self.loop.episode_callbacks.append(self._export_episode)

    def train(self) -> bool:
        """Returns whether it reached the end of the budget, rather than stopping on request."""
        with self.loop.env:
            if checkpoint.read_step_count(self._runs[0]):
                checkpoint.restore_checkpoints(self._runs, self.loop, self.metrics)
                self._frame_files.restore_frames()
            frames = self.loop.steps * self._runs[0].domain.action_repeat
            for run in self._runs:
                if run.export_directory:
                    exports.begin_export(run.export_directory, run, frames)
            self._callbacks.on_progress(frames)
            try:
                self._train_remaining_frames()
                return True
            except _StopRequested:
                self._save_checkpoint()
                return False
            finally:
                self._update_elapsed_time()
                self.loop.pool.for_each_run(self._write_metrics, range(len(self._runs)))

    def make_evaluation_env(self, frame: int, episode_count: int) -> VectorEnvironment:
        return make_vector_environment(
            [run.task for run in self._runs],
            [evaluation.get_evaluation_seed(run.seed, frame) for run in self._runs],
            evaluating=True,
            max_parallel_episodes=min(episode_count, evaluation.MAX_PARALLEL_EPISODES),
            thread_count=self._thread_count,
        )

    def _train_remaining_frames(self) -> None:
        run, loop = self._runs[0], self.loop
        episode_counts = run.protocol.get_evaluation_episodes(run.stage)
        snapshot_frames = run.protocol.get_snapshot_frames(run.stage)
        log_frames = {*range(LOG_EVERY_FRAMES, run.frames, LOG_EVERY_FRAMES)}
        log_frames.update(episode_counts, snapshot_frames)
        for frame in sorted(log_frames - {row["frame"] for row in self.metrics[0].rows}):
            step = frame // run.domain.action_repeat
            while loop.steps < step and loop.pool.active_indices:
                self._check_stop_request()
                if time.perf_counter() > self._checkpoint_time:
                    self._save_checkpoint()
                loop.run_until_step(min(step, loop.steps + STOP_CHECK_INTERVAL_STEPS))
            if not loop.pool.active_indices:
                break
            self.evaluate_and_log(frame, episode_counts.get(frame, 0), frame in snapshot_frames)
            self._callbacks.on_progress(frame)

    def _check_stop_request(self) -> None:
        if self._callbacks.should_stop():
            raise _StopRequested

    def evaluate_and_log(self, frame: int, episode_count: int, saves_snapshot: bool) -> None:
        loop, pool = self.loop, self.loop.pool
        if episode_count:  # It comes first, since it is repeated if the run stops during it.
            with self.make_evaluation_env(frame, episode_count) as env:
                self.scores = evaluation.evaluate_policies(
                    loop, env, episode_count, self._check_stop_request
                )
            del env
            gc.collect()  # A simulator may be in reference cycles, and each would leak megabytes.
        values = loop.pop_metrics()
        if episode_count:
            for run_index in pool.active_indices:
                values[run_index]["eval/score"] = float(np.mean(self.scores[run_index]))
        if saves_snapshot:
            pool.for_each_run(functools.partial(self._save_snapshot, frame, loop.get_carry()))
        self._update_elapsed_time()
        for run_index in pool.active_indices:
            metrics = self.metrics[run_index]
            row: dict[str, float] = {
                "frame": frame,
                "episodes": loop.episodes[run_index].finished_count,
            }
            row |= {"updates": loop.updates}
            row |= {"seconds": round(metrics.seconds, 3)}
            metrics.rows.append(row | values[run_index] | self._coverage.get_metrics(run_index))
        if self._clock - self._flush_time > FLUSH_INTERVAL_SECONDS:
            pool.for_each_run(self._write_metrics)
            self._flush_time = self._clock

    def _export_episode(self, run_index: int) -> None:
        if directory := self._runs[run_index].export_directory:
            index = self.loop.episodes[run_index].finished_count - 1
            recording = self.loop.env.get_recording(run_index)
            episodes.save_episode(directory / episodes.BUFFER, index, recording)

    def _save_snapshot(self, frame: int, carries: Any, run_index: int) -> None:
        state, carry = self.loop.compiled.select_run((self.loop.state, carries), run_index)
        arrays = serialization.to_arrays(state=state, carry=carry)
        snapshots.save(self._runs[run_index], frame, arrays)

    def _save_checkpoint(self) -> None:
        self._update_elapsed_time()
        try:
            if self.loop.steps:
                self._frame_files.write_new_files()
                self._update_elapsed_time()  # A longer interval would not lower what those cost.
                checkpoint.save_checkpoints(self._runs, self.loop, self.metrics)
                self._frame_files.delete_stale_files()
        except OSError as error:  # The run may yet finish, and the last checkpoint stays.
            self._callbacks.on_warning(f"A checkpoint could not be written: {error}")
        cost = time.perf_counter() - self._clock
        interval = max(self._callbacks.checkpoint_seconds, cost / MAX_CHECKPOINT_FRACTION)
        self._checkpoint_time = self._clock + cost + interval

    def _update_elapsed_time(self) -> None:
        previous, self._clock = self._clock, time.perf_counter()
        for metrics in self.metrics:
            metrics.seconds += self._clock - previous

    def _write_metrics(self, run_index: int) -> None:
        text, rows = io.StringIO(), self.metrics[run_index].rows
        columns = list(dict.fromkeys(name for row in rows for name in row))
        writer = csv.DictWriter(text, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        directory = self._runs[run_index].directory
        files.write_atomic(directory / METRICS, text.getvalue().encode())
        if positions := self.metrics[run_index].positions_csv:
            files.write_atomic(directory / POSITIONS, positions.encode())
