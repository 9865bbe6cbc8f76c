"""Only the holder of a run's lock trains and records it.

The system releases a lock when its process dies, so none is ever stale.
"""

import contextlib
import dataclasses
import fcntl
import os
import socket
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from urlb.benchmark.config.run import RunSpec
from urlb.benchmark.storage import files, records
from urlb.benchmark.storage.records import RunResult
from urlb.errors import InputError

LOCK_FILENAME = ".lock"
STALL_MARKER_FILENAME = ".stalled"
LOCK_RETRY_SECONDS = 0.05
"""Longer than `is_locked` holds a lock."""


@contextlib.contextmanager
def lock_runs(
    runs: Iterable[RunSpec],
) -> Iterator[tuple[list[RunSpec], list[tuple[RunSpec, OSError]]]]:
    """Locks the runs that no other process holds. Yields them, and the unwritable ones."""
    locked_runs, unwritable = [], []
    with contextlib.ExitStack() as stack:
        for run in runs:
            try:
                if stack.enter_context(lock_directory(run.directory)):
                    files.remove_partial_files(run.directory)
                    locked_runs.append(run)
            except OSError as error:
                unwritable.append((run, error))
        yield locked_runs, unwritable


@contextlib.contextmanager
def lock_directory(directory: Path) -> Iterator[bool]:
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / LOCK_FILENAME).open("a") as file:
        if not _try_lock(file, fcntl.LOCK_EX):
            time.sleep(LOCK_RETRY_SECONDS)
        if is_acquired := _try_lock(file, fcntl.LOCK_EX):
            with contextlib.suppress(OSError):  # The disk may be full.
                set_stalled(directory, False)
                file.truncate(0)
                owner = f"process {os.getpid()} on {socket.gethostname()}"
                os.write(file.fileno(), owner.encode())
        yield is_acquired


def is_locked(directory: Path) -> bool:
    try:
        with (directory / LOCK_FILENAME).open() as file:
            return not _try_lock(file, fcntl.LOCK_SH)
    except OSError:
        return False


def describe_owner(directory: Path) -> str:
    with contextlib.suppress(OSError, UnicodeError):
        if (owner := (directory / LOCK_FILENAME).read_text()) and owner.isprintable():
            return owner
    return "another process"


def set_stalled(directory: Path, is_stalled: bool) -> None:
    if is_stalled:
        (directory / STALL_MARKER_FILENAME).touch()
    else:
        (directory / STALL_MARKER_FILENAME).unlink(missing_ok=True)


def is_stalled(directory: Path) -> bool:
    return (directory / STALL_MARKER_FILENAME).exists()


def _try_lock(file: IO[str], operation: int) -> bool:
    try:
        fcntl.flock(file, operation | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def get_new_result(run: RunSpec) -> RunResult | None:
    """Returns the run's result, if it has been recorded since the run was planned."""
    record = records.load_if_valid(run.directory)
    return record.result if record and record.finished != run.previous_record_time else None


def save_result(run: RunSpec, result: RunResult, hardware: dict[str, Any]) -> RunResult:
    """Records a locked run. If the write fails, returns a failure and keeps the checkpoint."""
    try:
        records.save(run, result, hardware)
        if not result.resumable:
            run.remove_checkpoint()
    except OSError as error:
        if not result.error:
            cause = f"its record could not be written: {error}"
            return dataclasses.replace(result, status="failed", score=None, error=cause)
    return result


def mark_failed(
    runs: Iterable[RunSpec], cause: str, hardware: dict[str, Any]
) -> dict[Path, RunResult]:
    """Records a crashed worker's runs as failed, except those that another process has locked."""
    failure = RunResult("failed", error=cause, resumable=True)
    with lock_runs(runs) as (locked_runs, unwritable):
        results = {
            run.directory: get_new_result(run) or save_result(run, failure, hardware)
            for run in locked_runs
        }
    return results | {run.directory: failure for run, _ in unwritable}


def require_lockable(directory: Path) -> None:
    files.require_writable(directory)
    try:
        with tempfile.TemporaryFile("w", dir=directory) as file:
            _try_lock(file, fcntl.LOCK_EX)
    except OSError as error:
        raise InputError(
            f"Files in {directory} cannot be locked ({error.strerror}). Choose another --out, "
            "or mount its file system with flock."
        ) from None
