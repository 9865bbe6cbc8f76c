"""What Ray and Slurm share: each job starts its own worker, and all state is in `--out`."""

import contextlib
import dataclasses
import socket
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from urlb.benchmark.config.messages import HardwareRequest, TrainRequest
from urlb.benchmark.config.run import RunGroup
from urlb.benchmark.scheduling import capacity
from urlb.benchmark.scheduling.progress import ProgressReporter
from urlb.benchmark.storage import files, locks, manifest
from urlb.benchmark.storage.records import RunResult
from urlb.benchmark.worker_client import WorkerClient, WorkerConfig, WorkerCrashError
from urlb.errors import InputError

MAX_CRASHES = 3
"""A worker may be killed just before its node is, which must not be recorded as a failure."""
PREEMPTION_GRACE_SECONDS = 120
SHARED_STORAGE_HINT = (
    "Every node must have --out at the same path, writable and with working file locks."
)


@contextlib.contextmanager
def create_probe_directory(output_directory: Path) -> Iterator[Path]:
    """Yields a locked directory for `check_node` to find."""
    with (
        tempfile.TemporaryDirectory(dir=output_directory, prefix=".check-") as name,
        locks.lock_directory(Path(name)),
    ):
        yield Path(name)


def check_node(probe: Path, config: WorkerConfig | None) -> capacity.Capacity | str | None:
    """Runs on a node. Returns an error message or else, given a `config`, the node's capacity."""
    node = f"The node {socket.gethostname()}"
    if not probe.is_dir():
        return f"{node} does not see {probe.parent}. {SHARED_STORAGE_HINT}"
    if not locks.is_locked(probe):
        return f"{node} does not see the file locks in {probe.parent}. {SHARED_STORAGE_HINT}"
    try:
        files.require_writable(probe)
    except InputError:
        return f"{node} cannot write to {probe.parent}. {SHARED_STORAGE_HINT}"
    if config is None:
        return None
    try:
        with WorkerClient(dataclasses.replace(config, working_directory=None)) as worker:
            return capacity.detect_local_capacity(worker.call(HardwareRequest()))
    except InputError as error:
        return f"{node} cannot start a worker. {error}"


def run_on_node(
    group: RunGroup, config: WorkerConfig, hardware: dict[str, Any]
) -> dict[Path, RunResult]:
    """Trains `group` to its end, or to a checkpoint if this process is interrupted."""
    crash_count, results = 0, dict[Path, RunResult]()
    with WorkerClient(config) as worker:
        while len(results) < len(group.runs):
            try:
                results = worker.call(TrainRequest(group))
                if len(results) < len(group.runs):  # A signal has announced the end of the job.
                    time.sleep(PREEMPTION_GRACE_SECONDS)
            except WorkerCrashError as crash:
                crash_count += 1
                if crash_count >= MAX_CRASHES:
                    results = locks.mark_failed(group.runs, str(crash), hardware)
    for result in results.values():
        if result.error:
            print(result.error, file=sys.stderr)
    return results


def poll_progress(groups: Iterable[RunGroup], reporter: ProgressReporter) -> None:
    for group in groups:
        if locks.is_locked(directory := group.runs[0].directory):
            reporter.update_progress(group, manifest.read_progress(directory)[0])
