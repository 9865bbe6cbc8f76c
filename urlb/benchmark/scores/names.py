"""Canonical names for the spellings of agents, tasks and protocols in users' files."""

import functools
import re
import unicodedata

from urlb.benchmark.config.selection import BUILT_IN_AGENTS
from urlb.benchmark.config.suites import SUITES, UNASSIGNED
from urlb.errors import make_unknown_name_error
from urlb.tasks import Task

MAX_NAME_LENGTH = 200
KNOWN_TASKS = {t.name: t for suite in SUITES.values() if not suite.pixels for t in suite.tasks}

_AGENTS = {name: name for name in BUILT_IN_AGENTS} | {"icmapt": "apt", "protorl": "proto"}
_TASKS = {
    spelling.replace("_", ""): task
    for name, task in KNOWN_TASKS.items()
    for spelling in (name, name.replace("jaco_reach", "jaco"), name.removeprefix("jaco_"))
}
_TASK_AFFIXES = re.compile(r"^(dmc|dm_control|dmcontrol|urlb)_|_v\d$")


def casefold_name(text: str) -> str:
    """Returns the same text for names that differ only in letter case or width."""
    return unicodedata.normalize("NFKC", text).casefold()


def to_snake_case(text: str) -> str:
    return re.sub(r"[\W_]+", "_", casefold_name(text)).strip("_")


@functools.lru_cache(maxsize=4096)
def normalize_agent_name(text: str) -> str:
    """Returns a built-in agent's name however it is spelled, and any other name unchanged."""
    return _AGENTS.get(re.sub(r"[\s_-]", "", casefold_name(text)), validate_name("agent", text))


@functools.lru_cache(maxsize=4096)
def normalize_protocol_name(text: str) -> str:
    if text.lower() in (*SUITES, UNASSIGNED, ""):
        return text.lower() or UNASSIGNED
    return validate_name("protocol", text)


@functools.lru_cache(maxsize=4096)
def find_task(text: str) -> Task | None:
    return _TASKS.get(_TASK_AFFIXES.sub("", to_snake_case(text)).replace("_", ""))


def get_domain_name(task: str) -> str:
    return KNOWN_TASKS[task].domain.name if task in KNOWN_TASKS else task


@functools.lru_cache(maxsize=4096)
def get_suite_tasks(protocol: str) -> frozenset[str]:
    """Returns the tasks of a built-in protocol, with any overrides; none for another protocol."""
    suite = SUITES.get(protocol.partition("+")[0])
    return frozenset(task.name for task in suite.tasks) if suite else frozenset()


def list_domain_tasks(domain: str) -> list[str]:
    """A domain of a user's suite stands for its own tasks, which are not known."""
    return [name for name, task in KNOWN_TASKS.items() if task.domain.name == domain] or [domain]


@functools.lru_cache(maxsize=4096)
def describe_unknown_task(text: str) -> str:
    error = make_unknown_name_error("task", validate_name("task", text), KNOWN_TASKS, listed=False)
    return f"{error} --tasks skips the rows of other tasks"


def validate_name(kind: str, text: str) -> str:
    if not text:
        raise ValueError(f"the {kind} is blank")
    if len(text) > MAX_NAME_LENGTH:
        raise ValueError(f"the {kind} is longer than the limit of {MAX_NAME_LENGTH} characters")
    name = unicodedata.normalize("NFC", " ".join(text.split()))
    if re.search(r"[\x00-\x1f\x7f-\x9f]", name):
        raise ValueError(f"the {kind} {text!r} has a control character")
    return name
