"""The 12 URLB tasks, and those of the other suites, as `dm_env` environments."""

from urlb.tasks.base import Domain, Episodic, Task
from urlb.tasks.factory import make_environment
from urlb.tasks.registry import DOMAINS, TASKS, get_task

__all__ = ["DOMAINS", "TASKS", "Domain", "Episodic", "Task", "make"]


def make(name: str, seed: int, evaluating: bool = False, pixels: bool = False) -> Episodic:
    """Returns the named task, with flat float32 observations or, with `pixels`, image stacks.

    Continuous actions lie in [-1, 1]. For the 12, a name and seed give the same episodes as they do
    in the original URLB.
    """
    return make_environment(get_task(name).from_pixels(pixels), seed, evaluating)
