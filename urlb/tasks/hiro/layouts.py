"""The mazes' floor plans and targets."""

from dataclasses import dataclass

import numpy as np

WALL, BLOCK, CHASM, START = "#B_S"
FLOOR_RGBA, WALL_RGBA, CHASM_RGBA = "0.9 0.9 0.88 1", "0.45 0.47 0.5 1", "0.08 0.08 0.1 1"
BODY_RGBA, BLOCK_RGBA = "0.1 0.25 0.8 1", "0.9 0.55 0.15 1"


@dataclass(frozen=True)
class Layout:
    """Lengths are in cells. Columns run along +x and rows along +y, from the start cell."""

    rows: tuple[str, ...]
    target: tuple[float, ...]
    """Where evaluation is scored."""
    training_targets: tuple[float, float] | None = None
    """The range of each coordinate of a training target, if that is not the same one."""

    def find_cells(self, symbols: str) -> np.ndarray:
        """The centres [N, 2] of all cells with one of these symbols."""
        grid = np.array([list(row) for row in self.rows]).T
        return np.argwhere(np.isin(grid, list(symbols))) - np.argwhere(grid == START)

    def sample_target(self, rng: np.random.Generator, evaluating: bool) -> np.ndarray:
        if evaluating or not self.training_targets:
            return np.array(self.target)
        return rng.uniform(*self.training_targets, size=2)


# Where the paper's lists of cells disagree with the released code, these follow the code.
MAZE = Layout(("#####", "#S..#", "###.#", "#...#", "#####"), (0, 2), (-0.5, 2.5))
PUSH = Layout(("#####", "#.S##", "#.B.#", "##.##", "#####"), (0, 19 / 8))
FALL = Layout(("####", "#S.#", "#.B#", "#__#", "#..#", "####"), (0, 27 / 8, 4.5 / 8))
SUCCESS_RADIUS = 5 / 8
