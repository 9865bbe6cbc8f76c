"""Takes a group of runs from locks to records. Any error becomes a failed result."""

import dataclasses
import itertools
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from urlb.benchmark.config.run import RunGroup, RunSpec
from urlb.benchmark.storage import exports, locks, records
from urlb.benchmark.storage.records import RunResult
from urlb.benchmark.training import checkpoint
from urlb.benchmark.training.failures import DivergenceError
from urlb.benchmark.training.trainer import Callbacks, Trainer
from urlb.benchmark.training.user_errors import format_user_error
from urlb.benchmark.worker import runtime, tracing
from urlb.errors import InputError

LOCK_POLL_SECONDS = 0.5
RESUMABLE_ERRORS = OSError, MemoryError, InputError, jax.errors.JaxRuntimeError
"""The machine, the device or a file may be the cause, so the checkpoint is kept."""
Results = dict[Path, RunResult]


def run_group(group: RunGroup, callbacks: Callbacks, hardware: dict[str, Any]) -> Results:
    """Returns results by run directory. A run that was stopped at a checkpoint has none."""
    results: Results = {}
    pending, has_reported_lock = list(group.runs), False
    while pending and not callbacks.should_stop():
        ready = [run for run in pending if not _is_pretraining_running(run)]
        with locks.lock_runs(ready) as (locked_runs, unwritable):
            results |= {run.directory: _make_failure_result(error) for run, error in unwritable}
            results |= {r.directory: new for r in locked_runs if (new := _get_new_result(r))}
            unfinished = {r.directory: r for r in locked_runs if r.directory not in results}
            blocked = {
                directory: failure
                for directory, run in unfinished.items()
                if (failure := _get_pretraining_failure(run))
            }
            runs = [run for directory, run in unfinished.items() if directory not in blocked]
            traces = {r.directory: tracing.hash_run(r) for r in runs if r.stage == "pretrain"}
            trained = train_runs(runs, group.thread_count, callbacks)
            for directory, result in itertools.chain(blocked.items(), trained):
                result = dataclasses.replace(result, trace=traces.get(directory))
                results[directory] = locks.save_result(unfinished[directory], result, hardware)
        pending = [r for r in pending if r not in locked_runs and r.directory not in results]
        if pending and not has_reported_lock:
            callbacks.on_warning(_describe_lock(pending[0]))
            has_reported_lock = True
        time.sleep(LOCK_POLL_SECONDS if pending else 0)  # Another command holds these.
    return results


def train_runs(
    runs: list[RunSpec], thread_count: int, callbacks: Callbacks
) -> Iterator[tuple[Path, RunResult]]:
    """Runs whose checkpoints are at the same step are trained together. Nothing is recorded."""
    groups = [runs] if runs else []
    while groups and not callbacks.should_stop():
        group = groups.pop()
        runtime.release_free_memory()
        try:
            by_step: dict[int, list[RunSpec]] = {}
            for run in group:
                by_step.setdefault(checkpoint.read_step_count(run), []).append(run)
            if len(by_step) > 1:
                groups += by_step.values()
            else:
                yield from _train_vectorized(group, thread_count, callbacks).items()
        except checkpoint.InvalidCheckpointError as error:
            callbacks.on_warning(str(error))
            error.run.remove_checkpoint()
            groups.append(group)
        except Exception as error:
            if len(group) == 1:
                yield group[0].directory, _make_failure_result(error)
            else:  # It may be one snapshot, the device's memory, or an agent that vmap rejects.
                cause = format_user_error(error)
                callbacks.on_warning(f"A batch of {len(group)} runs is split in two after: {cause}")
                groups += [group[len(group) // 2 :], group[: len(group) // 2]]


def _train_vectorized(runs: list[RunSpec], thread_count: int, callbacks: Callbacks) -> Results:
    trainer = Trainer(runs, thread_count, callbacks)
    ended_indices = range(len(runs)) if trainer.train() else trainer.loop.pool.failures
    return {runs[i].directory: _make_result(runs[i], trainer, i) for i in ended_indices}


def _make_result(run: RunSpec, trainer: Trainer, run_index: int) -> RunResult:
    loop, metrics = trainer.loop, trainer.metrics[run_index]
    if failure := loop.pool.failures.get(run_index):
        frame = failure.steps * run.domain.action_repeat
        suffix = f" at frame {frame}" if isinstance(failure.error, DivergenceError) else ""
        result = dataclasses.replace(
            _make_failure_result(failure.error, suffix),
            steps=failure.steps,
            updates=failure.updates,
        )
    else:
        scores = trainer.scores[run_index] if run.stage == "finetune" else []
        score = float(np.mean(scores)) if scores else None
        result = RunResult("done", 0, score, scores, loop.steps, loop.updates)
    return dataclasses.replace(
        result,
        seconds=round(metrics.seconds, 2),
        start_sha256=metrics.initial_snapshot_sha256,
        peak_memory_mb=runtime.get_peak_memory_mb(),
        batch_runs=loop.compiled.run_count,
    )


def _get_new_result(run: RunSpec) -> RunResult | None:
    """Returns the result that another command has recorded, if it is what this one requested."""
    result = locks.get_new_result(run)
    if result and run.dataset and records.load(run.directory).dataset != run.dataset:
        message = f"Another command has recorded {run.directory} with another dataset."
        return _make_failure_result(InputError(message))
    if result and result.status == "done" and run.export_directory:
        try:
            exports.require_episodes(run.export_directory, run, run.frames)
        except InputError as error:
            return _make_failure_result(error)
    return result


def _make_failure_result(error: Exception, suffix: str = "") -> RunResult:
    return RunResult(
        "failed",
        error=format_user_error(error) + suffix,
        traceback="".join(traceback.format_exception(error)),
        resumable=isinstance(error, RESUMABLE_ERRORS) or "RESOURCE_EXHAUSTED" in str(error),
    )


def _describe_lock(run: RunSpec) -> str:
    snapshot = run.initial_snapshot if _is_pretraining_running(run) else None
    directory = snapshot.parent if snapshot else run.directory
    return f"{run.label} is waiting for {locks.describe_owner(directory)} to unlock {directory}."


def _is_pretraining_running(run: RunSpec) -> bool:
    snapshot = run.initial_snapshot
    return bool(run.awaits_pretraining and snapshot and locks.is_locked(snapshot.parent))


def _get_pretraining_failure(run: RunSpec) -> RunResult | None:
    """Returns a failure if the pretraining that the run waited for is not done."""
    if not run.awaits_pretraining or not run.initial_snapshot:
        return None
    record = records.load_if_valid(run.initial_snapshot.parent)
    if record and record.done:
        return None
    cause = record.result.error if record else "it left no record"
    return RunResult("failed", error=f"its pretraining failed: {cause}")
