"""A first estimate of how long runs take. The progress display corrects it as they advance."""

from urlb.benchmark.config.run import RunGroup, RunSpec, TrainingCost
from urlb.benchmark.scheduling.capacity import GROUPS_PER_GPU

# docs/speed.md has the method. Host times are for a core on which
# `TrainingCost` has these two values, and scale with its `scalar_seconds`.
MATMUL_SECONDS, SCALAR_SECONDS = 2.4e-11, 2.7e-7
PHYSICS_SECONDS = {
    "walker": 330e-6,
    "quadruped": 400e-6,
    "jaco": 2e-3,
    "cheetah": 125e-6,
    "hopper": 255e-6,
    "point_mass_maze": 135e-6,
}
OTHER_PHYSICS_SECONDS = 800e-6
RENDER_SECONDS = {"walker": 0.05, "quadruped": 0.1, "jaco": 0.25}
OTHER_RENDER_SECONDS = 0.1
CPU_ACT_SECONDS = 300e-6
CPU_START_UP_SECONDS = 20.0
CPU_MATMUL_OVERHEAD = 1.37
CPU_ELEMENT_SECONDS = 0.2e-9
# Estimates for an H100.
GPU_FLOPS = {"float32": 100e12, "bfloat16": 140e12}
GPU_ACT_SECONDS = 4e-4
GPU_START_UP_SECONDS = 60.0
GPU_RENDER_SECONDS = 1e-3  # Assumed, not measured.

UNTRACED_FLOPS_PER_WEIGHT = 30.0
"""Of one sample in a fine-tuning update, for each weight of a hidden layer."""
UNTRACED_ENCODER_FLOPS = 2e8
PRIOR_SECONDS = 120
"""The first estimate weighs as much as this much measured work, so start-up does not swamp it."""


def estimate_seconds(group: RunGroup, on_cpu: bool) -> float:
    run, run_count = group.runs[0], len(group.runs)
    domain, cost = run.domain, group.cost or _assume_cost(run)
    slowdown = cost.scalar_seconds / SCALAR_SECONDS
    episode_counts = run.protocol.get_evaluation_episodes(run.stage).values()
    acted_frames = 0 if run.dataset_steps else run.frames
    frames = run_count * (acted_frames + sum(episode_counts) * domain.episode_steps)
    act_count = (acted_frames + len(episode_counts) * domain.episode_steps) / domain.action_repeat
    image_count = frames / domain.action_repeat if domain.pixels else 0

    physics = slowdown * frames * PHYSICS_SECONDS.get(domain.name, OTHER_PHYSICS_SECONDS)
    physics /= min(group.thread_count, run_count)
    if on_cpu:
        host = CPU_START_UP_SECONDS + act_count * CPU_ACT_SECONDS
        host += image_count * RENDER_SECONDS.get(domain.name, OTHER_RENDER_SECONDS)
        host += run_count * cost.elements * CPU_ELEMENT_SECONDS
        products = run_count * cost.matmul_flops * cost.matmul_seconds * CPU_MATMUL_OVERHEAD
        return physics + slowdown * host + products
    host = physics + act_count * GPU_ACT_SECONDS + image_count * GPU_RENDER_SECONDS
    updates = run_count * cost.matmul_flops / GPU_FLOPS[run.protocol.precision]
    return GPU_START_UP_SECONDS + max(host + updates, GROUPS_PER_GPU * updates)


def compute_correction_factor(measured_seconds: float, estimated_seconds: float) -> float:
    """Returns what estimates must be multiplied by, from some work that has been timed."""
    return (PRIOR_SECONDS + measured_seconds) / (PRIOR_SECONDS + estimated_seconds)


def _assume_cost(run: RunSpec) -> TrainingCost:
    """The backbone's cost, doubled in pretraining, on a core twice as fast as the reference."""
    protocol, domain = run.protocol, run.domain
    steps = (run.frames - protocol.warmup_frames) / domain.action_repeat
    sample_count = steps / protocol.block_steps * protocol.block_updates * protocol.batch_size
    weight_count = protocol.hidden_dim * (protocol.hidden_dim + domain.obs_dim)
    flops = UNTRACED_FLOPS_PER_WEIGHT * weight_count * (2 if run.stage == "pretrain" else 1)
    flops += UNTRACED_ENCODER_FLOPS * domain.pixels
    return TrainingCost(sample_count * flops, 0, MATMUL_SECONDS / 2, SCALAR_SECONDS / 2)
