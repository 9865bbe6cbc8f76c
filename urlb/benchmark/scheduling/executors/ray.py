"""Trains each group as a Ray task, which Ray retries if its node is lost."""

import contextlib
import dataclasses
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from urlb.benchmark.config.messages import CHECKPOINT_TIMEOUT_SECONDS
from urlb.benchmark.config.run import RunGroup
from urlb.benchmark.scheduling.allocation import Allocation
from urlb.benchmark.scheduling.capacity import GROUPS_PER_GPU, Capacity
from urlb.benchmark.scheduling.executors import cluster
from urlb.benchmark.scheduling.executors.base import GroupResults
from urlb.benchmark.scheduling.grouping import DependencyQueue
from urlb.benchmark.scheduling.progress import ProgressReporter
from urlb.benchmark.storage import locks
from urlb.benchmark.worker_client import WorkerConfig
from urlb.errors import InputError

MAX_RETRIES = 20
POLL_SECONDS = 2
MULTI_NODE_VARIABLE = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
"""Unless it is 0 when `ray` is imported, a new cluster listens on every interface."""
LOOPBACK_ENVIRONMENT = {MULTI_NODE_VARIABLE: "0", "RAY_USAGE_STATS_ENABLED": "0"}


@contextlib.contextmanager
def connect(address: str | None) -> Iterator[None]:
    """Uses this process's Ray session, or else starts one for the duration of the block."""
    is_imported = "ray" in sys.modules
    if is_imported and sys.modules["ray"].is_initialized():
        yield
        return
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    if address == "local":
        if is_imported and os.environ.get(MULTI_NODE_VARIABLE) != "0":
            raise InputError(
                "ray is already imported, so a new cluster would listen on every network "
                f"interface. Call ray.init() first, or set {MULTI_NODE_VARIABLE}=0 before the "
                "import."
            )
        os.environ.update(LOOPBACK_ENVIRONMENT)
    import ray

    with contextlib.ExitStack() as stack:
        stack.callback(ray.shutdown)
        try:
            ray.init(address, include_dashboard=False, logging_level=logging.ERROR)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise InputError(f"Ray did not start at {address}: {error}") from None
        yield


class RayExecutor:
    def __init__(self, output_directory: Path, config: WorkerConfig) -> None:
        import ray

        self._config = config
        nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        nodes = [node for node in nodes if node["Resources"].get("GPU")] or nodes
        if not nodes:
            raise InputError("The Ray cluster has no node with a CPU.")
        cores, gpus = (int(sum(n["Resources"].get(k, 0) for n in nodes)) for k in ("CPU", "GPU"))
        self._gpu_fraction = 1 / GROUPS_PER_GPU if gpus else 0
        self.capacity = dataclasses.replace(
            self._check_nodes(nodes, output_directory),
            cores=cores,
            memory_bytes=int(max(node["Resources"]["memory"] for node in nodes)),
            devices=gpus or 1,
            jobs=min(cores, gpus * GROUPS_PER_GPU or cores),
            is_cluster=True,
            groups_per_device=GROUPS_PER_GPU,
        )

    def _check_nodes(self, nodes: list[dict[str, Any]], output_directory: Path) -> Capacity:
        """Checks every node's storage, and returns the first node's capacity."""
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        with cluster.create_probe_directory(output_directory) as probe:
            tasks = [
                ray.remote(cluster.check_node)
                .options(
                    num_cpus=0,
                    num_gpus=0 if index else self._gpu_fraction,
                    scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False),
                )
                .remote(probe, None if index else self._config)
                for index, node in enumerate(nodes)
            ]
            try:
                results = ray.get(tasks)
            except ray.exceptions.RayError as error:
                cause = _get_last_line(error)
                raise InputError(f"Every Ray node needs this urlb-jax installed: {cause}") from None
        for result in results:
            if isinstance(result, str):
                raise InputError(result)
        return results[0]

    def execute(self, allocation: Allocation, reporter: ProgressReporter) -> GroupResults:
        import ray

        queue, hardware = DependencyQueue(allocation.groups), self.capacity.hardware
        function = ray.remote(
            num_gpus=self._gpu_fraction,
            memory=min(allocation.worker_bytes, self.capacity.memory_bytes),
            max_retries=MAX_RETRIES,
        )(cluster.run_on_node)
        tasks: dict[Any, RunGroup] = {}
        try:
            while queue or tasks:
                while queue and len(tasks) < allocation.jobs:
                    group = queue.pop()
                    arguments = group, self._config, hardware
                    tasks[function.options(num_cpus=group.thread_count).remote(*arguments)] = group
                cluster.poll_progress(tasks.values(), reporter)
                for task in ray.wait(list(tasks), timeout=POLL_SECONDS)[0]:
                    group = tasks.pop(task)
                    try:
                        results = ray.get(task)
                    except ray.exceptions.RayError as error:
                        cause = f"its Ray task failed: {_get_last_line(error)}"
                        results = locks.mark_failed(group.runs, cause, hardware)
                    if len(results) < len(group.runs):
                        queue.push(group)
                    else:
                        queue.mark_finished(group)
                        yield group, results
        finally:
            for task in tasks:
                ray.cancel(task)  # This interrupts the task, and its worker saves a checkpoint.
            if tasks:
                ray.wait(list(tasks), num_returns=len(tasks), timeout=CHECKPOINT_TIMEOUT_SECONDS)


def _get_last_line(error: Exception) -> str:
    return str(error).strip().rpartition("\n")[2]
