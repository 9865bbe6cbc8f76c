"""Parses `--agent`, `--tasks`, `--seeds` and `--protocol`."""

import numbers
import re
from collections.abc import Iterable, Mapping

from urlb.benchmark.config.suites import SUITES, Suite
from urlb.errors import InputError, make_unknown_name_error
from urlb.tasks import TASKS, Task, registry

MAX_SEEDS = 1000
MAX_SEED = 2**31 - 1
TRACKS = "standard", "open"

_METHODS = (
    "ICM",
    "Disagreement",
    "RND",
    "APT",
    "Proto",
    "SMM",
    "DIAYN",
    "APS",
    "CIC",
    "MOSS",
    "BeCL",
    "CeSD",
    "METRA",
    "FB",
    "HIRO",
    "UDRL",
    "Reprise",
    "Random",
)
_STATES_ONLY = "cesd", "hiro", "udrl", "reprise"
_ZERO_SHOT_ONLY = ("fb",)
BUILT_IN_AGENTS = {
    "ddpg": "urlb.agents.ddpg:DDPG",
    **{name.lower(): f"urlb.agents.methods.{name.lower()}:{name}" for name in _METHODS},
}


def split_list(value: str | Iterable[str], option: str) -> list[str]:
    """Returns the items of comma-separated text, or of a sequence of such texts."""
    texts = [value] if isinstance(value, str) else value
    items = [item.strip() for text in texts for item in text.split(",") if item.strip()]
    if not items:
        raise InputError(f"{option} is empty.")
    return items


def list_built_in_agents(suite: Suite | None = None) -> list[str]:
    """Returns those that can run under `suite`, or under the default protocols."""
    if suite and suite.zero_shot:
        return [*_ZERO_SHOT_ONLY, "random"]
    excluded = _ZERO_SHOT_ONLY + (_STATES_ONLY if suite and suite.pixels else ())
    return [name for name in BUILT_IN_AGENTS if name not in excluded]


def parse_agents(value: str | Iterable[str], suite: Suite | None = None) -> list[str]:
    """Returns built-in names and import paths. `all` is every built-in agent that can run."""
    selected = []
    for item in split_list(value, "--agent"):
        if ":" in item:
            selected.append(item)
        elif item.lower() == "all":
            selected += list_built_in_agents(suite)
        elif item.lower() in BUILT_IN_AGENTS:
            selected.append(item.lower())
        elif item.endswith(".py"):
            raise InputError(f"Name the agent's class too, as in {item}:MyAgent.")
        else:
            raise make_unknown_name_error("agent", item, [*BUILT_IN_AGENTS, "all"])
    return list(dict.fromkeys(selected))


def parse_protocol(text: str) -> str:
    """Returns a built-in name, or an import path unchanged."""
    if ":" in text:
        return text
    if text.lower() not in SUITES:
        raise make_unknown_name_error("protocol", text, SUITES)
    return text.lower()


def parse_tasks(value: str | Iterable[str], domain_by_task: Mapping[str, str]) -> list[str]:
    """Returns task names in the order of `domain_by_task`. A domain selects all its tasks."""
    selected = set()
    for item in split_list(value, "--tasks"):
        matches = [
            task for task, domain in domain_by_task.items() if item.lower() in (task, domain, "all")
        ]
        if not matches:
            raise make_unknown_name_error(
                "task or domain", item, dict.fromkeys([*domain_by_task.values(), *domain_by_task])
            )
        selected.update(matches)
    return [task for task in domain_by_task if task in selected]


def format_task_set(names: list[str]) -> str:
    """Returns a `--tasks` value that selects `names`, with whole built-in domains by name."""
    domain_by_task = {task.name: task.domain.name for task in registry.CONTROL_TASKS}
    if set(names) == set(TASKS):
        return "all"
    domains = [
        d
        for d in dict.fromkeys(domain_by_task.values())
        if set(parse_tasks(d, domain_by_task)) <= set(names)
    ]
    return ",".join(
        [*domains, *(name for name in names if domain_by_task.get(name) not in domains)]
    )


def get_custom_tasks(tasks: Iterable[Task]) -> list[Task]:
    """Returns those that are not among URLB's 12, from states or from pixels."""
    return [task for task in tasks if task.from_pixels(False) not in TASKS.values()]


def parse_seeds(value: str | int | Iterable[str | int]) -> list[int]:
    """Returns the sorted seeds of integers, and of text such as `1,2` or `1-10`."""
    items = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    seeds: set[int] = set()
    for item in items:
        for part in split_list(item, "--seeds") if isinstance(item, str) else [item]:
            seeds.update(_parse_seed_range(part)[: MAX_SEEDS + 1])
            if len(seeds) > MAX_SEEDS:
                raise InputError(f"--seeds selects more than the limit of {MAX_SEEDS} seeds.")
    if not seeds:
        raise InputError("--seeds is empty.")
    return sorted(seeds)


def _parse_seed_range(item: str | int) -> range:
    first, last = 1, 0
    if isinstance(item, numbers.Integral):
        first = last = int(item)
    elif match := re.fullmatch(r"([0-9]{1,10})(?:\s*-\s*([0-9]{1,10}))?", str(item)):
        first, last = int(match[1]), int(match[2] or match[1])
    if not 0 <= first <= last <= MAX_SEED:
        raise InputError(
            f"--seeds takes integers from 0 to {MAX_SEED} and ascending ranges, "
            f"as in 1,2 or 1-10; not {item!r}."
        )
    return range(first, last + 1)
