"""The geometry of the point-mass maze, in metres from its centre."""

HALF_WIDTH_M = 0.3
WALL_HALF_EXTENTS_M = (0.18, 0.02), (0.02, 0.18)
"""Of two boxes at the centre, which form a cross."""
START_LOW_M, START_HIGH_M = (-0.29, 0.15), (-0.15, 0.29)
GOALS_M = {
    "reach_top_left": (-0.15, 0.15),
    "reach_top_right": (0.15, 0.15),
    "reach_bottom_left": (-0.15, -0.15),
    "reach_bottom_right": (0.15, -0.15),
}
