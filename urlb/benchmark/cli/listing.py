"""`urlb list`: the agents, tasks and protocols that exist, with the fields that `--set` takes."""

from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from urlb.benchmark.config.messages import ListAgentsRequest
from urlb.benchmark.config.suites import SUITES
from urlb.benchmark.scores.names import KNOWN_TASKS
from urlb.benchmark.worker_client import WorkerClient

MAIN_PROTOCOLS = "urlb", "lite", "smoke"
"""The columns of the table. All suites would not fit a terminal."""


def print_registry(console: Console) -> None:
    agents = Table(
        "agent", "description, and fields for --set agent.NAME=VALUE", box=box.SIMPLE_HEAD
    )
    with WorkerClient() as worker:
        for name, (description, fields) in worker.call(ListAgentsRequest()).items():
            agents.add_row(name, f"{description}\n{_format_assignments(fields)}\n")

    tasks = Table("task", "observation", "action", "episode", "expert", box=box.SIMPLE_HEAD)
    for task in KNOWN_TASKS.values():
        sizes = task.domain.obs_dim, task.domain.action_dim, task.domain.episode_steps
        tasks.add_row(task.name, *map(str, sizes), str(task.expert_score))

    protocols = Table("protocol", box=box.SIMPLE_HEAD)
    protocols.columns[0].no_wrap = True
    for name in MAIN_PROTOCOLS:
        protocols.add_column(name, overflow="fold")
    columns = [_get_fields(name) for name in MAIN_PROTOCOLS]
    for field in columns[0]:
        protocols.add_row(field, *(str(column[field]) for column in columns))

    for table in (agents, tasks, protocols):
        console.print(table, soft_wrap=False)
    for name, suite in SUITES.items():
        console.print(f"{name} is {suite.description}.")
        if name not in MAIN_PROTOCOLS:
            console.print(f"  {_describe_differences(name)}")
        for domain, fields in suite.domain_overrides.items():
            console.print(f"  On {domain}: {_format_assignments(fields)}")


def _get_fields(suite_name: str) -> dict[str, Any]:
    return {"(seeds)": SUITES[suite_name].seeds} | vars(SUITES[suite_name].protocol)


def _describe_differences(suite_name: str) -> str:
    """Returns the fields in which a suite differs from the most similar one in the table."""
    fields = _get_fields(suite_name)
    differences = {
        base: {
            name: value for name, value in fields.items() if _get_fields(base).get(name) != value
        }
        for base in MAIN_PROTOCOLS
    }
    base = min(differences, key=lambda base: len(differences[base]))
    exceptions = f", except {_format_assignments(differences[base])}" if differences[base] else ""
    return f"Its fields are {base}'s{exceptions}"


def _format_assignments(values: dict[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in values.items())
