"""What a training command prints before it starts, and under `--dry-run`."""

import pandas as pd

from urlb.benchmark.config import selection
from urlb.benchmark.config.options import TrainOptions
from urlb.benchmark.config.suites import get_comparability_warning
from urlb.benchmark.reporting.tables import Table
from urlb.benchmark.scheduling import cost
from urlb.benchmark.scheduling.allocation import Allocation, format_bytes
from urlb.benchmark.scheduling.capacity import Capacity, get_free_disk_bytes, get_unused_gpu_warning
from urlb.benchmark.scheduling.planner import Experiment, Plan
from urlb.benchmark.scheduling.progress import format_duration

KEY_COLUMNS = ["agent", "stage", "domain"]


def format_plan(
    experiments: list[Experiment],
    plan: Plan,
    allocation: Allocation,
    capacity: Capacity,
    seconds: float,
    options: TrainOptions,
) -> str:
    first = experiments[0]
    name = first.suite_name if options.sweep else first.protocol_directory.name
    tasks = selection.format_task_set(first.task_names)
    combination_count = sum(len(experiment.agent_specs) for experiment in experiments)
    max_size = max((len(group.runs) for group in allocation.groups), default=1)
    schedule = f", in batches of up to {max_size}" if max_size > 1 else ""
    if plan.pending:
        schedule += f", {allocation.jobs} at a time. First estimate: {format_duration(seconds)}"
    lines = [
        "" if capacity.is_cluster else get_unused_gpu_warning(capacity.hardware),
        f"Protocol {name} on {capacity.hardware['device']}, tasks: {tasks}.",
        get_comparability_warning(name),
        f"Sweep of {combination_count} combinations." if options.sweep else "",
        *plan.warnings,
        allocation.warning,
        f"Runs: {len(plan.finished)} finished, {len(plan.pending)} pending{schedule}.",
    ]
    if options.dry_run and plan.pending:
        lines.append(
            f"Memory: up to {format_bytes(allocation.worker_bytes)} per job, of "
            f"{format_bytes(capacity.memory_bytes)} free. Disk: up to "
            f"{format_bytes(allocation.disk_bytes)}, of "
            f"{format_bytes(get_free_disk_bytes(options.out))} free."
        )
        if options.on != "local":
            lines.append("A dry run does not query the cluster: these figures are this machine's.")
    return "\n".join(filter(None, lines))


def summarize_plan(allocation: Allocation, on_cpu: bool) -> pd.DataFrame:
    rows = []
    for group in allocation.groups:
        run = group.runs[0]
        key = run.agent_config.name, run.stage, run.domain.name
        rows.append((*key, len(group.runs), 1, cost.estimate_seconds(group, on_cpu)))
    table = pd.DataFrame(rows, columns=[*KEY_COLUMNS, "runs", "batches", "worker_seconds"])
    return table.groupby(KEY_COLUMNS, sort=False, as_index=False).sum()


def build_plan_table(summary: pd.DataFrame) -> Table:
    rows = [
        [*map(str, cells), format_duration(seconds)]
        for *cells, seconds in summary.itertuples(index=False)
    ]
    header = [*KEY_COLUMNS, "runs", "batches", "worker time"]
    return Table("Plan", header, rows, range(len(KEY_COLUMNS)), ["Nothing was started or written."])
