"""A worker process: answers the requests that arrive on a connection, until it closes."""

import contextlib
import functools
import os
import queue
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from urlb.benchmark.config import messages
from urlb.benchmark.worker import egl, wandb_uploader
from urlb.benchmark.worker.watchdog import Watchdog
from urlb.errors import InputError

WATCHDOG_INTERVAL_SECONDS = 1.0
SHUTDOWN_POLL_SECONDS = 0.02


class WorkerServer:
    def __init__(self, connection: Connection, exit_process: Callable[[int], Any]) -> None:
        self._connection, self._exit_process = connection, exit_process
        self._requests: queue.SimpleQueue[tuple[int, Any] | None] = queue.SimpleQueue()
        self._send_lock = threading.Lock()
        self._watchdogs: dict[int, Watchdog] = {}
        """By request ID."""
        self._signal_count = self._handled_signal_count = 0
        self._parent_exited = False

    def serve(self) -> None:
        sys.path += [path for path in self._connection.recv() if path not in sys.path]
        threading.Thread(target=self._receive_requests, daemon=True).start()
        for request_id, request in iter(self._requests.get, None):
            match request:
                case messages.StartUploadRequest():
                    self._uploader = wandb_uploader.Uploader(request)
                    self._call_and_reply(request_id, self._uploader.start)
                case messages.FinishUploadRequest(rows):
                    self._call_and_reply(request_id, self._uploader.finish, rows)
                case messages.TrainRequest():
                    self._start_training(request_id, request)
                case messages.DescribeRequest():
                    self._call_and_reply(request_id, self._describe_experiment, request_id, request)
                case _:
                    self._call_and_reply(request_id, _import_handlers().handle_request, request)

    def request_stop(self, *_: object) -> None:
        """Stops every group that is training or, if there is none, the next one."""
        self._signal_count += 1

    def _call_and_reply(self, request_id: int, function: Callable[..., Any], *args: Any) -> None:
        try:
            self._send_reply(request_id, messages.ResultReply(function(*args)))
        except InputError as error:
            self._send_reply(request_id, messages.ErrorReply(str(error)))
        except Exception as error:  # The user's code runs in these calls.
            from urlb.benchmark.training.user_errors import format_user_error

            self._send_reply(request_id, messages.ErrorReply(format_user_error(error)))
        except BaseException as error:  # On a thread, `sys.exit` would leave the parent waiting.
            code = error.code if isinstance(error, SystemExit) else 1
            self._exit_process(code if isinstance(code, int) else 1)

    def _describe_experiment(self, request_id: int, request: messages.DescribeRequest) -> Any:
        handlers = _import_handlers()
        self._watchdogs[request_id] = Watchdog(
            None, lambda text: self._send_reply(request_id, messages.WarningReply(text))
        )
        try:
            return handlers.handle_request(request)
        finally:
            del self._watchdogs[request_id]

    def _start_training(self, request_id: int, request: messages.TrainRequest) -> None:
        _import_handlers().preload_agents(request.preload)
        args = request_id, self._train_group, request_id, request, self._handled_signal_count
        if request.concurrent:
            threading.Thread(target=self._call_and_reply, args=args, daemon=True).start()
        else:  # macOS allows OpenGL on the main thread only.
            self._call_and_reply(*args)

    def _train_group(
        self, request_id: int, request: messages.TrainRequest, signal_count: int
    ) -> Any:
        def on_warning(text: str) -> None:
            self._send_reply(request_id, messages.WarningReply(text))

        def on_progress(frames: int) -> None:
            watchdog.record_progress()
            self._send_reply(request_id, messages.ProgressReply(frames))

        def should_stop() -> bool:
            watchdog.record_heartbeat()
            watchdog.is_stopping = self._signal_count > signal_count or self._parent_exited
            return watchdog.is_stopping

        watchdog = self._watchdogs[request_id] = Watchdog(request.group, on_warning)
        try:
            return _import_handlers().train(request.group, on_progress, on_warning, should_stop)
        finally:
            self._handled_signal_count = self._signal_count
            self._watchdogs.pop(request_id).record_heartbeat()

    def _send_reply(self, request_id: int, reply: messages.Reply) -> None:
        # `_receive_requests` detects that the parent has exited.
        with self._send_lock, contextlib.suppress(ConnectionError):
            self._connection.send((request_id, reply))

    def _receive_requests(self) -> None:
        try:
            with contextlib.suppress(EOFError, ConnectionError):
                while True:
                    if self._connection.poll(WATCHDOG_INTERVAL_SECONDS):
                        self._requests.put(self._connection.recv())
                    for watchdog in list(self._watchdogs.values()):
                        watchdog.report_if_stalled()
        except Exception:
            traceback.print_exc()
        self._parent_exited, start = True, time.monotonic()
        while any(
            time.monotonic() - start < watchdog.exit_timeout_seconds
            for watchdog in list(self._watchdogs.values())
        ):
            time.sleep(SHUTDOWN_POLL_SECONDS)
        self._exit_process(1)
        self._requests.put(None)


@functools.cache
def _import_handlers() -> Any:
    """Imports JAX and MuJoCo, which takes seconds and which the wandb uploader does not need."""
    egl.select_device()
    from urlb.benchmark.worker import handlers

    handlers.get_hardware()
    return handlers


def _reject_breakpoint(*_: object, **__: object) -> None:
    raise RuntimeError("breakpoint() needs --debug, since a worker process has no terminal")


def main() -> None:
    if not os.environ.get("PYTHONBREAKPOINT"):  # It may name a remote debugger, or be 0.
        sys.breakpointhook = _reject_breakpoint
    server = WorkerServer(Connection(int(sys.argv[1])), os._exit)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR2):  # Slurm warns with SIGUSR2.
        signal.signal(number, server.request_stop)
    with contextlib.suppress(EOFError, ConnectionError):
        server.serve()


if __name__ == "__main__":
    main()
