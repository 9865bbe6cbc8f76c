"""The cores, memory, devices and disk space that are available."""

import math
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from urlb.benchmark.worker_environment import has_nvidia_gpu

GROUPS_PER_GPU = 3
"""One group's update overlaps the physics of the others."""
MAX_THREADS = 8
CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
CGROUP_MEMORY_FILES = (  # Limit, usage, and the key of reclaimable cache: cgroup v2, then v1
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


@dataclass(frozen=True)
class Capacity:
    hardware: dict[str, Any]
    """As a worker reports it."""
    cores: int
    memory_bytes: int
    """For all workers together or, on a cluster, the maximum for one."""
    devices: int
    jobs: int
    """The default number of groups that train at once."""
    is_cluster: bool = False
    groups_per_device: int | None = None
    """Set if it does not follow from the number of jobs."""

    @property
    def on_cpu(self) -> bool:
        return self.hardware["backend"] == "cpu"

    def count_processes(self, jobs: int) -> int:
        """Local groups share their GPU's process, since separate processes only time-slice it."""
        return jobs if self.on_cpu or self.is_cluster else min(jobs, self.devices)

    def get_thread_count(self, jobs: int) -> int:
        """Returns the physics threads of each group, when `jobs` groups train at once."""
        cores = self.cores // (self.jobs if self.is_cluster else jobs)
        return max(min(cores, MAX_THREADS), 1)


def detect_local_capacity(hardware: dict[str, Any]) -> Capacity:
    cores = jobs = count_cores()
    if hardware["backend"] != "cpu":
        jobs = min(cores, GROUPS_PER_GPU * hardware["devices"])
    return Capacity(hardware, cores, get_free_memory_bytes(), hardware["devices"], jobs)


def count_cores() -> int:
    """Respects the affinity mask and a container's CPU quota."""
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    counts = [visible or 1]
    for directory in _list_cgroups("cpu"):
        words = _read_words(directory, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(words) == 2 and words[0].isdigit():
            counts.append(math.ceil(int(words[0]) / int(words[1])))
    return min(counts)


def get_free_memory_bytes() -> int:
    """Respects a container's or a Slurm job's limit, which psutil does not."""
    free_bytes = [psutil.virtual_memory().available]
    for directory in _list_cgroups("memory"):
        words = _read_words(directory, "memory.stat")
        statistics = dict(zip(words[::2], words[1::2], strict=True))
        for limit_file, usage_file, cache_key in CGROUP_MEMORY_FILES:
            values = _read_words(directory, limit_file, usage_file)
            if len(values) == 2 and values[0].isdigit():
                used_bytes = int(values[1]) - int(statistics.get(cache_key, 0))
                free_bytes.append(max(int(values[0]) - used_bytes, 0))
    return min(free_bytes)


def _list_cgroups(controller: str) -> list[Path]:
    """Returns the directories of this process's cgroups and their ancestors."""
    directories = []
    for line in CGROUP_MEMBERSHIP.read_text().splitlines() if CGROUP_MEMBERSHIP.exists() else []:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            relative = Path(path.lstrip("/"))
            directories += [CGROUP_ROOT / controllers / p for p in (relative, *relative.parents)]
    return directories


def _read_words(directory: Path, *names: str) -> list[str]:
    paths = (directory / name for name in names)
    return [word for path in paths if path.exists() for word in path.read_text().split()]


def get_free_disk_bytes(directory: Path) -> int:
    directory = directory.absolute()
    return shutil.disk_usage(next(d for d in (directory, *directory.parents) if d.exists())).free


def get_unused_gpu_warning(hardware: dict[str, Any]) -> str:
    if hardware["backend"] != "cpu" or not has_nvidia_gpu():
        return ""
    return (
        "This machine has an NVIDIA GPU, but JAX is running on the CPU. To use the GPU, add "
        "CUDA=13 to the make command, or run: pip install 'jax[cuda13]'"
    )
