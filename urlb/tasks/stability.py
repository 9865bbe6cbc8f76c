"""MuJoCo resets a simulation that diverges, and only counts a warning. A score must not hide it."""

import mujoco
import numpy as np


def make_instability_error(warning_counts: np.ndarray) -> RuntimeError:
    cause = mujoco.mjtWarning(int(warning_counts.argmax())).name
    return RuntimeError(f"the simulation became unstable ({cause})")


def require_stable(warning_counts: np.ndarray) -> None:
    if np.count_nonzero(warning_counts):
        raise make_instability_error(warning_counts)
