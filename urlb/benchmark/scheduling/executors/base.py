"""The interface of the local, Ray and Slurm executors."""

from collections.abc import Generator
from pathlib import Path
from typing import Protocol

from urlb.benchmark.config.run import RunGroup
from urlb.benchmark.scheduling.allocation import Allocation
from urlb.benchmark.scheduling.capacity import Capacity
from urlb.benchmark.scheduling.progress import ProgressReporter
from urlb.benchmark.storage.records import RunResult

GroupResults = Generator[tuple[RunGroup, dict[Path, RunResult]], None, None]


class Executor(Protocol):
    capacity: Capacity

    def execute(self, allocation: Allocation, reporter: ProgressReporter) -> GroupResults:
        """Yields each group as it completes, with its results by run directory.

        Closing the generator stops the remaining groups at a checkpoint.
        """
