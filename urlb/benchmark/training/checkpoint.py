"""Checkpoints: all that a run needs to resume exactly, in one file but for its images.

A simulator is restored by replaying its latest episode from the generator states that it began
with. That works for any environment, and the outcomes along the way verify it.
"""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np

from urlb.agents import Replay
from urlb.benchmark.config.run import RunSpec
from urlb.benchmark.storage import checkpoint_header, files, tensors
from urlb.benchmark.storage.checkpoint_header import Header
from urlb.benchmark.training import serialization
from urlb.benchmark.training.compiled_agent import UpdateMetrics
from urlb.benchmark.training.environment_loop import EnvironmentLoop, EpisodeState
from urlb.benchmark.training.step_buffer import StepBuffer
from urlb.errors import CorruptFileError


@dataclass
class RunMetrics:
    """What a run has logged so far."""

    initial_snapshot_sha256: str | None
    rows: list[dict[str, Any]] = field(default_factory=list)
    seconds: float = 0.0
    visited_cells: list[int] | None = None
    """Of the coverage grid. None if the run has none, or its checkpoint predates this field."""
    positions_csv: str = ""


class InvalidCheckpointError(Exception):
    def __init__(self, run: RunSpec, problem: str, path: Path | None = None) -> None:
        super().__init__(f"{path or run.checkpoint} is {problem}, so {run.label} starts again.")
        self.run = run


def save_checkpoints(runs: list[RunSpec], loop: EnvironmentLoop, metrics: list[RunMetrics]) -> None:
    """All of a group's files are written before any replaces its last, so they stay at one step."""
    loop.update_metrics = jax.device_get(loop.update_metrics)
    temporary_paths = {
        index: runs[index].directory / ".checkpoint.partial" for index in loop.pool.active_indices
    }
    try:
        for index, path in temporary_paths.items():
            arrays = _get_run_state(runs[index], loop, index, metrics[index])
            header = Header(files.FORMAT, loop.steps, tensors.compute_checksum(arrays))
            tensors.save(path, arrays, _encode_json(dataclasses.asdict(header)))
        for index, path in temporary_paths.items():
            path.replace(runs[index].checkpoint)
    finally:
        for path in temporary_paths.values():
            path.unlink(missing_ok=True)


def read_step_count(run: RunSpec) -> int:
    """Returns the step of the run's checkpoint, or 0 without one."""
    try:
        return checkpoint_header.read_step_count(run.checkpoint)
    except CorruptFileError as error:
        raise InvalidCheckpointError(run, error.problem) from None


def restore_checkpoints(
    runs: list[RunSpec], loop: EnvironmentLoop, metrics: list[RunMetrics]
) -> None:
    """Brings a new loop and `metrics` to the checkpoints, which are all at one step."""
    compiled = loop.compiled
    # The runs are stacked on the host, so that the device never holds two replays.
    images = loop.replay.frames and loop.replay.frames.stored
    loop.replay = jax.eval_shape(lambda: _replace_images(loop.replay, None))
    template, run_axes = {"state": loop.state, "replay": loop.replay}, int(compiled.run_count > 1)
    stacked = {
        name: np.zeros((compiled.run_count, *leaf.shape[run_axes:]), leaf.dtype)
        for name, leaf in serialization.get_shapes(template).items()
    }
    descriptions, block_values = [], []
    for index, run in enumerate(runs):
        try:
            description, arrays = _read_checkpoint(run, metrics[index])
            for name, rows in stacked.items():
                filled = (slice(len(arrays[name])),) if _has_slots(name, arrays[name]) else ()
                rows[(index, *filled)] = arrays[name]
            loop.steps, loop.updates = description["steps"], description["updates"]
            loop.episodes[index] = EpisodeState(**description["episodes"])
            metrics[index] = RunMetrics(**description["metrics"])
            loop.actor.buffer.rows[index] = arrays["step_state"]
            loop.episode_rows[index, : description["length"]] = arrays["episode_rows"]
        except CorruptFileError as error:
            raise InvalidCheckpointError(run, error.problem) from None
        except (KeyError, TypeError, ValueError):
            raise InvalidCheckpointError(run, "of another version") from None
        descriptions.append(description)
        block_values.append(arrays["update_metrics"])
    _replay_and_verify_episodes(runs, loop, descriptions)
    trees = serialization.unflatten(
        {name: compiled.squeeze_single_run(rows) for name, rows in stacked.items()}, template
    )
    loop.state, loop.replay = trees["state"], _replace_images(trees["replay"], images)
    loop.actor.set_params(loop.state)
    loop.update_metrics = [
        UpdateMetrics(compiled.squeeze_single_run(values), tuple(description["metric_names"]))
        for values in np.stack(block_values, axis=1)
    ]


def _get_run_state(
    run: RunSpec, loop: EnvironmentLoop, index: int, metrics: RunMetrics
) -> tensors.Arrays:
    state, replay, blocks = loop.compiled.select_run(
        (loop.state, _replace_images(loop.replay, None), loop.update_metrics), index
    )
    size, length = int(replay.size), int(loop.env.steps[index])
    description = {
        "identity": _get_identity(run, metrics),
        "steps": loop.steps,
        "updates": loop.updates,
        "length": length,
        "episode_return": sum(loop.env.get_rewards(index)),
        "episodes": dataclasses.asdict(loop.episodes[index]),
        "metrics": dataclasses.asdict(metrics),
        "metric_names": blocks[0].names if blocks else (),
    }
    arrays = serialization.flatten({"state": state, "replay": replay})
    arrays |= {name: array[:size] for name, array in arrays.items() if _has_slots(name, array)}
    return arrays | {
        "update_metrics": np.array([block.values for block in blocks], np.float32),
        "step_state": loop.actor.buffer.rows[index],
        "episode_rows": loop.episode_rows[index, :length],
        "description": np.frombuffer(_encode_json(description).encode(), np.uint8),
    }


def _read_checkpoint(run: RunSpec, metrics: RunMetrics) -> tuple[dict[str, Any], tensors.Arrays]:
    header, arrays = tensors.load(run.checkpoint)
    tensors.verify_checksum(run.checkpoint, arrays, json.loads(header)["checksum"])
    description = json.loads(arrays["description"].tobytes())
    if description["identity"] != _get_identity(run, metrics):
        raise InvalidCheckpointError(run, "of other settings, or another snapshot or dataset")
    return description, arrays


def _replay_and_verify_episodes(
    runs: list[RunSpec], loop: EnvironmentLoop, descriptions: list[dict[str, Any]]
) -> None:
    env, compiled = loop.env, loop.compiled
    buffer = StepBuffer(compiled.packer, loop.actor.buffer.rows, compiled.setting.pretraining)
    lengths = np.array([description["length"] for description in descriptions])
    differs = np.zeros(len(runs), bool)
    for index, episodes in enumerate(loop.episodes):
        env.set_rng_states(index, episodes.rng_states)
        env.reset(index)
    for step in range(lengths.max()):
        active, expected = (step < lengths) & ~differs, loop.episode_rows[:, step]
        buffer.rows[:] = expected
        differs[list(env.step(buffer.fields.action, active))] = True
        buffer.record_outcome(env.observation, env.reward, env.terminated, env.last)
        differs |= active & (buffer.rows != expected).any(axis=1)
    for index, run in enumerate(runs):
        returns = sum(env.get_rewards(index)), descriptions[index]["episode_return"]
        if differs[index] or not np.array_equal(*returns, equal_nan=True):
            raise InvalidCheckpointError(run, "of an episode that its environment does not repeat")


def _replace_images(replay: Replay, stored: Any) -> Replay:
    return replay.replace(frames=replay.frames and replay.frames.replace(stored=stored))


def _has_slots(name: str, array: np.ndarray) -> bool:
    """Of these arrays, only the slots that hold an episode are saved."""
    return name.startswith("replay/") and array.ndim > 0


def _get_identity(run: RunSpec, metrics: RunMetrics) -> str:
    fields = run.agent_config.fields, run.protocol_config.fields
    digests = [run.dataset.digest] if run.dataset else []
    return _encode_json([*fields, metrics.initial_snapshot_sha256, *digests])


def _encode_json(value: Any) -> str:
    # Generator states hold arrays, and integers of 128 bits.
    return json.dumps(value, default=lambda array: array.tolist())
