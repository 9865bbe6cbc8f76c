"""Trains each group as a Slurm job. All are submitted at once, so they outlive this command."""

import dataclasses
import math
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from urlb.benchmark.config.overrides import convert_value
from urlb.benchmark.config.run import RunGroup
from urlb.benchmark.scheduling import grouping
from urlb.benchmark.scheduling.allocation import WORKER_BYTES, Allocation
from urlb.benchmark.scheduling.capacity import Capacity
from urlb.benchmark.scheduling.executors import cluster
from urlb.benchmark.scheduling.executors.base import GroupResults
from urlb.benchmark.scheduling.progress import ProgressReporter
from urlb.benchmark.storage import locks
from urlb.benchmark.storage.records import RunResult
from urlb.benchmark.worker_client import WorkerConfig
from urlb.errors import InputError

DEFAULT_PARAMETERS = {"job_name": "urlb", "time": 240, "stderr_to_stdout": True}
MEMORY_PARAMETERS = {"mem", "mem_per_cpu", "mem_per_gpu"}
MAX_REQUEUES = 1000
MAX_ARRAY_SIZE = 1000
"""Slurm's default limit."""
DEFAULT_JOBS = 256
MIN_POLL_SECONDS, MAX_POLL_SECONDS = 1, 30


class RequeueableJob:
    """A job that submitit requeues when it is pre-empted or reaches its time limit."""

    def __call__(self, *args: Any) -> None:
        cluster.run_on_node(*args)

    def checkpoint(self, *args: Any) -> Any:
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, *args)


def require_sbatch() -> None:
    if not shutil.which("sbatch"):
        raise InputError("--on slurm needs sbatch on the PATH. Run it on a login node.")


def convert_parameters(values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the `--slurm` values with the types that submitit expects, and the defaults."""
    parameters: dict[str, Any] = dict(DEFAULT_PARAMETERS)
    for name, value in values.items():
        key = name.strip("- ").replace("-", "_")
        if key in ("dependency", "nodes", "ntasks_per_node"):
            raise InputError(f"--slurm cannot set {key}: each job is one process, in urlb's order.")
        try:
            parameters[key] = _convert_parameter(key, value)
        except (ValueError, TypeError) as error:
            raise InputError(f"--slurm {key}={value!r}: {error}.") from None
    # Sites often set JobRequeue=0, under which a job could not continue past its time limit.
    flags = {"requeue": True} | parameters.get("additional_parameters", {})
    parameters["additional_parameters"] = {k: v for k, v in flags.items() if v is not False}
    return parameters


def _convert_parameter(key: str, value: Any) -> Any:
    is_text = isinstance(value, str)
    if is_text and not value.isprintable():
        raise ValueError("Expected printable text")
    match key:
        case "setup" | "teardown":
            return [value] if is_text else msgspec.convert(value, list[str])
        case "srun_args":
            return shlex.split(value) if is_text else msgspec.convert(value, list[str])
        case "additional_parameters":
            return convert_value(value, dict[str, Any])
        case "use_srun" | "stderr_to_stdout":
            return convert_value(value, bool)
        case "exclusive":  # submitit omits a flag only for None.
            return value if value in ("user", "mcs", "topo") else convert_value(value, bool) or None
        case "time" if not str(value).isdigit():
            raise ValueError("Expected a number of minutes")
    return int(value) if is_text and value.isdigit() else value


class SlurmExecutor:
    def __init__(
        self, values: Mapping[str, Any], output_directory: Path, config: WorkerConfig
    ) -> None:
        self._parameters, self._config = convert_parameters(values), config
        self._log_directory = output_directory / ".slurm"
        self._active_job_ids: set[str] = set()
        try:
            with cluster.create_probe_directory(output_directory) as probe:
                [job] = self._submit_array(cluster.check_node, [(probe, config)], WORKER_BYTES)
                list(self._poll_finished_jobs())
        finally:
            self._cancel_jobs()
        if not job.paths.result_pickle.exists() or job.exception():
            raise InputError(
                f"The probe job {job.job_id} did not finish; its log would be {job.paths.stdout}. "
                f"{cluster.SHARED_STORAGE_HINT} It needs this Python at its path too."
            )
        if isinstance(result := job.result(), str):
            raise InputError(result)
        self.capacity: Capacity = dataclasses.replace(
            result,
            cores=result.cores * DEFAULT_JOBS,
            memory_bytes=2**62,  # Slurm rejects a job that no node has the memory for.
            devices=1,
            jobs=DEFAULT_JOBS,
            is_cluster=True,
            groups_per_device=1,
        )

    def execute(self, allocation: Allocation, reporter: ProgressReporter) -> GroupResults:
        try:
            jobs = self._submit_groups(allocation)
            groups = {job.job_id: group for group, job in jobs.items()}
            for job_ids in self._poll_finished_jobs():
                for group in map(groups.__getitem__, job_ids):
                    cause = f"its Slurm job ended without a record; see {jobs[group].paths.stdout}"
                    locked = RunResult("failed", error="another job holds its lock")
                    results = dict.fromkeys((run.directory for run in group.runs), locked)
                    results |= locks.mark_failed(group.runs, cause, self.capacity.hardware)
                    yield group, results
                cluster.poll_progress(map(groups.__getitem__, self._active_job_ids), reporter)
        finally:
            self._cancel_jobs()

    def _submit_groups(self, allocation: Allocation) -> dict[RunGroup, Any]:
        """Groups with the same dependencies share a job array."""
        arrays = defaultdict(list)
        for group, dependencies in grouping.get_dependencies(allocation.groups).items():
            arrays[dependencies].append(group)
        jobs: dict[RunGroup, Any] = {}
        for dependencies, groups in sorted(arrays.items(), key=lambda item: bool(item[0])):
            parameters: dict[str, Any] = {"array_parallelism": allocation.jobs}
            if dependencies:  # A run whose pretraining failed starts too, and records that.
                job_ids = sorted(jobs[group].job_id for group in dependencies)
                parameters["dependency"] = ":".join(["afterany", *job_ids])
            for start in range(0, len(groups), MAX_ARRAY_SIZE):
                part = groups[start : start + MAX_ARRAY_SIZE]
                calls = [(group, self._config, self.capacity.hardware) for group in part]
                array = self._submit_array(
                    RequeueableJob(), calls, allocation.worker_bytes, **parameters
                )
                jobs |= zip(part, array, strict=True)
        return jobs

    def _submit_array(
        self, function: Any, calls: list[Any], memory_bytes: int, **extra: Any
    ) -> Any:
        import submitit
        from submitit.core.utils import FailedJobError

        parameters = extra | self._parameters
        if not MEMORY_PARAMETERS & parameters.keys():
            parameters["mem"] = f"{math.ceil(1.5 * memory_bytes / 1e6)}M"
        executor = submitit.SlurmExecutor(self._log_directory, max_num_timeout=MAX_REQUEUES)
        # `clean_env` keeps an enclosing job's resources out, but would hide the user's settings.
        settings = {k: v for k, v in os.environ.items() if k.startswith(("SLURM_CONF", "SBATCH_"))}
        try:
            executor.update_parameters(**parameters)
            with submitit.helpers.clean_env():
                os.environ.update(settings)
                jobs = executor.map_array(function, *zip(*calls, strict=True))
        except (ValueError, FailedJobError) as error:
            raise InputError(f"Slurm rejected the jobs: {error}") from None
        self._active_job_ids |= {job.job_id for job in jobs}
        return jobs

    def _poll_finished_jobs(self) -> Iterator[set[str]]:
        """Yields the jobs that have left the queue. Unlike sacct, squeue works at every site."""
        start = time.monotonic()
        command = ["squeue", "--all", "--array", "-h", "-o", "%i", "-u", str(os.getuid())]
        environment = {k: v for k, v in os.environ.items() if not k.startswith("SQUEUE_")}
        while self._active_job_ids:
            time.sleep(min(MIN_POLL_SECONDS + (time.monotonic() - start) / 60, MAX_POLL_SECONDS))
            process = subprocess.run(command, capture_output=True, text=True, env=environment)
            if process.returncode:
                print(f"squeue failed, retrying: {process.stderr.strip()}", file=sys.stderr)
            else:
                finished = self._active_job_ids - set(process.stdout.split())
                self._active_job_ids -= finished
                yield finished

    def _cancel_jobs(self) -> None:
        """Running jobs receive SIGTERM first, and save a checkpoint."""
        if self._active_job_ids:
            subprocess.run(["scancel", *{job.partition("_")[0] for job in self._active_job_ids}])
