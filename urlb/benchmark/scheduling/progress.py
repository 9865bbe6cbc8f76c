"""Reports progress and the remaining time on stderr."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn

from urlb.benchmark.config.run import RunGroup, RunSpec
from urlb.benchmark.scheduling import cost, grouping
from urlb.benchmark.storage.records import RunResult

LOG_INTERVAL_SECONDS = 60
"""Outside a terminal, progress is printed after this long without a line."""


def format_duration(seconds: float) -> str:
    for unit, unit_seconds in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:.0f} {unit}"
    return f"{seconds:.0f} s"


@dataclass
class _GroupProgress:
    bar: TaskID
    start_time: float
    initial_fraction: float
    """Restored from a checkpoint."""
    fraction: float


class ProgressReporter:
    """Shows live bars in a terminal, and plain lines anywhere else."""

    def __init__(
        self,
        groups: Iterable[RunGroup],
        jobs: int,
        on_cpu: bool,
        console: Console,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._costs = {group: cost.estimate_seconds(group, on_cpu) for group in groups}
        self._jobs, self._console, self._clock = jobs, console, clock
        self._total_cost = sum(self._costs.values())
        self._dependent_costs = grouping.get_dependent_costs(self._costs)
        self._run_count = sum(len(group.runs) for group in self._costs)
        protocols = {(g.runs[0].stage, g.runs[0].protocol_config.name) for g in self._costs}
        self._shows_protocol = len(protocols) > len(dict(protocols))
        self._completed_run_count = self._completed_group_count = 0
        self._completed_cost = self._measured_cost = self._measured_seconds = 0.0
        self._running: dict[RunGroup, _GroupProgress] = {}
        self._last_log_time = clock()
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            console=console,
            transient=True,
            refresh_per_second=2,
            disable=not console.is_terminal,
        )
        self._overall_bar = self._bars.add_task("Starting", total=self._total_cost)

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._bars.stop()

    def format_label(self, run: RunSpec) -> str:
        """Adds the protocol if a stage has several, as in a sweep."""
        return f"{run.label} ({run.protocol_config.name})" if self._shows_protocol else run.label

    def estimate_seconds_left(self) -> float:
        now, running = self._clock(), self._running.items()
        correction = cost.compute_correction_factor(
            self._measured_seconds + sum(now - p.start_time for _, p in running),
            self._measured_cost
            + sum(self._costs[group] * (p.fraction - p.initial_fraction) for group, p in running),
        )
        jobs = min(self._jobs, max(len(self._costs) - self._completed_group_count, 1))
        cost_per_job = (self._total_cost - self._get_done_cost()) / jobs
        return max(cost_per_job, self._get_critical_path_cost()) * correction

    def update_progress(self, group: RunGroup, frames: int) -> None:
        fraction = frames / max(group.runs[0].frames, 1)  # Task inference has no frames.
        if group not in self._running:
            bar = self._bars.add_task(group.label, total=1)
            self._running[group] = _GroupProgress(bar, self._clock(), fraction, fraction)
            if frames:
                self.log_message(f"{group.label} is at frame {frames:,}.")
        self._running[group].fraction = fraction
        self._bars.update(self._running[group].bar, completed=fraction)
        done_cost = self._get_done_cost()
        status = f"About {format_duration(self.estimate_seconds_left())} left"
        self._bars.update(self._overall_bar, completed=done_cost, description=status)
        is_log_due = self._clock() - self._last_log_time > LOG_INTERVAL_SECONDS
        if is_log_due and not self._console.is_terminal:
            self.log_message(f"{done_cost / self._total_cost:.0%} done. {status}.")

    def report_completion(self, group: RunGroup, results: dict[Path, RunResult]) -> None:
        self._completed_group_count += 1
        self._completed_cost += self._costs[group]
        self._dependent_costs.pop(group, None)
        if progress := self._running.pop(group, None):
            self._bars.remove_task(progress.bar)
            if not all(result.error for result in results.values()):
                self._measured_cost += self._costs[group] * (1 - progress.initial_fraction)
                self._measured_seconds += self._clock() - progress.start_time
        for run in group.runs:
            self._completed_run_count += 1
            heading = f"[{self._completed_run_count}/{self._run_count}] {self.format_label(run)}"
            result = results[run.directory]
            if result.error:
                self.log_message(f"{heading} failed: {result.error}", style="red")
                continue
            score = result.score
            outcome = "done" if score is None else f"score {score:.{1 if abs(score) >= 10 else 2}f}"
            self.log_message(f"{heading}: {outcome} in {format_duration(result.seconds)}")

    def log_message(self, line: str, style: str | None = None) -> None:
        self._console.print(line, style=style)
        self._last_log_time = self._clock()

    def _get_critical_path_cost(self) -> float:
        """More jobs cannot shorten a pretraining group followed by its longest dependent."""
        fractions = {group: progress.fraction for group, progress in self._running.items()}
        costs = (
            self._costs[group] * (1 - fractions.get(group, 0)) + dependent_cost
            for group, dependent_cost in self._dependent_costs.items()
        )
        return max(costs, default=0)

    def _get_done_cost(self) -> float:
        running = self._running.items()
        return self._completed_cost + sum(self._costs[group] * p.fraction for group, p in running)
