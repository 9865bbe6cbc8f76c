"""A worker's JAX configuration, hardware and memory use."""

import ctypes
import gc
import os
import platform
import resource
import sys
from pathlib import Path
from typing import Any

import jax

from urlb.benchmark.worker.compilation_cache import configure_cache

GIL_SWITCH_SECONDS = 5e-4
"""Python's default of 5 ms would let one group's resets delay every step of the others."""


def configure_jax() -> dict[str, Any]:
    """Sets up JAX and its compilation cache, and returns a description of the hardware."""
    sys.setswitchinterval(GIL_SWITCH_SECONDS)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    configure_cache()
    devices = jax.local_devices()
    device = devices[0]
    return {
        "backend": device.platform,
        "device": device.device_kind,
        "devices": len(devices),
        "device_memory": get_device_memory("bytes_limit"),
        "deterministic": "--xla_gpu_deterministic_ops=true" in os.environ.get("XLA_FLAGS", ""),
        "matmul_precision": jax.config.jax_default_matmul_precision or "default",  # type: ignore[attr-defined]
        "cpu": _get_cpu_name(),
        "system": f"{platform.system()} {platform.machine()}",
    }


def get_device_memory(statistic: str) -> int:
    """Returns bytes, or 0 on a CPU."""
    return (jax.local_devices()[0].memory_stats() or {}).get(statistic, 0)


def release_free_memory() -> None:
    """Frees the previous runs' simulators and programs, which are in reference cycles."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        # glibc keeps the hundreds of MB that each compilation frees in the middle of its heaps.
        ctypes.CDLL(None).malloc_trim(0)


def get_peak_memory_mb() -> int:
    unit_bytes = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit_bytes // 10**6


def _get_cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor())
