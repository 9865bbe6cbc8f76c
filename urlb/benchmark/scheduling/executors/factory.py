"""Creates the executor that `--on` selects."""

import contextlib
import dataclasses
import hashlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from urlb.benchmark.config.messages import CopyCodeRequest
from urlb.benchmark.config.options import TrainOptions
from urlb.benchmark.config.run import RunSpec
from urlb.benchmark.scheduling.executors import ray, slurm
from urlb.benchmark.scheduling.executors.base import Executor
from urlb.benchmark.scheduling.executors.local import LocalExecutor
from urlb.benchmark.storage import files, locks
from urlb.benchmark.worker_client import WorkerClient, WorkerConfig
from urlb.errors import InputError, require_extra

PACKAGES = {"ray": "ray", "slurm": "submitit"}


def validate_executor_options(options: TrainOptions) -> None:
    for option, executor in (("address", "ray"), ("slurm", "slurm")):
        if getattr(options, option) and options.on != executor:
            raise InputError(f"--{option} needs --on {executor}.")
    if options.on == "local":
        return
    if options.on not in PACKAGES:
        raise InputError(f"--on must be local, ray or slurm, not {options.on!r}.")
    if options.protocol is None:
        raise InputError("On a cluster, pass --protocol: its default depends on the hardware.")
    require_extra(f"--on {options.on}", options.on, PACKAGES[options.on])
    if options.on == "slurm":
        slurm.convert_parameters(options.slurm)
        slurm.require_sbatch()


@contextlib.contextmanager
def create_executor(
    options: TrainOptions, worker: WorkerClient, hardware: dict[str, Any], runs: list[RunSpec]
) -> Iterator[tuple[Executor, list[RunSpec]]]:
    """Yields the executor, and `runs` with paths that its workers can read."""
    if options.on == "local" or options.dry_run or not runs:
        yield LocalExecutor(worker, hardware), runs
        return
    output_directory = options.out.absolute()
    locks.require_lockable(output_directory)
    print(f"Waiting for {options.on} to check its nodes.", file=sys.stderr)
    config, runs = _upload_inputs(runs, output_directory, worker)
    if options.on == "slurm":
        yield slurm.SlurmExecutor(options.slurm, output_directory, config), runs
    else:
        with ray.connect(options.address):
            yield ray.RayExecutor(output_directory, config), runs


def _upload_inputs(
    runs: list[RunSpec], output_directory: Path, worker: WorkerClient
) -> tuple[WorkerConfig, list[RunSpec]]:
    """Copies the user's code and snapshot into `output_directory`, which the nodes share."""
    agent_specs = {run.agent_spec.import_path: run.agent_spec for run in runs}
    versions = [runs[0].protocol_config.base, *(a.fingerprint for a in agent_specs.values())]
    digest = hashlib.sha256(repr(versions).encode()).hexdigest()[:16]
    directory = output_directory / ".code" / digest
    directory.mkdir(parents=True, exist_ok=True)
    suite_import_path = worker.call(CopyCodeRequest(runs[0].suite_import_path, directory))
    copies = {path: worker.call(CopyCodeRequest(path, directory)) for path in agent_specs}
    snapshots = {path: path.absolute() for run in runs if (path := run.initial_snapshot)}
    for original, path in snapshots.items():
        if not path.is_relative_to(output_directory):
            content = path.read_bytes()
            snapshots[original] = directory / f"{hashlib.sha256(content).hexdigest()}.safetensors"
            files.write_atomic(snapshots[original], content)
    needs_opengl = any(run.domain.pixels for run in runs)
    config = dataclasses.replace(
        worker.config, working_directory=directory, needs_opengl=needs_opengl
    )
    return config, [
        dataclasses.replace(
            run,
            agent_spec=dataclasses.replace(
                run.agent_spec, import_path=copies[run.agent_spec.import_path]
            ),
            suite_import_path=suite_import_path,
            output_directory=output_directory,
            initial_snapshot=run.initial_snapshot and snapshots[run.initial_snapshot],
        )
        for run in runs
    ]
