"""The two forms of dm_control's `rewards.tolerance` that URLB uses, with parameters per element."""

import numpy as np

Values = np.ndarray | float


def linear_tolerance(
    value: np.ndarray, target: Values, margin: Values, value_at_margin: Values
) -> np.ndarray:
    """Returns 1 from `target` upwards. Below, it falls linearly to 0 through `value_at_margin`."""
    shortfall = np.maximum(target - value, 0.0) / margin
    return np.maximum(1.0 - shortfall * (1.0 - value_at_margin), 0.0)


def gaussian_tolerance(distance: np.ndarray, margin: float) -> np.ndarray:
    """Returns 1 up to a `distance` of 0, and beyond it a Gaussian that is 0.1 at `margin`."""
    return 0.1 ** np.square(np.maximum(distance, 0.0) / margin)
