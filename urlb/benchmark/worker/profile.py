"""`urlb perf` in a worker: times shortened whole runs through the real trainer, phase by phase."""

import contextlib
import dataclasses
import functools
import math
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

from urlb.benchmark.config.run import RunGroup
from urlb.benchmark.training.trainer import LOG_EVERY_FRAMES, Callbacks, Trainer
from urlb.benchmark.worker import lower_bounds, runtime
from urlb.benchmark.worker.operation_count import count_live_operations

WARMUP_BLOCKS = 2
STATE_SAMPLE_INTERVAL_STEPS = 10
ISOLATED_UPDATE_SECONDS = 0.3
COMPILE_EVENTS = "jaxpr_to_mlir_module_duration", "backend_compile_duration"


def profile_groups(groups: list[RunGroup], seconds: float) -> list[dict[str, float]]:
    """Trains the groups concurrently, each for `seconds` past its warm-up. Returns their rows."""
    barrier = threading.Barrier(len(groups))
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(len(groups)) as pool:
        profiles = [GroupProfile(group, Path(directory), barrier) for group in groups]
        futures = [pool.submit(profile.time_run, seconds) for profile in profiles]
        errors = [error for future in futures if (error := future.exception())]
    for error in errors:
        if not isinstance(error, threading.BrokenBarrierError):
            raise error
    matmul_flops = lower_bounds.measure_matmul_flops(groups[0].runs[0].protocol.precision)
    return [profile.make_row(matmul_flops) for profile in profiles]


class GroupProfile:
    """A run of the group, from its construction to its last evaluation and snapshot."""

    def __init__(self, group: RunGroup, directory: Path, barrier: threading.Barrier) -> None:
        self._runs = [dataclasses.replace(run, output_directory=directory) for run in group.runs]
        self._thread_count, self._barrier = group.thread_count, barrier
        self._seconds: dict[str, float] = defaultdict(float)
        self._physics_states: list[np.ndarray] = []

    def time_run(self, seconds: float) -> None:
        """Concurrent groups start each phase together, so that it is timed under their load."""
        run = self._runs[0]
        episode_count = run.protocol.eval_episodes
        try:
            with self._time_phase("setup"), self._time_compilation():
                trainer = self._trainer = Trainer(self._runs, self._thread_count, Callbacks())
                loop, schedule = trainer.loop, trainer.loop.compiled.setting.schedule
                self._skip_evaluation_rendering()
                trainer.evaluate_and_log(0, episode_count, saves_snapshot=False)
                _cache_rendering(loop.env)
                loop.run_until_step(schedule.warmup_steps)
                del loop.env.render
                loop.run_until_step(loop.steps + WARMUP_BLOCKS * schedule.block_steps)
                loop.pop_metrics()
            with loop.env:
                self._barrier.wait()
                self._time_training(seconds)
            self._barrier.wait()
            with self._time_phase("evaluation"):
                trainer.evaluate_and_log(run.frames, episode_count, saves_snapshot=False)
            with self._time_phase("snapshot"):
                trainer.evaluate_and_log(run.frames, 0, saves_snapshot=True)
            for failure in loop.pool.failures.values():
                raise failure.error
        except Exception:
            self._barrier.abort()
            raise

    def make_row(self, matmul_flops: float) -> dict[str, float]:
        """Returns the measurements, with the parts in microseconds per frame of one run."""
        run, loop, seconds = self._runs[0], self._trainer.loop, self._seconds
        protocol, repeat, run_count = run.protocol, run.domain.action_repeat, len(self._runs)
        frames = self._timed_steps * repeat
        block_frames = loop.compiled.setting.schedule.block_steps * repeat

        parts = {name: seconds[name] / frames for name in ("rendering", "acting", "replay")}
        parts["update"] = seconds["update"] / frames
        parts["physics"] = (seconds["environment"] - seconds["rendering"]) / frames
        parts["other"] = seconds["training"] / frames - sum(parts.values())
        episode_seconds = seconds["evaluation"] / protocol.eval_episodes
        episode_seconds += parts["rendering"] * run.domain.episode_steps
        episode_count = sum(protocol.get_evaluation_episodes(run.stage).values())
        parts["evaluation"] = episode_seconds * episode_count / run.frames
        snapshot_count = len(protocol.get_snapshot_frames(run.stage))
        full_run_seconds = (
            seconds["setup"]
            + snapshot_count * seconds["snapshot"]
            + (run.frames - protocol.warmup_frames) * seconds["training"] / frames
            + run.frames * parts["evaluation"]
        )

        counters = np.full(1 + run_count, loop.steps, np.int32)
        arguments = loop.replay, loop.seeds, counters
        block_flops = count_live_operations(loop.compiled.run_updates, loop.state, *arguments)[0]
        references = {
            "physics_floor": lower_bounds.measure_physics_seconds(
                self._get_state_env(), self._physics_states
            ),
            "update_floor": block_flops / matmul_flops / block_frames,
            "update_alone": self._time_isolated_block(*arguments) / block_frames,
        }
        return {
            "frames_per_second": run_count / sum(parts.values()),
            **{f"{name}_us": 1e6 * x / run_count for name, x in (parts | references).items()},
            "run_frames": loop.steps * repeat,
            "run_seconds": sum(seconds[n] for n in ("setup", "training", "evaluation", "snapshot")),
            "compile_seconds": seconds["compile"],
            "estimated_full_run_seconds": full_run_seconds,
            "peak_memory_mb": runtime.get_peak_memory_mb(),
            "peak_device_mb": runtime.get_device_memory("peak_bytes_in_use") / 1e6 or math.nan,
            "matrix_gflops": matmul_flops / 1e9,
        }

    def _time_training(self, seconds: float) -> None:
        loop, state_env = self._trainer.loop, self._get_state_env()
        self._instrument_method("rendering", loop.env, "render")
        self._instrument_method("environment", loop.env, "step")
        self._instrument_method("environment", loop.env, "reset")
        self._instrument_method("acting", loop.actor, "dispatch_actions")
        self._instrument_method("acting", loop.actor, "wait_for_actions")
        self._instrument_method("replay", loop, "store_episodes")
        self._instrument_method("update", loop, "dispatch_updates")
        # Whole blocks, so that each frame has its share of the updates.
        stride = math.lcm(loop.compiled.setting.schedule.block_steps, STATE_SAMPLE_INTERVAL_STEPS)
        first_step, deadline = loop.steps, time.perf_counter() + seconds
        with self._time_phase("training"):
            while loop.pool.active_indices:
                loop.run_until_step(loop.steps + STATE_SAMPLE_INTERVAL_STEPS)
                if hasattr(state_env, "batch"):
                    self._physics_states.append(state_env.batch.state.copy())
                if loop.steps % LOG_EVERY_FRAMES < STATE_SAMPLE_INTERVAL_STEPS:
                    loop.pop_metrics()
                if (loop.steps - first_step) % stride == 0 and time.perf_counter() > deadline:
                    break
            jax.block_until_ready(loop.state)
        self._timed_steps = loop.steps - first_step

    def _time_isolated_block(self, *arguments: Any) -> float:
        loop, block_count, start = self._trainer.loop, 0, time.perf_counter()
        while time.perf_counter() - start < ISOLATED_UPDATE_SECONDS:
            loop.state, _ = loop.compiled.run_updates(loop.state, *arguments)
            block_count += 1
        jax.block_until_ready(loop.state)
        return (time.perf_counter() - start) / block_count

    def _get_state_env(self) -> Any:
        env = self._trainer.loop.env
        return getattr(env, "state_env", env)

    def _skip_evaluation_rendering(self) -> None:
        """It would take a CPU many minutes, so `make_row` adds it at the rate of training."""
        make_env = self._trainer.make_evaluation_env
        self._trainer.make_evaluation_env = lambda *args: _cache_rendering(make_env(*args))  # type: ignore[method-assign, assignment]

    def _instrument_method(self, part: str, owner: Any, method_name: str) -> None:
        method, seconds = getattr(owner, method_name), self._seconds

        def call_timed(*args: Any, **kwargs: Any) -> Any:
            start = time.perf_counter()
            result = method(*args, **kwargs)
            seconds[part] += time.perf_counter() - start
            return result

        setattr(owner, method_name, call_timed)

    @contextlib.contextmanager
    def _time_phase(self, part: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._seconds[part] += time.perf_counter() - start

    @contextlib.contextmanager
    def _time_compilation(self) -> Iterator[None]:
        """Counts this thread's lowering, and its compiling or loading from the cache."""
        thread = threading.current_thread()

        def add_duration(event: str, duration_secs: float, **_: Any) -> None:
            if event.endswith(COMPILE_EVENTS) and threading.current_thread() is thread:
                self._seconds["compile"] += duration_secs

        jax.monitoring.register_event_duration_secs_listener(add_duration)
        yield
        jax.monitoring.unregister_event_duration_listener(add_duration)


def _cache_rendering(env: Any) -> Any:
    env.render = functools.cache(env.render)
    return env
