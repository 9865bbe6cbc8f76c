"""Accumulates the states that a pretraining run has visited, once per finished episode."""

from typing import Any

import numpy as np

from urlb.benchmark.config.run import COVERAGE_METRIC, RunSpec
from urlb.benchmark.training.checkpoint import RunMetrics
from urlb.benchmark.training.environment_loop import EnvironmentLoop
from urlb.tasks import registry
from urlb.tasks.coverage import get_grid

MAX_POSITION_COUNT = 10_000


class CoverageTracker:
    """Its state is in each run's `RunMetrics`, and so in the checkpoint."""

    def __init__(self, run: RunSpec, loop: EnvironmentLoop, metrics: list[RunMetrics]) -> None:
        self._loop, self._metrics = loop, metrics
        self._grid = get_grid(run.domain) if run.stage == "pretrain" and not run.dataset else None
        if self._grid is None:
            return
        self._action_repeat = run.domain.action_repeat
        self._position_interval_steps = -(-run.frames // self._action_repeat // MAX_POSITION_COUNT)
        for run_metrics in metrics:
            run_metrics.visited_cells = []
            if run.domain.name == registry.POINT_MASS_MAZE.name:
                run_metrics.positions_csv = "frame,x,y,skill\n"
        if run.domain.pixels:
            loop.env.start_recording()
        loop.episode_callbacks.append(self._add_episode)

    def get_metrics(self, run_index: int) -> dict[str, float]:
        cells = self._metrics[run_index].visited_cells
        if self._grid is None or cells is None:
            return {}
        return {COVERAGE_METRIC: len(cells) / self._grid.cell_count}

    def _add_episode(self, run_index: int) -> None:
        loop, metrics, repeat = self._loop, self._metrics[run_index], self._action_repeat
        if self._grid is None or metrics.visited_cells is None:
            return
        length = loop.env.steps[run_index]
        steps = loop.compiled.packer.view(loop.episode_rows[run_index, :length])
        states = steps.next_obs
        if loop.env.domain.pixels:
            states = loop.env.get_recording(run_index)["observation"][repeat::repeat]
        cells = self._grid.compute_cell_indices(states)
        metrics.visited_cells = list({*metrics.visited_cells, *cells.tolist()})
        if metrics.positions_csv:
            step_counts = np.arange(loop.steps - length, loop.steps) + 1
            rows = np.flatnonzero(step_counts % self._position_interval_steps == 0)
            labels = compute_skill_labels(steps.carry, rows)
            metrics.positions_csv += "".join(
                f"{step_counts[row] * repeat},{states[row, 0]:.4f},{states[row, 1]:.4f},{label}\n"
                for row, label in zip(rows, labels, strict=True)
            )


def compute_skill_labels(carries: Any, rows: np.ndarray) -> list[int | str]:
    """Returns a category for `carries.skill` [T, ...] at each of `rows`, or "" without skills.

    That of a vector [Z] is the index of its component of largest magnitude, plus Z if negative.
    """
    skills = getattr(carries, "skill", None)
    if not isinstance(skills, np.ndarray) or not skills.size:
        return [""] * len(rows)
    vectors = skills.reshape(len(skills), -1)[rows]
    if vectors.shape[1] == 1 and np.issubdtype(vectors.dtype, np.integer):
        return list(vectors[:, 0].tolist())
    return list(np.hstack([vectors, -vectors]).argmax(axis=1).tolist())
