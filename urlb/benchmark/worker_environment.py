"""The environment variables that configure JAX in a worker, on a CPU and on a GPU."""

import importlib.util
import os
import shutil
import subprocess

DEFAULT_ENVIRONMENT = {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # Ray tasks and other commands share a GPU.
    # XLA maps a large update's buffers on every call, which with small pages takes 15% of it.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}
# At these sizes one thread per process is fastest, and results do not depend on the core count.
THREAD_COUNT_VARIABLES = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"
GPU_XLA_FLAGS = "--xla_gpu_enable_triton_gemm=false"
"""cuBLAS compiles and runs faster than Triton at these sizes."""
DETERMINISTIC_XLA_FLAGS = "--xla_gpu_deterministic_ops=true --xla_gpu_autotune_level=0"


def build_worker_environment(deterministic: bool = False) -> dict[str, str]:
    """Returns this process's environment with a worker's settings."""
    environment = {**DEFAULT_ENVIRONMENT, **os.environ}
    environment |= dict.fromkeys(THREAD_COUNT_VARIABLES, "1")
    flags = environment.get("XLA_FLAGS", "").split()
    if not _will_use_gpu():
        environment["PJRT_NPROC"] = "1"  # A process on a GPU stalls with this limit.
    elif not any(flag.startswith(GPU_XLA_FLAGS.partition("=")[0]) for flag in flags):
        flags.append(GPU_XLA_FLAGS)
    if deterministic:
        flags.append(DETERMINISTIC_XLA_FLAGS)
    if flags:
        environment["XLA_FLAGS"] = " ".join(flags)
    return environment


def has_nvidia_gpu() -> bool:
    return bool(shutil.which("nvidia-smi")) and (
        b"GPU 0" in subprocess.run(["nvidia-smi", "-L"], capture_output=True).stdout
    )


def _will_use_gpu() -> bool:
    """Predicts JAX's backend, since these variables must be set before JAX is imported."""
    return (
        os.environ.get("JAX_PLATFORMS") != "cpu"
        and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")
        and importlib.util.find_spec("jax_plugins") is not None
        and has_nvidia_gpu()
    )
