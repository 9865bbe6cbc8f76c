"""`--debug`: trains one run at a time in the calling process, and keeps no result."""

import dataclasses
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from urlb.benchmark.config.messages import TraceRequest
from urlb.benchmark.config.options import TrainOptions
from urlb.benchmark.config.run import Stage
from urlb.benchmark.operations import datasets
from urlb.benchmark.operations.experiment import resolve_options
from urlb.benchmark.scheduling import planner
from urlb.benchmark.storage.code_versions import CodeVersions
from urlb.benchmark.worker_environment import build_worker_environment
from urlb.tasks import installation

DEFAULT_PROTOCOL = "smoke"
UNRECORDED_PROTOCOL_NAME = ".debug"
"""No record has this protocol, so no run of it counts as finished."""


def debug_training(
    options: TrainOptions,
    stages: tuple[Stage, ...],
    snapshot: Path | None,
    collect_episodes: datasets.Collector,
) -> None:
    """Raises a run's first error. `options.out` is only for finished pretraining and datasets."""
    installation.require_dm_control()
    if "jax" not in sys.modules:  # A worker's settings, so that a seed gives the same run
        os.environ.update(build_worker_environment())
    from urlb.benchmark.worker.debug import open_worker

    if options.protocol is None and snapshot is None:
        options = dataclasses.replace(options, protocol=DEFAULT_PROTOCOL)
    with (
        open_worker(import_path for import_path, _ in options.agent_objects) as worker,
        tempfile.TemporaryDirectory(prefix="urlb-debug-") as directory_name,
    ):
        directory, versions = Path(directory_name), CodeVersions.load(options.out)
        # Tracing would stop at every breakpoint, before the run has started.
        experiment = resolve_options(options, worker, True, versions, snapshot, traces=False)
        print(
            f"Debugging under protocol {experiment.protocol_directory.name}. No result is kept.",
            file=sys.stderr,
        )
        experiment = dataclasses.replace(
            experiment,
            tasks=experiment.tasks if options.tasks else experiment.tasks[:1],
            seeds=options.seeds or experiment.seeds[:1],
            output_directory=directory if "pretrain" in stages else options.out,
            protocol_names=experiment.protocol_names | {"finetune": UNRECORDED_PROTOCOL_NAME},
        )
        plan = planner.build_plan(
            experiment, stages, snapshot, lambda run: worker.call(TraceRequest(run))
        )
        datasets.add_datasets_to_plan(plan, options, collect_episodes)
        for run in plan.pending.values():
            print(run.label, file=sys.stderr)
            worker.train(dataclasses.replace(run, output_directory=directory), _print_metrics)


def _print_metrics(row: dict[str, Any]) -> None:
    values = (f"{name}={value:{'.4g' * isinstance(value, float)}}" for name, value in row.items())
    print(" ", *values, file=sys.stderr)
