"""`urlb perf`: times shortened whole runs of each agent, domain and stage."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from urlb.benchmark.config.messages import HardwareRequest, ProfileRequest
from urlb.benchmark.config.run import AgentSpec, RunGroup, RunSpec, Stage
from urlb.benchmark.operations.experiment import parse_options, resolve_options
from urlb.benchmark.reporting.render import render_csv
from urlb.benchmark.reporting.tables import Table, format_number
from urlb.benchmark.scheduling import capacity
from urlb.benchmark.scheduling.planner import Experiment
from urlb.benchmark.storage import files
from urlb.benchmark.storage.code_versions import CodeVersions
from urlb.benchmark.worker_client import WorkerClient, WorkerConfig
from urlb.errors import InputError
from urlb.tasks import Domain

FIRST_SEED = 100
GPU_SEED_COUNT = 10
MAX_OPTION_VALUE = 1000
COLUMNS = {
    "runs": ("batch_runs", ".0f"),
    "frames/s": ("frames_per_second", ".1f"),
    "physics": ("physics_us", ".0f"),
    "(floor)": ("physics_floor_us", ".0f"),
    "rendering": ("rendering_us", ".0f"),
    "acting": ("acting_us", ".0f"),
    "update": ("update_us", ".0f"),
    "(alone)": ("update_alone_us", ".0f"),
    "(floor) ": ("update_floor_us", ".0f"),
    "evaluation": ("evaluation_us", ".0f"),
    "run s": ("run_seconds", ".0f"),
    "compile s": ("compile_seconds", ".0f"),
    "full run s": ("estimated_full_run_seconds", ".0f"),
    "MB": ("peak_memory_mb", ".0f"),
}


@dataclass(frozen=True)
class PerfOptions:
    agent: str | None = None
    """As for `bench`. By default all, or cic with a GPU."""
    protocol: str | None = None
    """By default lite, or urlb with a GPU."""
    tasks: str | None = None
    """Times the domains of these tasks. By default all."""
    set: dict[str, Any] = field(default_factory=dict)
    """As for `bench`."""
    batch_runs: int | None = None
    """Runs that are trained together. By default 1 or, with a GPU and states, those of 10 seeds."""
    seconds: float | None = None
    """Of training after the warm-up, in each case. By default 3, or 20 with a GPU."""
    jobs: int | None = None
    """Cases timed at once. By default as in a benchmark: one per core, or 3 on a GPU."""
    out: Path = Path("results/perf.csv")
    """The CSV file to write."""

    def validate(self) -> None:
        for name in ("batch_runs", "seconds", "jobs"):
            if (value := getattr(self, name)) is not None and not 0 < value <= MAX_OPTION_VALUE:
                option = name.replace("_", "-")
                raise InputError(f"--{option} must be above 0 and at most {MAX_OPTION_VALUE}.")
        if self.out.is_dir():
            raise InputError(f"--out names a CSV file, and {self.out} is a directory.")


def measure_performance(options: PerfOptions) -> pd.DataFrame:
    options.validate()
    with WorkerClient() as worker:
        machine = capacity.detect_local_capacity(worker.call(HardwareRequest()))
        agent = options.agent or ("all" if machine.on_cpu else "cic")
        selection = parse_options(
            agent, protocol=options.protocol, tasks=options.tasks, set=options.set
        )
        experiment = resolve_options(selection, worker, machine.on_cpu, CodeVersions(), None)
    if experiment.suite.zero_shot:
        raise InputError(
            f"perf times environment steps, and {experiment.suite_name} takes none in training. "
            "A run's metrics.csv has its updates and seconds."
        )
    files.require_writable(options.out.parent)
    domains = list(dict.fromkeys(task.domain for task in experiment.tasks))
    cases = [
        _make_runs(experiment, agent_spec, stage, domain, options.batch_runs, machine.on_cpu)
        for agent_spec in experiment.agent_specs
        for stage in agent_spec.configs
        for domain in domains
    ]
    job_count = min(options.jobs or (machine.cores if machine.on_cpu else len(domains)), len(cases))
    groups = [RunGroup(runs, machine.get_thread_count(job_count)) for runs in cases]
    # As in a benchmark, a CPU has a process for each group, and a GPU one for all of them.
    process_count, group_count = (job_count, 1) if machine.on_cpu else (1, job_count)
    workloads = [groups[i : i + group_count] for i in range(0, len(groups), group_count)]
    seconds = options.seconds or (3 if machine.on_cpu else 20)
    print(
        f"Timing {len(cases)} cases, {job_count} at a time. Keep the machine idle.", file=sys.stderr
    )
    pool = ThreadPoolExecutor(process_count)
    try:
        results = list(pool.map(lambda workload: _profile_workload(workload, seconds), workloads))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    table = pd.DataFrame([row for rows in results for row in rows]).round(3)
    table = table.assign(
        jobs=job_count, **{key: machine.hardware[key] for key in ("device", "cpu")}
    )
    files.write_atomic(options.out, render_csv(table).encode())
    return table


def _make_runs(
    experiment: Experiment,
    agent_spec: AgentSpec,
    stage: Stage,
    domain: Domain,
    run_count: int | None,
    on_cpu: bool,
) -> list[RunSpec]:
    tasks = [task for task in experiment.tasks if task.domain == domain]
    tasks = tasks[:1] if stage == "pretrain" else tasks
    run_count = run_count or (1 if on_cpu or domain.pixels else GPU_SEED_COUNT * len(tasks))
    runs = (
        experiment.make_run(stage, agent_spec, tasks[index % len(tasks)], FIRST_SEED + index)
        for index in range(run_count)
    )
    return [replace(run, frames_on_host=on_cpu) for run in runs]


def _profile_workload(groups: list[RunGroup], seconds: float) -> list[dict[str, Any]]:
    """Uses a new worker, so that start-up and memory are those of these groups alone."""
    start = time.perf_counter()
    with WorkerClient(WorkerConfig(needs_opengl=groups[0].runs[0].domain.pixels)) as worker:
        worker.call(HardwareRequest())
        start_up_seconds = time.perf_counter() - start
        measurements = worker.call(ProfileRequest(groups, seconds))
    rows = []
    for group, measured in zip(groups, measurements, strict=True):
        run = group.runs[0]
        case = {"agent": run.agent_config.name, "domain": run.domain.name, "stage": run.stage}
        print(f"{' '.join(case.values())}: done", file=sys.stderr)
        sizes = {"protocol": run.protocol_config.name, "batch_runs": len(group.runs)}
        rows.append({**case, **sizes, **measured, "start_up_seconds": start_up_seconds})
    return rows


def build_perf_table(results: pd.DataFrame) -> Table:
    columns = {title: spec for title, spec in COLUMNS.items() if results[spec[0]].any()}
    labels, first = ["agent", "domain", "stage"], results.iloc[0]
    rows = [
        [*(row[name] for name in labels), *(format_number(row[n], f) for n, f in columns.values())]
        for row in results.to_dict("records")
    ]
    notes = [
        "frames/s counts evaluation, and the parts are microseconds per frame. The floors are "
        f"MuJoCo alone, and the update's matrix products at {first['matrix_gflops']:.0f} GFLOP/s.",
        "run s is the shortened run as timed, with its compilation, two evaluations and a "
        "snapshot. full run s is an estimate from it for the protocol's budget.",
    ]
    if first["device"] != "cpu" and first["jobs"] > 1:
        totals = results.groupby(results.index // first["jobs"])["frames_per_second"].sum()
        total_text = ", then ".join(f"{total:,.0f}" for total in totals)
        notes.append(f"Cases that shared the device made {total_text} frames/s together.")
    title = f"Protocol {first['protocol']} on {first['device']}"
    return Table(title, [*labels, *columns], rows, range(len(labels)), notes)
