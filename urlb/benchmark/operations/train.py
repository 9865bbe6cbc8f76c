"""A training command: resolve the options, plan, allocate, execute and write the tables."""

import contextlib
import dataclasses
import functools
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from rich.console import Console

from urlb.benchmark.config.messages import HardwareRequest, StartUploadRequest, TraceRequest
from urlb.benchmark.config.options import TrainOptions
from urlb.benchmark.config.run import AgentSpec, Stage
from urlb.benchmark.operations import datasets, debug, export, plan_summary, sweep, wandb_sync
from urlb.benchmark.operations.experiment import assign_versions, resolve_options
from urlb.benchmark.reporting.score_files import require_runs_for_scores, write_score_files
from urlb.benchmark.reporting.sweep_table import Sweep
from urlb.benchmark.scheduling import capacity, cost, grouping, planner
from urlb.benchmark.scheduling.allocation import (
    Allocation,
    allocate_resources,
    estimate_resources,
    get_checkpoint_bytes,
)
from urlb.benchmark.scheduling.executors import factory
from urlb.benchmark.scheduling.progress import ProgressReporter
from urlb.benchmark.scores.planned_runs import update_planned_runs
from urlb.benchmark.storage import files, locks, manifest, records
from urlb.benchmark.storage.code_versions import CodeVersions
from urlb.benchmark.terminal import create_plain_console
from urlb.benchmark.worker_client import WorkerClient, WorkerConfig
from urlb.errors import InputError


@dataclass(frozen=True)
class TrainSummary:
    leaderboard: pd.DataFrame
    folder: Path
    """The directory of the tables."""
    snapshots: list[Path]
    """The last snapshot of each requested run that has finished."""
    failures: dict[str, str]
    """The error of each run that failed in this command."""
    plan: pd.DataFrame
    """The runs that were pending, by agent, stage and domain."""
    sweep: Sweep | None = None


def run_training(
    options: TrainOptions, stages: tuple[Stage, ...], snapshot: Path | None = None
) -> TrainSummary:
    factory.validate_executor_options(options)
    if options.debug:
        debug.debug_training(options, stages, snapshot, collect_episodes)
        return TrainSummary(pd.DataFrame(), options.out, [], {}, pd.DataFrame())
    if options.wandb is not None:
        wandb_sync.validate_project(options.wandb)
    console = create_plain_console(stderr=True)
    with contextlib.ExitStack() as stack:
        worker = stack.enter_context(
            WorkerClient(WorkerConfig(deterministic=options.deterministic))
        )
        hardware, versions = worker.call(HardwareRequest()), CodeVersions.load(options.out)
        resolve = functools.partial(
            resolve_options,
            worker=worker,
            on_cpu=hardware["backend"] == "cpu",
            versions=versions,
            snapshot=snapshot,
        )
        experiments = sweep.resolve_experiments(options, resolve)
        if len(experiments) > 1:
            experiments = assign_versions(experiments, versions, options.same_code, snapshot)
        for experiment in experiments:
            require_runs_for_scores(experiment.protocol_directory)
        plan = planner.build_plan(
            experiments, stages, snapshot, lambda run: worker.call(TraceRequest(run))
        )
        if options.export_episodes:
            export.add_export_to_plan(plan, options.export_episodes, options.dry_run)
        datasets.add_datasets_to_plan(plan, options, collect_episodes)
        executor, runs = stack.enter_context(
            factory.create_executor(options, worker, hardware, list(plan.pending.values()))
        )
        disk_bytes = capacity.get_free_disk_bytes(options.out) + get_checkpoint_bytes(runs)
        estimates, on_cpu = estimate_resources(runs, worker), executor.capacity.on_cpu
        allocation = allocate_resources(runs, estimates, executor.capacity, disk_bytes, options)
        reporter = ProgressReporter(allocation.groups, allocation.jobs, on_cpu, console)
        overview = plan_summary.summarize_plan(allocation, on_cpu)
        directory = options.out if options.sweep else experiments[0].protocol_directory
        summary = TrainSummary(pd.DataFrame(), directory, [], {}, overview)
        if not options.dry_run:
            _prepare_output_directory(experiments, plan, console)
        seconds = reporter.estimate_seconds_left()
        console.print(
            plan_summary.format_plan(
                experiments, plan, allocation, executor.capacity, seconds, options
            )
        )
        if options.dry_run:
            return summary

        finished_runs, sync = list(plan.finished.values()), None
        if options.wandb is not None:
            request = StartUploadRequest(options.wandb, options.out, finished_runs, runs)
            sync = stack.enter_context(wandb_sync.WandbSync(request))
        completions = stack.enter_context(
            contextlib.closing(executor.execute(allocation, reporter))
        )
        try:
            with (
                manifest.publish_manifest(options.out, _build_manifest(allocation, on_cpu)),
                reporter,
            ):
                for group, results in completions:
                    reporter.report_completion(group, results)
                    for run in group.runs:
                        if error := results[run.directory].error:
                            summary.failures[reporter.format_label(run)] = error
                        else:
                            finished_runs.append(run)
        finally:
            if "finetune" in stages:  # After Ctrl-C too, the tables show what has finished.
                summary = _write_tables(summary, experiments, options)
        if sync:
            sync.finish(summary.leaderboard, console)
    requested_runs = (run for run in finished_runs if run.stage == stages[-1])
    summary.snapshots.extend(sorted(run.snapshot_path(run.frames) for run in requested_runs))
    return summary


def collect_episodes(options: TrainOptions) -> None:
    """Runs the pretraining whose exported episodes are a dataset."""
    for label, error in run_training(options, ("pretrain",)).failures.items():
        raise InputError(f"{label} failed: {error}")


def _write_tables(
    summary: TrainSummary, experiments: list[planner.Experiment], options: TrainOptions
) -> TrainSummary:
    leaderboards = [write_score_files(e.protocol_directory, e.task_names) for e in experiments]
    return dataclasses.replace(
        summary,
        leaderboard=pd.concat(leaderboards, ignore_index=True),
        sweep=sweep.summarize_sweep(experiments, options) if options.sweep else None,
    )


def _build_manifest(allocation: Allocation, on_cpu: bool) -> manifest.Manifest:
    runs = {}
    costs = {group: cost.estimate_seconds(group, on_cpu) for group in allocation.groups}
    dependent_costs = grouping.get_dependent_costs(costs)
    for group, seconds in costs.items():
        for run in group.runs:
            runs[run.relative_path] = manifest.PlannedRun(
                run.frames,
                seconds,
                len(group.runs),
                run.agent_spec.base,
                run.previous_record_time,
                dependent_costs.get(group, 0.0),
            )
    return manifest.Manifest(files.FORMAT, allocation.jobs, runs)


def _prepare_output_directory(
    experiments: list[planner.Experiment], plan: planner.Plan, console: Console
) -> None:
    directory = experiments[0].output_directory
    for path in {
        directory,
        *(directory / run.protocol_config.name for run in plan.pending.values()),
    }:
        locks.require_lockable(path)
    protocol_directories = [experiment.protocol_directory for experiment in experiments]
    for path in filter(Path.exists, protocol_directories if plan.pending else ()):
        # An interrupt may precede the first fine-tuning run, and scores.csv is written regardless.
        (path / "runs").mkdir(exist_ok=True)
    planner.upgrade_stored_runs(plan)
    _update_code_versions(directory, [s for e in experiments for s in e.agent_specs], console)
    for path in protocol_directories:
        runs = (run for run in plan.pending.values() if run.protocol_config.name == path.name)
        update_planned_runs(path, runs)
    for run in plan.finished.values():  # Its worker may have been killed just after the record.
        with contextlib.suppress(OSError):
            run.remove_checkpoint()


def _update_code_versions(
    output_directory: Path, agent_specs: list[AgentSpec], console: Console
) -> None:
    """Makes the agents' code current, so that no table shows earlier results as its own."""
    if edited := CodeVersions.set_current(output_directory, agent_specs):
        console.print(
            f"The code of {', '.join(edited)} has changed. Earlier results are kept, as "
            f"NAME@VERSION. If the change alters no result, add:\n"
            f"  --same-code {','.join(edited.values())}"
        )
        for directory in records.list_protocol_directories(output_directory):
            with contextlib.suppress(InputError):  # Another protocol's files may be corrupt.
                write_score_files(directory)
