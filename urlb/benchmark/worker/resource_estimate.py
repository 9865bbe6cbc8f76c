"""What an agent's runs take in memory, disk space and arithmetic, from shapes and traces."""

import contextlib
import functools
import math
import timeit
from statistics import median
from typing import Any

import jax
import numpy as np

from urlb.agents import Agent
from urlb.benchmark.config.run import ResourceEstimate, RunSpec, Stage, TrainingCost
from urlb.benchmark.training import loader, serialization
from urlb.benchmark.training.compiled_agent import CompiledAgent
from urlb.benchmark.training.settings import compile_agent
from urlb.benchmark.worker.operation_count import count_live_operations
from urlb.tasks.base import STACKED_FRAMES

ACTIVATION_COUNT = 48
"""Arrays of batch size by width that an update holds at once. An upper estimate."""
ENCODER_BYTES = 6_000_000
"""The encoder's activations and their gradients for one sample. An upper estimate."""
MIN_TRACED_FRAMES = 10_000
"""Tracing takes seconds, and the time of a shorter run is mostly start-up."""


def estimate_resources(runs: list[RunSpec]) -> ResourceEstimate:
    """`runs` are one agent's, one for each stage and domain. Sizes are bounds for all of them."""
    agent = loader.instantiate(runs[0].agent_spec)

    def get_compiled(run: RunSpec) -> CompiledAgent:
        return compile_agent(agent, run.protocol, run.domain, run.stage, 1)

    runs = sorted(runs, key=lambda run: (run.protocol.hidden_dim, run.domain.obs_dim))
    replays, images = {}, {}
    for run in runs:
        compiled, key = get_compiled(run), (run.stage, run.domain.name)
        setting = compiled.setting
        steps = setting.schedule.replay_steps * (not setting.zero_shot) + setting.episode_steps
        # A packed step holds two observations, and the replay stores one.
        step_bytes, obs_bytes = 4 * compiled.packer.int32_count, _count_bytes(setting.obs_spec)
        if setting.pixels:
            replays[key] = steps * (step_bytes - 2 * obs_bytes) + setting.episode_steps * step_bytes
            images[key] = (steps + steps // setting.episode_steps) * obs_bytes // STACKED_FRAMES
        else:
            replays[key] = steps * (step_bytes - obs_bytes)

    leaves, costs = [], {}
    with contextlib.suppress(Exception):  # The runs will raise it again, and record it.
        leaves = jax.tree.leaves_with_path(get_compiled(runs[-1]).init.eval_shape(0))
        costs = _estimate_costs([run for run in runs if run.frames >= MIN_TRACED_FRAMES], agent)
    batch_size, width = runs[-1].protocol.batch_size, runs[-1].protocol.hidden_dim
    sample_bytes = 4 * ACTIVATION_COUNT * width + 16 * batch_size + bool(images) * ENCODER_BYTES
    return ResourceEstimate(
        state=sum(_count_bytes(leaf) for _, leaf in leaves),
        snapshot=sum(_count_bytes(leaf) for path, leaf in leaves if serialization.is_saved(path)),
        update=batch_size * sample_bytes,
        replays=replays,
        images=images,
        costs=costs,
    )


def _estimate_costs(runs: list[RunSpec], agent: Agent) -> dict[tuple[Stage, str], TrainingCost]:
    """Domains under one protocol differ little, so only the one of median width is traced."""
    costs: dict[tuple[Stage, str], TrainingCost] = {}
    for stage, protocol in {(run.stage, run.protocol) for run in runs}:
        similar = [run for run in runs if (run.stage, run.protocol) == (stage, protocol)]
        compiled = compile_agent(agent, protocol, similar[len(similar) // 2].domain, stage, 1)
        setting, schedule = compiled.setting, compiled.setting.schedule
        state, replay = compiled.init.eval_shape(0), compiled.make_replay.eval_shape()
        arguments = state, replay, np.int32(0), np.zeros(2, np.int32)
        flops, elements = count_live_operations(compiled.run_updates, *arguments)
        block_count = (setting.total_steps - schedule.warmup_steps) / schedule.block_steps
        cost = TrainingCost(block_count * flops, block_count * elements, *_measure_cpu_speed())
        costs |= {(stage, run.domain.name): cost for run in similar}
    return costs


@functools.cache
def _measure_cpu_speed() -> tuple[float, float]:
    """Returns the seconds per operation of a matrix product, and per element of a scalar sort."""
    matrix = np.random.default_rng(0).random((128, 128), np.float32)
    values = matrix.ravel().tolist()
    # Medians, since a shared core is at its fastest for only a small part of a run.
    matmul_seconds = median(timeit.repeat(lambda: matrix @ matrix, number=20, repeat=25)) / 20
    sort_seconds = median(timeit.repeat(lambda: sorted(values), number=1, repeat=25))
    return matmul_seconds / (2 * 128**3), sort_seconds / len(values)


def _count_bytes(leaf: Any) -> int:
    return math.prod(leaf.shape) * leaf.dtype.itemsize
