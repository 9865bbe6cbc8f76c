"""A very short benchmark in one domain, which shows whether an agent keeps the contract."""

import dataclasses
import tempfile
from pathlib import Path

import jax
import numpy as np

from urlb.benchmark.config.run import RunSpec
from urlb.benchmark.storage import snapshots
from urlb.benchmark.storage.records import RunResult
from urlb.benchmark.training.evaluation import get_evaluation_seed
from urlb.benchmark.training.policy import load_policy
from urlb.benchmark.training.settings import compile_agent
from urlb.benchmark.training.trainer import Callbacks
from urlb.benchmark.training.user_errors import format_user_error
from urlb.benchmark.worker import execution
from urlb.tasks.factory import make_environment


def check_agent(runs: list[RunSpec]) -> str | None:
    """Returns the first error, if any. `runs` are the agent's stages in order."""
    jax.config.update("jax_disable_most_optimizations", True)  # Compiling is most of the time.
    with tempfile.TemporaryDirectory() as directory:
        snapshot = None
        for planned in runs:
            run = dataclasses.replace(
                planned, output_directory=Path(directory), initial_snapshot=snapshot
            )
            if error := _check_stage(run):
                return f"in {run.stage}: {error}"
            snapshot = run.snapshot_path(run.frames)
    return None


def _check_stage(run: RunSpec) -> str | None:
    repeats = []
    for is_repeat in False, True:
        if is_repeat:  # Randomness from outside JAX shows only in a new trace.
            compile_agent.cache_clear()
        [(_, result)] = execution.train_runs([run], 1, Callbacks())
        if result.error:
            return result.error
        repeats.append(snapshots.load(run.snapshot_path(run.frames))[1])
    for name, array in repeats[0].items():
        if not np.array_equal(array, repeats[1][name]):
            return (
                f"two runs with one seed ended with different {name}. Sample random numbers only "
                "from the key that each method is given, and keep nothing outside state and carry."
            )
    try:
        return _check_round_trip(run, result) if run.stage == "finetune" else None
    except Exception as error:
        return f"its snapshot does not load as a policy. {format_user_error(error)}"


def _check_round_trip(run: RunSpec, result: RunResult) -> str | None:
    policy = load_policy(run.snapshot_path(run.frames), run.agent_spec.import_path)
    seed = get_evaluation_seed(run.seed, run.frames)
    with make_environment(run.task, seed, evaluating=True) as env:
        time_step, rewards = env.reset(), []
        while not time_step.last():
            time_step = env.step(policy(time_step.observation, time_step.reward))
            rewards.append(time_step.reward)
        score = env.score(rewards)
    if score == result.episode_scores[0]:
        return None
    return (
        f"the policy scored {result.episode_scores[0]:.6g}, but {score:.6g} once saved and loaded. "
        "Whatever is named `opt_state` is not saved, so acting must not read it."
    )
