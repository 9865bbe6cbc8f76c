"""The commands that run agents. Each dataclass is one subcommand, and its docstrings the help."""

import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro

from urlb.benchmark import api
from urlb.benchmark.cli import listing
from urlb.benchmark.cli.exit_codes import DONE, FAILED
from urlb.benchmark.config.options import TrainOptions, VideoOptions
from urlb.benchmark.config.overrides import parse_assignments
from urlb.benchmark.operations import check, perf, plan_summary, status, train
from urlb.benchmark.reporting.render import render_tables
from urlb.benchmark.reporting.sweep_table import build_sweep_table
from urlb.benchmark.reporting.tables import Table, build_leaderboard_tables
from urlb.benchmark.terminal import create_plain_console, escape_control_characters

Assignments = Annotated[
    tyro.conf.UseAppendAction[list[list[str]]], tyro.conf.arg(metavar="KEY=VALUE ...")
]


@dataclass(frozen=True)
class _TrainingCommand:
    agent: str
    """Built-in names, `all`, `file.py:Class` or `module:Class`, separated by commas."""
    protocol: str | None = None
    """A name from `urlb list`, or file.py:SUITE. By default urlb with a GPU, and lite without."""
    tasks: str | None = None
    """Tasks or domains, separated by commas. By default all of the protocol's."""
    seeds: str | None = None
    """Such as 1,2 or 1-10. By default the protocol's."""
    jobs: int | None = None
    """Groups of runs that train at once. By default one per core, or three per GPU."""
    out: Path = TrainOptions.out
    """The directory for records, snapshots and tables."""
    set: Assignments = field(default_factory=list)
    """Overrides a protocol field, or an agent's as agent.NAME. `urlb list` shows both."""
    sweep: Annotated[Assignments, tyro.conf.arg(metavar="KEY=V1,V2 ...")] = field(
        default_factory=list
    )
    """Runs every combination of these values of --set keys, and writes sweep.csv."""
    dataset: Annotated[Path | None, tyro.conf.arg(metavar="DIRECTORY")] = None
    """Episodes in ExORL's format, for a zero-shot protocol. By default rnd collects them."""
    debug: bool = False
    """Runs in this process, for pdb or an IDE, and keeps no result. By default one smoke task."""
    name: str | None = None
    """Replaces the agent's name in results, or the protocol's if only the protocol is changed."""
    same_code: str | None = None
    """Earlier versions of the agents' code that behave like today's, so that their runs count."""
    wandb: Annotated[str | None, tyro.conf.arg(metavar="PROJECT")] = None
    """Logs settings, curves and the leaderboard to this Weights & Biases project."""
    dry_run: bool = False
    """Shows the plan with its time, memory and disk space, and starts nothing."""
    batch_runs: int | None = None
    """Runs trained as one computation. By default 1 on a CPU, and as many as fit on a GPU."""
    checkpoint_seconds: float = TrainOptions.checkpoint_seconds
    """The interval between checkpoints. It grows if they would take more than 2% of the time."""
    deterministic: bool = False
    """Makes results on a GPU reproducible, at some cost in speed. On a CPU they always are."""
    on: Literal["local", "ray", "slurm"] = "local"
    """Where the runs are trained."""
    address: str | None = None
    """Of a Ray cluster. By default RAY_ADDRESS, or else a new cluster on this machine."""
    slurm: Assignments = field(default_factory=list)
    """Options of each Slurm job, as in partition=gpu gpus_per_node=1 cpus_per_task=8 time=240."""


@dataclass(frozen=True)
class _PretrainingCommand(_TrainingCommand):
    export_episodes: Annotated[Path | None, tyro.conf.arg(metavar="DIRECTORY")] = None
    """A directory for every pretraining episode, in ExORL's format: DOMAIN/AGENT/seedN/buffer/."""


@dataclass(frozen=True)
class Bench(_PretrainingCommand):
    """Pretrain, fine-tune and rank. Finished runs are skipped."""

    def run(self) -> int:
        return _print_summary(api.bench(**_to_arguments(self)), self.dry_run)


@dataclass(frozen=True)
class Pretrain(_PretrainingCommand):
    """Pretrain only, and print the snapshots' paths."""

    def run(self) -> int:
        summary = api.pretrain(**_to_arguments(self))
        for path in summary.snapshots:
            print(path)
        return _print_summary(summary, self.dry_run)


@dataclass(frozen=True)
class Finetune(_TrainingCommand):
    """Fine-tune from finished pretraining, and rank."""

    snapshot: Path | None = None
    """Starts from this file, whose protocol, domain and seed become the defaults."""

    def run(self) -> int:
        return _print_summary(api.finetune(**_to_arguments(self)), self.dry_run)


@dataclass(frozen=True)
class Check:
    """Train an agent briefly on every domain, and report contract violations."""

    agent: tyro.conf.Positional[str]
    """As for `bench --agent`."""
    tasks: str | None = None
    """Checks only the domains of these tasks."""
    set: Assignments = field(default_factory=list)
    """As for `bench --set`, under the smoke protocol."""
    pixels: bool = False
    """Checks it from images, under smoke-pixels."""

    def run(self) -> int:
        print(f"Checking {check.CHECKED_PROPERTIES}.", file=sys.stderr)
        errors = api.check(**_to_arguments(self))
        for (agent, domain), error in errors.items():
            print(f"{agent} on {domain}: {f'failed {error}' if error else 'ok'}")
        return FAILED if any(errors.values()) else DONE


@dataclass(frozen=True)
class Video(VideoOptions):
    """Record a fine-tuned policy, or a grid of a pretrained agent's skills."""

    def run(self) -> int:
        print(api.video(**vars(self)))
        return DONE


@dataclass(frozen=True)
class Status:
    """Show the runs that are done, running, failed and waiting, and the remaining time."""

    path: tyro.conf.Positional[Path | None] = None
    """The same as --out."""
    out: Path = TrainOptions.out
    """An output directory, or one protocol's directory in it."""

    def run(self) -> int:
        _print_tables([status.build_status_table(api.status(self.path or self.out))])
        return DONE


@dataclass(frozen=True)
class Perf(perf.PerfOptions):
    """Time each agent, domain and stage, and show each part of a frame beside its lower bound."""

    set: Assignments = field(default_factory=list)  # type: ignore[assignment]
    """As for `bench`."""

    def run(self) -> int:
        _print_tables([perf.build_perf_table(api.perf(**_to_arguments(self)))])
        print(f"Saved as {self.out}.")
        return DONE


@dataclass(frozen=True)
class List:
    """Show the agents, tasks and protocols, with their fields."""

    def run(self) -> int:
        listing.print_registry(create_plain_console())
        return DONE


def _to_arguments(command: object) -> dict[str, Any]:
    """Returns the API's keyword arguments, with each list of KEY=VALUE as a mapping."""
    arguments = dict(vars(command))
    for name in arguments.keys() & {"set", "sweep", "slurm"}:
        assignments = (item for group in arguments[name] for item in group)
        arguments[name] = parse_assignments(assignments, f"--{name}")
    return arguments


def _print_summary(summary: train.TrainSummary, dry_run: bool) -> int:
    """Returns the exit code."""
    if dry_run:
        _print_tables([plan_summary.build_plan_table(summary.plan)])
    elif sweep := summary.sweep:
        print()
        _print_tables([build_sweep_table(sweep)])
        print(f"Saved as {' and '.join(map(str, sweep.paths))}.")
        if sweep.command:
            print("To report a score, run the winner on fresh seeds:")
            print(f"  {escape_control_characters(sweep.command)}")
    elif not summary.leaderboard.empty:
        print()
        _print_tables(build_leaderboard_tables(summary.leaderboard))
        print(f"Saved as {summary.folder / 'leaderboard.csv'}, with scores.csv and by_task.csv.")
    if not summary.failures:
        return DONE
    label, error = next(iter(summary.failures.items()))
    print(
        f"Failed runs: {len(summary.failures)}. The first was {label}: {error}\n"
        "Each run's record.json has its error. The same command retries them.",
        file=sys.stderr,
    )
    return FAILED


def _print_tables(tables: list[Table]) -> None:
    sys.stdout.write(render_tables(tables))
