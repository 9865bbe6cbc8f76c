"""The grids on which state coverage is counted. docs/data.md describes them."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from urlb.tasks import registry
from urlb.tasks.base import Domain
from urlb.tasks.maze_layout import HALF_WIDTH_M


class Axis(NamedTuple):
    """Equal bins over one dimension of the state observation."""

    obs_index: int
    low: float
    high: float
    periodic: bool = False
    """Whether a value outside the range wraps around. Otherwise it falls in the nearest bin."""


@dataclass(frozen=True)
class Grid:
    axes: tuple[Axis, ...]
    bin_count: int = 10
    """Of each axis."""

    @property
    def cell_count(self) -> int:
        return int(self.bin_count ** len(self.axes))

    def compute_cell_indices(self, observations: np.ndarray) -> np.ndarray:
        """Returns the flat index [N] of the cell of each observation [N, D]."""
        indices, low, high, periodic = map(np.array, zip(*self.axes, strict=True))
        bins = np.floor((observations[:, indices] - low) / (high - low) * self.bin_count)
        return np.ravel_multi_index(
            tuple(bins.astype(np.intp).T),
            [self.bin_count] * len(self.axes),
            tuple("wrap" if wraps else "clip" for wraps in periodic),
        )


_PITCH = Axis(1, -math.pi, math.pi, periodic=True)
GRIDS = {
    # uprightness, height, forward speed, pitch rate
    registry.WALKER: Grid((Axis(0, -1, 1), Axis(14, 0, 1.5), Axis(16, -5, 5), Axis(17, -20, 20))),
    # uprightness, and velocity in the torso's frame
    registry.QUADRUPED: Grid((Axis(47, -1, 1), Axis(44, -3, 3), Axis(45, -3, 3), Axis(46, -3, 3))),
    # the hand's position
    registry.JACO: Grid((Axis(30, -0.9, 0.9), Axis(31, -0.5, 1.3), Axis(32, 0, 1.2)), 20),
    # pitch, height offset, forward speed, pitch rate
    registry.CHEETAH: Grid((_PITCH, Axis(0, -0.6, 0.4), Axis(8, -5, 5), Axis(10, -10, 10))),
    registry.HOPPER: Grid((_PITCH, Axis(0, -1, 0.5), Axis(6, -3, 3), Axis(8, -20, 20))),
    registry.POINT_MASS_MAZE: Grid(tuple(Axis(i, -HALF_WIDTH_M, HALF_WIDTH_M) for i in (0, 1)), 30),
}


def get_grid(domain: Domain) -> Grid | None:
    return GRIDS.get(replace(domain, pixels=False))
