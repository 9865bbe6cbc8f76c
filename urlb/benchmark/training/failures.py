"""The runs of a group fail independently: an error stops one run, and the others continue."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np


class DivergenceError(ArithmeticError):
    """Training produced a number that is not finite. `method` is the agent's that returned it."""

    def __init__(self, message: str, method: Callable[..., Any] | None = None) -> None:
        super().__init__(message)
        self.method = method


def make_divergence_error(
    quantity: str, values: Any, method: Callable[..., Any] | None = None
) -> DivergenceError:
    origin = f" from `{method.__name__}`" if method else ""
    problem = "NaN" if np.isnan(values).any() else "infinite"
    return DivergenceError(f"{quantity}{origin} is {problem}", method)


class Failure(NamedTuple):
    error: Exception
    steps: int
    updates: int


class RunPool:
    """Tracks which runs are active. A run's index is its position on the batch axis.

    `diagnose` returns the origin of a run's `DivergenceError`, if it finds an earlier one.
    """

    def __init__(
        self,
        run_count: int,
        get_counters: Callable[[], tuple[int, int]],
        diagnose: Callable[[int], DivergenceError | None] = lambda run_index: None,
    ) -> None:
        self.active = np.ones(run_count, bool)
        self.active_indices = list(range(run_count))
        self.failures: dict[int, Failure] = {}
        self._get_counters = get_counters
        self._diagnose = diagnose

    def mark_failed(self, run_index: int, error: Exception) -> None:
        if isinstance(error, DivergenceError) and run_index not in self.failures:
            error = self._diagnose(run_index) or error
        self.failures.setdefault(run_index, Failure(error, *self._get_counters()))
        self.active[run_index] = False
        self.active_indices = np.flatnonzero(self.active).tolist()

    def for_each_run(
        self, function: Callable[[int], object], run_indices: Iterable[int] | None = None
    ) -> None:
        """Calls `function` for `run_indices` or all active runs. An exception fails that run."""
        for run_index in self.active_indices if run_indices is None else run_indices:
            try:
                function(run_index)
            except Exception as error:
                self.mark_failed(run_index, error)
