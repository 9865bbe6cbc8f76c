"""The runs that commands have planned in an output directory, and their progress."""

import contextlib
import csv
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from urlb.benchmark.config.run import METRICS
from urlb.benchmark.storage import files, records
from urlb.errors import CorruptFileError

MANIFEST_DIRECTORY = ".plans"


@dataclass(frozen=True)
class PlannedRun:
    frames: int
    seconds: float
    """The initial estimate of its group's duration."""
    batch_runs: int
    agent: str
    """The base of its agent's name."""
    replaces: str | None
    """The finishing time of the record that it supersedes."""
    dependent_seconds: float = 0.0
    """The initial estimate for the longest group that waits for this run."""

    def is_complete(self, record: records.Record | None) -> bool:
        return record is not None and record.finished != self.replaces


@dataclass(frozen=True)
class Manifest:
    format: int
    jobs: int
    runs: dict[str, PlannedRun]
    """By directory, relative to the output directory."""


@contextlib.contextmanager
def publish_manifest(output_directory: Path, manifest: Manifest) -> Iterator[None]:
    """If the block ends normally, removes every manifest whose runs are complete."""
    if manifest.runs:
        path = output_directory / MANIFEST_DIRECTORY / f"{time.time_ns()}.json"
        files.write_json(path, manifest)
    yield
    for path, other in load_manifests(output_directory).items():
        if all(
            name in manifest.runs or run.is_complete(records.load_if_valid(output_directory / name))
            for name, run in other.runs.items()
        ):
            path.unlink(missing_ok=True)


def load_manifests(output_directory: Path) -> dict[Path, Manifest]:
    """Returns them oldest first."""
    manifests = {}
    for path in sorted((output_directory / MANIFEST_DIRECTORY).glob("*.json")):
        with contextlib.suppress(FileNotFoundError, CorruptFileError):  # It holds no result.
            manifests[path] = files.decode(path.read_bytes(), Manifest, path, "")
    return manifests


def read_progress(run_directory: Path) -> tuple[int, float]:
    """Returns the frames and the seconds in the last row of the run's metrics."""
    try:
        with (run_directory / METRICS).open() as file:
            *_, last_row = csv.DictReader(file)
        return int(last_row["frame"]), float(last_row["seconds"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return 0, 0.0
