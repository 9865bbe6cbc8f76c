"""Trains groups in worker processes on this machine."""

import contextlib
from dataclasses import dataclass, field, replace
from multiprocessing.connection import wait
from typing import Any

from urlb.benchmark.config.messages import ProgressReply, ResultReply, TrainRequest, WarningReply
from urlb.benchmark.config.run import RunGroup
from urlb.benchmark.scheduling import capacity
from urlb.benchmark.scheduling.allocation import Allocation
from urlb.benchmark.scheduling.executors.base import GroupResults
from urlb.benchmark.scheduling.grouping import DependencyQueue
from urlb.benchmark.scheduling.progress import ProgressReporter
from urlb.benchmark.storage import locks
from urlb.benchmark.worker_client import WorkerClient, WorkerCrashError


@dataclass(eq=False)
class _Process:
    """A worker process and the groups assigned to it."""

    client: WorkerClient
    slot_count: int
    preload: tuple[str, ...]
    running: dict[int, RunGroup] = field(default_factory=dict)
    """By request ID."""
    isolated: list[RunGroup] = field(default_factory=list)
    """Groups that shared a crash. Each is retried alone, so that only the cause fails."""

    @property
    def has_free_slot(self) -> bool:
        return not self.isolated and len(self.running) < self.slot_count

    def start(self, group: RunGroup) -> None:
        if not self.running:
            self.client.restart_if_dead()
        request = TrainRequest(group, self.preload, concurrent=self.slot_count > 1)
        self.running[self.client.send(request)] = group


class LocalExecutor:
    def __init__(self, first_worker: WorkerClient, hardware: dict[str, Any]) -> None:
        self._first_worker = first_worker
        self.capacity = capacity.detect_local_capacity(hardware)

    def execute(self, allocation: Allocation, reporter: ProgressReporter) -> GroupResults:
        queue = DependencyQueue(allocation.groups)
        with contextlib.ExitStack() as stack:
            processes = self._start_processes(allocation, stack)
            while True:
                for process in processes:
                    if process.isolated and not process.running:
                        process.start(process.isolated[0])
                while queue and (free := [p for p in processes if p.has_free_slot]):
                    min(free, key=lambda p: len(p.running)).start(queue.pop())
                busy = {p.client.connection: p for p in processes if p.running}
                if not busy:
                    return
                process = busy[wait(list(busy))[0]]  # type: ignore[index]
                for group, results in self._receive_results(process, reporter):
                    queue.mark_finished(group)
                    yield group, results

    def _receive_results(self, process: _Process, reporter: ProgressReporter) -> GroupResults:
        """Handles one reply, and yields its group if that has completed."""
        try:
            request_id, reply = process.client.receive()
        except WorkerCrashError as crash:
            if len(process.running) > 1:
                reporter.log_message(f"Retrying groups one at a time, since {crash}.", "yellow")
                process.isolated += process.running.values()
                process.running.clear()
                return
            [(request_id, group)] = process.running.items()
            reply = ResultReply(locks.mark_failed(group.runs, str(crash), self.capacity.hardware))
        group = process.running[request_id]
        match reply:
            case ProgressReply(frames):
                reporter.update_progress(group, frames)
            case WarningReply(text):
                reporter.log_message(text, "yellow")
            case ResultReply(results):
                del process.running[request_id]
                if len(results) < len(group.runs):  # A signal reached only the worker.
                    process.start(group)
                    return
                if group in process.isolated:
                    process.isolated.remove(group)
                yield group, results

    def _start_processes(
        self, allocation: Allocation, stack: contextlib.ExitStack
    ) -> list[_Process]:
        jobs, first = allocation.jobs, stack.enter_context(self._first_worker)
        count = self.capacity.count_processes(jobs)
        configs = [first.config] * count
        if not self.capacity.on_cpu and self.capacity.devices > 1:
            configs = [replace(first.config, gpu_index=index) for index in range(count)]
            first.restart(gpu_index=0)  # It has opened a context on every GPU.
        clients = [first, *(stack.enter_context(WorkerClient(config)) for config in configs[1:])]
        for client in clients:  # All start their checkpoints before any is waited for.
            stack.callback(client.close_connection)
        preload = tuple(
            dict.fromkeys(group.runs[0].agent_spec.import_path for group in allocation.groups)
        )
        return [_Process(c, len(range(i, jobs, count)), preload) for i, c in enumerate(clients)]
