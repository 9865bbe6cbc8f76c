"""`urlb check`: tests agents against the contract, with one worker for each domain."""

import contextlib
import dataclasses
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from urlb.benchmark.config.messages import CheckRequest, ZeroShotOnlyRequest
from urlb.benchmark.config.options import TrainOptions
from urlb.benchmark.config.suites import SUITES
from urlb.benchmark.operations.datasets import add_datasets_to_plan
from urlb.benchmark.operations.experiment import resolve_options
from urlb.benchmark.operations.train import collect_episodes
from urlb.benchmark.scheduling.planner import Plan
from urlb.benchmark.storage.code_versions import CodeVersions
from urlb.benchmark.worker_client import WorkerClient, WorkerCrashError

CHECKED_PROPERTIES = (
    "shapes, bounded actions, finite updates, a stable state, "
    "the same result from the same seed, and a snapshot round trip"
)
Errors = dict[tuple[str, str], str | None]


def check_agents(options: TrainOptions, pixels: bool) -> Errors:
    """Returns the first error, or None, by agent and domain. Leaves nothing on disk."""
    default_protocol = "smoke-pixels" if pixels else "smoke"
    agents_by_protocol, errors = defaultdict(list), Errors()
    with WorkerClient() as worker, tempfile.TemporaryDirectory() as directory:
        for agent in options.list_agents(SUITES[default_protocol]):
            is_zero_shot = not pixels and worker.call(ZeroShotOnlyRequest(agent[0]))
            protocol = "zero-shot-smoke" if is_zero_shot else default_protocol
            agents_by_protocol[protocol].append(agent)
        for protocol, agents in agents_by_protocol.items():
            selected = dataclasses.replace(
                options, agent=[], agent_objects=agents, protocol=protocol, out=Path(directory)
            )
            errors |= _check_under_protocol(selected, worker)
    return errors


def _check_under_protocol(options: TrainOptions, first: WorkerClient) -> Errors:
    errors = {}
    with contextlib.ExitStack() as stack:
        first.restart_if_dead()
        experiment = resolve_options(options, first, True, CodeVersions(), None)
        domains = list(dict.fromkeys(task.domain for task in experiment.tasks))
        workers = [first, *(stack.enter_context(WorkerClient(first.config)) for _ in domains[1:])]
        for agent_spec in experiment.agent_specs:
            name, reasons = agent_spec.configs["finetune"].name, agent_spec.open_reasons
            explanation = f": {'; '.join(reasons)}" if reasons else ""
            print(f"{name} is on track {agent_spec.track}{explanation}.", file=sys.stderr)
            runs = [
                experiment.make_run(stage, agent_spec, experiment.suite.pretraining_task(domain), 0)
                for domain in domains
                for stage in agent_spec.configs
            ]
            plan = Plan({run.directory: run for run in runs})
            add_datasets_to_plan(plan, options, collect_episodes, collection_agent="random")
            for worker, domain in zip(workers, domains, strict=True):
                worker.restart_if_dead()
                worker.send(CheckRequest([r for r in plan.pending.values() if r.domain == domain]))
            for worker, domain in zip(workers, domains, strict=True):
                try:
                    error = worker.wait_for_result()
                except WorkerCrashError as crash:
                    error = str(crash)
                errors[name, domain.name] = error
    return errors
