"""planned.json: the fine-tuning runs that a command started and that have no record yet.

Without it, an interrupted command would be ranked on the seeds that happened to finish.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from urlb.benchmark.config.run import RunSpec
from urlb.benchmark.storage import files, records

FILENAME = "planned.json"


@dataclass
class _PlannedRuns:
    format: int
    runs: dict[str, records.Record]
    """A placeholder record for each run, by its path relative to the protocol's directory."""


def load_planned_runs(directory: Path) -> dict[Path, records.Record]:
    path = directory / FILENAME
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return {}
    stored = files.decode(content, _PlannedRuns, path, "Delete it: it holds no result.")
    return {
        directory / name: record
        for name, record in stored.runs.items()
        if not (directory / name / records.NAME).exists()
    }


def update_planned_runs(directory: Path, runs: Iterable[RunSpec] = ()) -> None:
    """Adds the fine-tuning runs among `runs`, and removes those that have a record."""
    placeholder = records.RunResult("failed")
    added = {
        r.directory: records.make_record(r, placeholder, {}) for r in runs if r.stage == "finetune"
    }
    if not added and not (directory / FILENAME).exists():
        return
    with FileLock(directory / f".{FILENAME}.lock"):
        planned = load_planned_runs(directory) | added
        if planned:
            by_name = {path.relative_to(directory).as_posix(): r for path, r in planned.items()}
            files.write_json(directory / FILENAME, _PlannedRuns(files.FORMAT, by_name))
        else:
            (directory / FILENAME).unlink(missing_ok=True)
