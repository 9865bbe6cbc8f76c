"""`--export-episodes`: checks that each pretraining run of a plan can be exported in full."""

import dataclasses
from pathlib import Path

from urlb.benchmark.config.run import RunSpec
from urlb.benchmark.scheduling import capacity
from urlb.benchmark.scheduling.planner import Plan
from urlb.benchmark.storage import checkpoint_header, episodes, exports, files
from urlb.errors import CorruptFileError, InputError
from urlb.tasks import registry


def add_export_to_plan(plan: Plan, root: Path, dry_run: bool) -> None:
    """Sets `export_directory` in the pending pretraining runs. It writes only if all can export."""
    root = root.expanduser().absolute()
    runs = [r for r in (*plan.finished.values(), *plan.pending.values()) if r.stage == "pretrain"]
    if not runs:
        raise InputError(
            "--export-episodes writes pretraining episodes, and this command pretrains nothing."
        )
    required_bytes, pending = 0, {}
    for run in runs:
        directory, physics_dim = exports.get_export_directory(root, run), _get_physics_dim(run)
        if exported := episodes.list_episode_paths(directory / episodes.BUFFER):
            exports.require_same_source(directory, run)
        if run.directory in plan.finished:
            exports.require_episodes(directory, run, run.frames)
            continue
        exports.require_episodes(directory, run, _read_checkpoint_frames(run))
        pending[directory] = run
        row_bytes = 4 * (run.domain.obs_dim + run.domain.action_dim + 2) + 8 * physics_dim
        required_bytes += row_bytes * max(run.frames - len(exported) * run.domain.episode_steps, 0)
    if required_bytes > (free_bytes := capacity.get_free_disk_bytes(root)):
        raise InputError(
            f"--export-episodes needs {required_bytes / 1e9:.1f} GB, and {root} has "
            f"{free_bytes / 1e9:.1f} GB free."
        )
    for directory, run in pending.items():
        plan.pending[run.directory] = dataclasses.replace(run, export_directory=directory)
        if not dry_run:
            files.require_writable(directory / episodes.BUFFER)
            exports.write_source(directory, run)


def _get_physics_dim(run: RunSpec) -> int:
    task = run.task.from_pixels(False)
    if task not in registry.CONTROL_TASKS:
        names = ", ".join(domain.name for domain in registry.PHYSICS_DIMS)
        raise InputError(
            f"--export-episodes cannot export {task.name}: physics states are defined only for "
            f"the built-in tasks of {names}."
        )
    return registry.PHYSICS_DIMS[task.domain]


def _read_checkpoint_frames(run: RunSpec) -> int:
    try:
        return checkpoint_header.read_step_count(run.checkpoint) * run.domain.action_repeat
    except CorruptFileError:
        return 0  # Its worker will start the run again.
