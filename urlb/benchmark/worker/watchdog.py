"""Reports a group that makes no progress. Time spent compiling does not count."""

import contextlib
import sys
import threading
import time
import traceback
from collections.abc import Callable

from urlb.benchmark.config import messages
from urlb.benchmark.config.run import RunGroup
from urlb.benchmark.storage import locks
from urlb.benchmark.storage.sources import is_user_file

STALL_TIMEOUT_SECONDS = 120
PIXEL_STALL_TIMEOUT_SECONDS = 1200
"""Without a GPU, rendering and updates between two heartbeats can take minutes."""
COMPILE_EVENT = "/jax/core/compile/backend_compile_duration"

_compiling_threads: set[int] = set()


def on_jax_event_start(event: str, *_: object, **__: object) -> None:
    if event == COMPILE_EVENT:
        _compiling_threads.add(threading.get_ident())


def on_jax_event_end(event: str, *_: object, **__: object) -> None:
    if event == COMPILE_EVENT:
        _compiling_threads.discard(threading.get_ident())


class Watchdog:
    """Created on the thread that it watches. Another thread calls `report_if_stalled`."""

    def __init__(self, group: RunGroup | None, on_warning: Callable[[str], None]) -> None:
        """`group` is None while the user's code is imported and traced, before any run starts."""
        self._runs, self._on_warning = group.runs if group else [], on_warning
        self._label = group.label if group else "Loading the agents and tasks"
        self._thread_id = threading.get_ident()
        self._heartbeat_time = time.monotonic()
        self._is_stalled = self._has_started = self.is_stopping = False

    @property
    def exit_timeout_seconds(self) -> float:
        """How long the worker waits for this group, once the parent has exited."""
        if not self._has_started:  # There is nothing to save.
            return 0
        if self.is_stopping:
            return messages.CHECKPOINT_TIMEOUT_SECONDS
        return messages.STOP_TIMEOUT_SECONDS

    def record_progress(self) -> None:
        self._has_started = True
        self.record_heartbeat()

    def record_heartbeat(self) -> None:
        self._heartbeat_time = time.monotonic()
        self._set_stalled(False)

    def report_if_stalled(self) -> None:
        if self._thread_id in _compiling_threads:
            self._heartbeat_time = time.monotonic()
        pixels = any(run.domain.pixels for run in self._runs)
        timeout = PIXEL_STALL_TIMEOUT_SECONDS if pixels else STALL_TIMEOUT_SECONDS
        if self._is_stalled or time.monotonic() - self._heartbeat_time < timeout:
            return
        self._set_stalled(True)
        stack = traceback.extract_stack(sys._current_frames().get(self._thread_id))
        user_frames = [frame for frame in stack if is_user_file(frame.filename)]
        location = (
            f", at {user_frames[-1].filename}:{user_frames[-1].lineno}" if user_frames else ""
        )
        self._on_warning(
            f"{self._label} has stalled: no progress or compilation for {timeout} s"
            f"{location}. Look for a loop that does not end. Ctrl-C stops the command."
        )

    def _set_stalled(self, is_stalled: bool) -> None:
        if is_stalled != self._is_stalled:
            self._is_stalled = is_stalled
            for run in self._runs:
                with contextlib.suppress(OSError):  # Only `urlb status` reads the marker.
                    locks.set_stalled(run.directory, is_stalled)
