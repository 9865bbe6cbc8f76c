"""Starts worker processes and sends them requests. A crash ends only its own process.

`multiprocessing` is not used to start them: it would run an unguarded script again, and cannot
give each process its own environment variables.
"""

import contextlib
import itertools
import os
import signal
import subprocess
import sys
from dataclasses import dataclass, replace
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self

from urlb.benchmark.config import messages
from urlb.benchmark.worker_environment import build_worker_environment
from urlb.errors import InputError
from urlb.tasks import installation, opengl

STDERR_DESCRIPTOR = 2


class WorkerCrashError(RuntimeError):
    pass


@dataclass(frozen=True)
class WorkerConfig:
    """The settings that cannot change once a worker has started."""

    needs_opengl: bool = False
    """The backend is detected on the machine that starts the worker."""
    deterministic: bool = False
    working_directory: Path | None = None
    """Where it imports the user's modules from."""
    gpu_index: int | None = None
    """The only GPU that it sees, as an index into those that this process sees."""


def start_process(config: WorkerConfig, connection: Connection) -> subprocess.Popen[bytes]:
    """Starts `worker.server` on `connection`, and closes this process's copy of it."""
    backend = opengl.detect_backend() if config.needs_opengl else "off"
    environment = build_worker_environment(config.deterministic) | {"MUJOCO_GL": backend}
    if config.gpu_index is not None:
        environment["CUDA_VISIBLE_DEVICES"] = get_cuda_device(config.gpu_index)
    with connection:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "urlb.benchmark.worker.server", str(connection.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=STDERR_DESCRIPTOR,
            pass_fds=[connection.fileno()],
            env=environment,
            cwd=config.working_directory,
        )


def get_cuda_device(index: int) -> str:
    """Returns the entry at `index` of the user's CUDA_VISIBLE_DEVICES, which may be a UUID."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[index].strip() if visible else str(index)


class WorkerClient:
    def __init__(self, config: WorkerConfig = WorkerConfig()) -> None:
        installation.require_dm_control()
        self._request_ids = itertools.count()
        self._start_process(config)

    def _start_process(self, config: WorkerConfig) -> None:
        connection, child_connection = Pipe()
        self._process = start_process(config, child_connection)
        self.config, self.connection = config, connection
        self._training_ids: set[int] = set()
        self._has_unread_reply = False
        connection.send(sys.path)

    def restart(self, **config_changes: Any) -> None:
        self.close()
        self._start_process(replace(self.config, **config_changes))

    def enable_opengl(self) -> None:
        if not self.config.needs_opengl:
            self.restart(needs_opengl=True)  # MuJoCo selects its backend on import.

    def restart_if_dead(self) -> None:
        if self._process.poll() is not None:
            self.restart()

    def send(self, request: messages.Request[Any]) -> int:
        """Returns the ID that the replies will carry."""
        request_id = next(self._request_ids)
        with contextlib.suppress(ConnectionError):  # `receive` reports the crash.
            self.connection.send((request_id, request))
        return request_id

    def receive(self) -> tuple[int, messages.Reply]:
        """Returns the next reply with its request's ID. An `ErrorReply` raises `InputError`."""
        try:
            request_id, reply = self.connection.recv()
        except (EOFError, ConnectionError):
            raise WorkerCrashError(_describe_exit_code(self._process.wait())) from None
        if isinstance(reply, messages.ProgressReply):
            self._training_ids.add(request_id)
        elif not isinstance(reply, messages.WarningReply):
            self._training_ids.discard(request_id)
        if isinstance(reply, messages.ErrorReply):
            raise InputError(reply.text)
        return request_id, reply

    def wait_for_result(self, timeout_seconds: float | None = None) -> Any:
        """Prints warnings meanwhile. Raises `TimeoutError` if the worker is silent too long."""
        while self.connection.poll(timeout_seconds):
            match self.receive()[1]:
                case messages.ResultReply(value):
                    return value
                case messages.WarningReply(text):
                    print(text, file=sys.stderr)
        raise TimeoutError(f"the worker did not reply within {timeout_seconds} s")

    def call[ResultT](self, request: messages.Request[ResultT]) -> ResultT:
        self.restart_if_dead()
        self.send(request)
        return self.wait_for_result()

    def close_connection(self) -> None:
        """Makes the worker save its groups' checkpoints and exit."""
        if not self.connection.closed:
            self._has_unread_reply = self.connection.poll()
            self.connection.close()

    def close(self) -> None:
        self.close_connection()
        try:
            if self._training_ids or self._has_unread_reply:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._process.wait(messages.CHECKPOINT_TIMEOUT_SECONDS)
        finally:  # A second Ctrl-C ends the wait.
            self._process.kill()
            self._process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _describe_exit_code(code: int) -> str:
    if code >= 0:
        return f"the worker process exited with code {code}"
    hint = ", perhaps for lack of memory" if -code == signal.SIGKILL else ""
    return f"the worker process was ended by {signal.Signals(-code).name}{hint}"
