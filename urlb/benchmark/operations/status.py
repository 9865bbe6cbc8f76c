"""`urlb status`: the state of each run, and the remaining time."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from urlb.benchmark.reporting.tables import Table
from urlb.benchmark.scheduling import cost
from urlb.benchmark.scheduling.progress import format_duration
from urlb.benchmark.storage import locks, manifest, records
from urlb.benchmark.storage.code_versions import CodeVersions
from urlb.errors import CorruptFileError, InputError

STATES = "done", "running", "failed", "waiting"
COLUMNS = "protocol", "agent", "code", "task", "seed", "state", "progress", "error"
MAX_LISTED_RUNS = 20
STALLED = "stalled"
"""The error of a running run that makes no progress."""


@dataclass(frozen=True)
class Status:
    runs: pd.DataFrame
    """One row per run. `progress` is the completed fraction of its frames."""
    seconds_left: float


class _RunState(NamedTuple):
    state: str
    progress: float
    seconds: float
    error: str | None


def get_status(directory: Path) -> Status:
    """`directory` is an output directory, or one protocol's directory in it."""
    selected_protocol = directory.name if (directory / "runs").is_dir() else ""
    root = directory.resolve().parent if selected_protocol else directory
    manifests, versions = manifest.load_manifests(root).values(), CodeVersions.load(root)
    planned_runs = {
        path: run
        for entry in manifests
        for path, run in entry.runs.items()
        if versions.is_latest(run.agent, path.split("/")[3])
    }
    recorded_paths = (
        "/".join(run_directory.parts[-6:])
        for protocol_directory in records.list_protocol_directories(root)
        for run_directory in records.list_run_directories(protocol_directory)
    )
    rows, elapsed_seconds, estimated_seconds, remaining_seconds, jobs = [], 0.0, 0.0, 0.0, 0.0
    critical_path_seconds = 0.0
    for path in sorted({*planned_runs, *recorded_paths}):
        protocol, _, agent, code_version, task, seed = path.split("/")
        if selected_protocol not in ("", protocol):
            continue
        planned = planned_runs.get(path)
        state, progress, seconds, error = _read_run_state(root / path, planned)
        rows.append((protocol, agent, code_version, task, int(seed[4:]), state, progress, error))
        if planned and state != "failed":
            elapsed_seconds += seconds / planned.batch_runs
            estimated_seconds += progress * planned.seconds / planned.batch_runs
            remaining_seconds += (1 - progress) * planned.seconds / planned.batch_runs
            jobs += (state == "running") / planned.batch_runs
            if state != "done":
                path_seconds = (1 - progress) * planned.seconds + planned.dependent_seconds
                critical_path_seconds = max(critical_path_seconds, path_seconds)
    if not rows:
        raise InputError(f"No run has been planned or recorded in {root / selected_protocol}.")
    jobs = jobs or max((entry.jobs for entry in manifests), default=1)
    correction = cost.compute_correction_factor(elapsed_seconds, estimated_seconds)
    seconds_left = max(remaining_seconds / jobs, critical_path_seconds) * correction
    return Status(pd.DataFrame(rows, columns=COLUMNS), seconds_left)


def _read_run_state(directory: Path, planned: manifest.PlannedRun | None) -> _RunState:
    try:
        record, error = records.load(directory), None
    except FileNotFoundError:
        record, error = None, None
    except CorruptFileError as corruption:
        record, error = None, str(corruption)
    if record and (planned is None or planned.is_complete(record)):
        result = record.result
        return _RunState(result.status, float(record.done), result.seconds, result.error)
    if planned is None:
        return _RunState("failed", 0.0, 0.0, error)
    frames, seconds = manifest.read_progress(directory)
    progress = frames / max(planned.frames, 1)  # Task inference has no frames.
    if not locks.is_locked(directory):
        return _RunState("waiting", progress, seconds, None)
    error = STALLED if locks.is_stalled(directory) else None
    return _RunState("running", progress, seconds, error)


def build_status_table(status: Status) -> Table:
    runs = status.runs
    version_counts = runs.groupby(["protocol", "agent"])["code"].transform("nunique")
    agents = runs["agent"].where(version_counts == 1, runs["agent"] + "@" + runs["code"])
    counts = pd.crosstab([runs["protocol"], agents], runs["state"])
    counts = counts.reindex(columns=STATES, fill_value=0)
    rows = [[*key, *map(str, row)] for key, *row in counts.itertuples()]
    notes = []
    for state in ("running", "failed"):
        selected = runs[runs["state"] == state]
        for run in selected[:MAX_LISTED_RUNS].itertuples():
            detail = f"is {run.progress:.0%} done{', and has stalled' * (run.error == STALLED)}."
            if state == "failed":
                detail = f"failed: {run.error}"
            notes.append(f"{run.agent} {run.task} seed {run.seed} ({run.protocol}) {detail}")
        if len(selected) > MAX_LISTED_RUNS:
            notes.append(f"{len(selected) - MAX_LISTED_RUNS} more are {state}.")
    duration = format_duration(status.seconds_left)
    if (runs["error"] == STALLED).any():
        notes.append("The remaining time is unknown while a run is stalled.")
    elif counts["running"].any():
        notes.append(f"About {duration} left.")
    elif counts["waiting"].any():
        notes.append(
            f"Nothing is running, and about {duration} of work is left. "
            "Unless it is in a cluster's queue, run the same command again to resume."
        )
    return Table("Runs", ["protocol", "agent", *STATES], rows, [0, 1], notes)
