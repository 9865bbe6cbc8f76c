"""Chooses the number of jobs and the group sizes that fit in memory and on disk."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from urlb.benchmark.config.messages import ResourceRequest
from urlb.benchmark.config.options import TrainOptions
from urlb.benchmark.config.protocol import Protocol
from urlb.benchmark.config.run import ResourceEstimate, RunGroup, RunSpec, TrainingCost
from urlb.benchmark.scheduling import grouping
from urlb.benchmark.scheduling.capacity import Capacity
from urlb.benchmark.worker_client import WorkerClient, WorkerCrashError
from urlb.errors import InputError

WORKER_BYTES = 1_200_000_000
"""For Python, JAX and compiled code."""
MIN_WORKER_BYTES = 500_000_000
GPU_RUNTIME_HOST_BYTES = 3_000_000_000  # From states, whole workers peaked at 1.6 to 2.1 GB.
SIMULATOR_BYTES = 50_000_000
RUN_FILES_BYTES = 50_000
DEVICE_MEMORY_FRACTION = 0.9
MAX_BATCH_RUNS = 64
type EstimateKey = tuple[str, Protocol]
type Estimates = Mapping[EstimateKey, ResourceEstimate]


@dataclass(frozen=True)
class Allocation:
    groups: list[RunGroup]
    jobs: int
    worker_bytes: int
    """The peak host memory of a process that trains one group."""
    disk_bytes: int
    warning: str = ""


@dataclass(frozen=True)
class _Workload:
    """Runs that can share a group, and the bytes that each needs."""

    runs: list[RunSpec]
    checkpoint_bytes: int
    """Without images."""
    device_bytes: int
    image_bytes: int
    host_image_bytes: int
    result_bytes: int

    def get_group_size(self, device_budget: int, capacity: Capacity, requested: int | None) -> int:
        # On a CPU a group is no faster than its runs in sequence, and rounds differently.
        # A group whose images are on the host would gather them one run after another.
        if requested or capacity.on_cpu or self.host_image_bytes:
            return min(requested or 1, len(self.runs))
        runs_per_device = math.ceil(len(self.runs) / capacity.devices)
        fitting = device_budget // max(self.device_bytes, 1)
        return max(min(fitting, runs_per_device, MAX_BATCH_RUNS), 1)

    def get_host_bytes(self, size: int, on_cpu: bool) -> int:
        """Checkpoints are written one run at a time with two copies, and read a group at a time."""
        checkpoints = (size + 1) * self.checkpoint_bytes
        training = size * self.device_bytes if on_cpu else self.checkpoint_bytes
        return checkpoints + training + (size - 1) * SIMULATOR_BYTES + size * self.host_image_bytes


def format_bytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{math.ceil(count / 1e6)} MB"


def get_estimate_key(run: RunSpec) -> EstimateKey:
    return run.agent_spec.configs["finetune"].name, run.protocol


def estimate_resources(runs: list[RunSpec], worker: WorkerClient) -> Estimates:
    samples = defaultdict(list)
    for first_run, *_ in grouping.group_by_compilation_key(runs):
        samples[get_estimate_key(first_run)].append(first_run)
    estimates = dict.fromkeys(samples, ResourceEstimate())
    for key, agent_runs in samples.items():
        with contextlib.suppress(WorkerCrashError, InputError):  # The runs will record the error.
            estimates[key] = worker.call(ResourceRequest(agent_runs))
    return estimates


def get_checkpoint_bytes(runs: list[RunSpec]) -> int:
    """Returns the disk space that the runs already use, which `allocate_resources` counts too."""
    total = 0
    for run in runs:
        with contextlib.suppress(OSError):
            total += run.checkpoint.stat().st_size
            total += sum(path.stat().st_size for path in run.checkpoint_frames.glob("*"))
    return total


def allocate_resources(
    runs: list[RunSpec],
    estimates: Estimates,
    capacity: Capacity,
    free_disk_bytes: int,
    options: TrainOptions,
) -> Allocation:
    """Returns the allocation with the most jobs that fits. Raises `InputError` if none does."""
    if not runs:
        return Allocation([], 1, 0, 0)
    device_bytes = capacity.hardware.get("device_memory", 0) * DEVICE_MEMORY_FRACTION
    workloads = [
        _make_workload(similar_runs, estimates[get_estimate_key(similar_runs[0])], device_bytes)
        for similar_runs in grouping.group_by_compilation_key(runs)
    ]
    runtime_bytes = 0 if capacity.on_cpu else GPU_RUNTIME_HOST_BYTES
    requested_jobs, reason = min(options.jobs or capacity.jobs, len(runs)), ""
    for jobs in range(requested_jobs, 0, -1):
        groups_per_device = capacity.groups_per_device or math.ceil(jobs / capacity.devices)
        budget = int(device_bytes / groups_per_device)
        sized = [(w, w.get_group_size(budget, capacity, options.batch_runs)) for w in workloads]
        group_bytes = max(w.get_host_bytes(size, capacity.on_cpu) for w, size in sized)
        memory = capacity.count_processes(jobs) * (WORKER_BYTES + runtime_bytes)
        memory += jobs * group_bytes
        if capacity.is_cluster or jobs == 1:
            memory = MIN_WORKER_BYTES + runtime_bytes + group_bytes
        # The previous checkpoints stay until the new ones are complete.
        disk = jobs * max(size * (2 * w.checkpoint_bytes + w.image_bytes) for w, size in sized)
        disk += sum(len(w.runs) * w.result_bytes for w in workloads)
        limits = [("memory", memory, capacity.memory_bytes), ("disk space", disk, free_disk_bytes)]
        if budget:
            limits.append(("device memory", max(n * w.device_bytes for w, n in sized), budget))
        shortfalls = [
            f"{format_bytes(required)} of {resource}, and {format_bytes(available)} is free"
            for resource, required, available in limits
            if required > available
        ]
        if not shortfalls:
            warning = reason and f"Jobs: {jobs}, since {requested_jobs} would need {reason}."
            parts = [part for w, size in sized for part in grouping.split_evenly(w.runs, size)]
            job_count = min(jobs, len(parts))
            threads = capacity.get_thread_count(job_count)
            groups = [
                RunGroup(part, threads, options.checkpoint_seconds, _get_cost(part[0], estimates))
                for part in parts
            ]
            worker_bytes = WORKER_BYTES + runtime_bytes + group_bytes
            return Allocation(groups, job_count, worker_bytes, disk, warning)
        reason = reason or shortfalls[0]
    raise InputError(
        f"Even with one job, these runs need {shortfalls[0]}. Free some, choose fewer runs or a "
        "smaller --batch-runs, or use a smaller protocol."
    )


def _get_cost(run: RunSpec, estimates: Estimates) -> TrainingCost | None:
    return estimates[get_estimate_key(run)].costs.get((run.stage, run.domain.name))


def _make_workload(
    runs: list[RunSpec], estimate: ResourceEstimate, device_limit: float
) -> _Workload:
    """Keeps the replay's images on the device if one run's fit there."""
    stage, domain = runs[0].stage, runs[0].domain
    key = stage, domain.name
    checkpoint_bytes = estimate.state + estimate.replays.get(key, 0)
    device_bytes = checkpoint_bytes + estimate.state + estimate.update
    dataset_steps = runs[0].dataset_steps if stage == "pretrain" else 0
    # A step has 3 scalars, and the arrays exist twice while they are loaded.
    device_bytes += 2 * dataset_steps * 4 * (domain.obs_dim + domain.action_dim + 3)
    image_bytes = host_image_bytes = estimate.images.get(key, 0)
    if image_bytes and device_bytes + image_bytes <= device_limit:
        runs = [replace(run, frames_on_host=False) for run in runs]
        device_bytes, host_image_bytes = device_bytes + image_bytes, 0
    snapshot_count = len(runs[0].protocol.get_snapshot_frames(stage))
    result_bytes = RUN_FILES_BYTES + snapshot_count * estimate.snapshot
    return _Workload(
        runs, checkpoint_bytes, device_bytes, image_bytes, host_image_bytes, result_bytes
    )
