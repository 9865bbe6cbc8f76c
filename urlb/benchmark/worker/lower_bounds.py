"""Lower bounds on a frame's time: MuJoCo alone, and the update's matrix products alone."""

import math
import time
import timeit
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def measure_physics_seconds(simulation: Any, states: list[np.ndarray]) -> float:
    """Returns the mean time of a bare `Batch.step` from each of `states`, or NaN without any."""
    durations = []
    for state in states:
        simulation.batch.state[:] = state
        start = time.perf_counter()
        simulation.batch.step(None, simulation.substeps)
        durations.append(time.perf_counter() - start)
    return float(np.mean(durations)) if durations else math.nan


def measure_matmul_flops(dtype: str) -> float:
    """Returns the operations per second of large matrix products."""
    size = 1024 if jax.default_backend() == "cpu" else 8192
    matrix, matmul = jnp.ones((size, size), dtype), jax.jit(jnp.matmul)
    durations = timeit.repeat(lambda: matmul(matrix, matrix).block_until_ready(), number=1)
    return 2 * size**3 / min(durations)
