"""The built-in tasks."""

from collections.abc import Iterable

from urlb.errors import make_unknown_name_error
from urlb.tasks.base import Domain, Task
from urlb.tasks.maze_layout import GOALS_M


def _make_tasks(domain: Domain, environment: str, **expert_scores: float) -> list[Task]:
    return [Task(domain, *item, f"urlb.tasks.{environment}") for item in expert_scores.items()]


WALKER = Domain("walker", 24, 6, 1000, pretrain_task="walker_stand")
QUADRUPED = Domain("quadruped", 78, 12, 1000, pretrain_task="quadruped_walk")
JACO = Domain("jaco", 55, 9, 250, pretrain_task="jaco_reach_top_left")

# The expert scores are those that URLB's authors give (Laskin et al., 2021).
URLB = (
    *_make_tasks(WALKER, "control.walker:Walker", stand=984, walk=971, run=796, flip=799),
    *_make_tasks(QUADRUPED, "control.quadruped:Quadruped", stand=920, walk=866, run=888, jump=888),
    *_make_tasks(JACO, "control.jaco:Jaco", reach_top_left=191, reach_top_right=223),
    *_make_tasks(JACO, "control.jaco:Jaco", reach_bottom_left=193, reach_bottom_right=203),
)
DOMAINS = {task.domain.name: task.domain for task in URLB}
TASKS = {task.name: task for task in URLB}
URLB_PIXELS = tuple(task.from_pixels() for task in URLB)

CHEETAH = Domain("cheetah", 17, 6, 1000, pretrain_task="cheetah_run")
HOPPER = Domain("hopper", 15, 4, 1000, pretrain_task="hopper_hop")
POINT_MASS_MAZE = Domain(
    "point_mass_maze", 4, 2, 1000, pretrain_task="point_mass_maze_reach_top_left"
)


def _make_extra_tasks(domain: Domain, environment: str, variants: Iterable[str]) -> list[Task]:
    """No expert scores are published, so these are normalised by the maximum return."""
    return _make_tasks(domain, environment, **dict.fromkeys(variants, domain.episode_steps))


def _add_backward_variants(*variants: str) -> list[str]:
    return [variant + suffix for variant in variants for suffix in ("", "_backward")]


EXTRA = (
    *_make_extra_tasks(
        CHEETAH, "control.planar:Cheetah", _add_backward_variants("walk", "run", "flip")
    ),
    *_make_extra_tasks(HOPPER, "control.planar:Hopper", _add_backward_variants("hop", "flip")),
    *_make_extra_tasks(POINT_MASS_MAZE, "control.point_mass_maze:PointMassMaze", GOALS_M),
)

CONTROL_TASKS = (*URLB, *EXTRA)
ZERO_SHOT = tuple(
    task
    for task in CONTROL_TASKS
    if task.domain not in (JACO, HOPPER) and not task.name.startswith("cheetah_flip")
)
PHYSICS_DIMS = {WALKER: 18, QUADRUPED: 57, JACO: 31, CHEETAH: 18, HOPPER: 14, POINT_MASS_MAZE: 4}
"""The width of their physics states, which are MuJoCo's [qpos, qvel, act]."""

# Gather is scored against the HIRO paper's return, and the rest by their rate of success.
HIRO = (
    Task(Domain("ant_gather", 50, 8, 500), "", 3.02, "urlb.tasks.hiro.ant_gather:AntGather"),
    Task(Domain("ant_maze", 32, 8, 500), "", 1, "urlb.tasks.hiro.ant_maze:AntMaze"),
    Task(Domain("ant_push", 32, 8, 500), "", 1, "urlb.tasks.hiro.ant_maze:AntPush"),
    Task(Domain("ant_fall", 33, 8, 500), "", 1, "urlb.tasks.hiro.ant_maze:AntFall"),
    Task(Domain("point_maze", 9, 2, 500), "", 1, "urlb.tasks.hiro.point_maze:PointMaze"),
)

# These are scored against the returns that Gymnasium counts as solving them.
GYM = (
    *_make_tasks(
        Domain("lunar_lander", 8, 4, 1000, discrete=True), "gym:Gym", dense=200, delayed=200
    ),
    *_make_tasks(Domain("swimmer", 8, 2, 1000), "gym:Gym", dense=360, delayed=360),
    *_make_tasks(Domain("double_pendulum", 9, 1, 1000), "gym:Gym", dense=9100, delayed=9100),
)


def get_task(name: str, tasks: Iterable[Task] = (*CONTROL_TASKS, *HIRO, *GYM)) -> Task:
    tasks_by_name = {task.name: task for task in tasks}
    if name not in tasks_by_name:
        raise make_unknown_name_error("task", name, tasks_by_name)
    return tasks_by_name[name]
