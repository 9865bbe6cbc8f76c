"""Splits runs into groups, and orders the groups."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable

from urlb.benchmark.config.run import RunGroup, RunSpec
from urlb.benchmark.scheduling import cost
from urlb.benchmark.storage import locks


def group_by_compilation_key(runs: Iterable[RunSpec]) -> list[list[RunSpec]]:
    """Runs of one agent, protocol, stage and domain share every compiled function."""
    groups = defaultdict(list)
    for run in runs:
        key = run.agent_config.name, run.protocol_config.name, run.stage, run.domain.name
        groups[key].append(run)
    return list(groups.values())


def split_evenly(runs: list[RunSpec], max_size: int) -> list[list[RunSpec]]:
    """Returns the fewest parts, with at most two sizes, since each size is compiled separately."""
    count = math.ceil(len(runs) / max_size)
    return [runs[len(runs) * i // count : len(runs) * (i + 1) // count] for i in range(count)]


def get_dependencies(groups: list[RunGroup]) -> dict[RunGroup, frozenset[RunGroup]]:
    """Returns, for each group, the groups that pretrain its initial snapshots."""
    group_by_directory = {run.directory: group for group in groups for run in group.runs}
    return {
        group: frozenset(
            group_by_directory[run.initial_snapshot.parent]
            for run in group.runs
            if run.initial_snapshot and run.awaits_pretraining
        )
        for group in groups
    }


def get_dependent_costs(costs: dict[RunGroup, float]) -> dict[RunGroup, float]:
    """Returns, for each pretraining group, the cost of the longest group that waits for it."""
    dependent_costs: dict[RunGroup, float] = {}
    for group, dependencies in get_dependencies(list(costs)).items():
        for dependency in dependencies:
            dependent_costs[dependency] = max(dependent_costs.get(dependency, 0), costs[group])
    return dependent_costs


class DependencyQueue:
    """Yields pretraining first, then the longest groups, so that the jobs finish together."""

    def __init__(self, groups: list[RunGroup]) -> None:
        self._ready: list[tuple[bool, float, int, RunGroup]] = []
        self._indices = {group: index for index, group in enumerate(groups)}
        self._unmet = {group: set(others) for group, others in get_dependencies(groups).items()}
        self._dependents = defaultdict(list)
        for group, dependencies in self._unmet.items():
            for dependency in dependencies:
                self._dependents[dependency].append(group)
            if not dependencies:
                self.push(group)

    def __bool__(self) -> bool:
        return bool(self._ready)

    def push(self, group: RunGroup) -> None:
        priority = group.runs[0].stage != "pretrain", -cost.estimate_seconds(group, on_cpu=True)
        heapq.heappush(self._ready, (*priority, self._indices[group], group))

    def pop(self) -> RunGroup:
        """Groups that another command has locked come last, since a worker would only wait."""
        entries = [heapq.heappop(self._ready)]
        while self._ready and _is_locked(entries[-1][-1]):
            entries.append(heapq.heappop(self._ready))
        group = entries.pop(0 if _is_locked(entries[-1][-1]) else -1)[-1]
        for entry in entries:
            heapq.heappush(self._ready, entry)
        return group

    def mark_finished(self, group: RunGroup) -> None:
        for dependent in self._dependents.pop(group, []):
            self._unmet[dependent].remove(group)
            if not self._unmet[dependent]:
                self.push(dependent)


def _is_locked(group: RunGroup) -> bool:
    return locks.is_locked(group.runs[0].directory)
