"""Resolves `TrainOptions` to the agents, tasks, seeds and protocol that they select."""

import dataclasses
import typing
import warnings
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from urlb.benchmark.config import overrides, selection
from urlb.benchmark.config.messages import DescribeRequest, Description, Request
from urlb.benchmark.config.options import STAGES, TrainOptions, parse_train_options
from urlb.benchmark.config.run import AgentInputs, AgentSpec, Stage
from urlb.benchmark.config.suites import SUITES
from urlb.benchmark.scheduling.planner import Experiment
from urlb.benchmark.storage import agent_classes, snapshots
from urlb.benchmark.storage.code_versions import CodeVersions
from urlb.benchmark.storage.dataset_index import DatasetIndex
from urlb.errors import InputError


class Worker(typing.Protocol):
    """A worker process, or the calling process under `--debug`."""

    def call[ResultT](self, request: Request[ResultT]) -> ResultT: ...

    def enable_opengl(self) -> None: ...


def parse_options(agent: Any, **options: Any) -> TrainOptions:
    """`agent` is text, an agent class, an agent instance, or a sequence of those."""
    agents = list(agent) if isinstance(agent, Iterable) and not isinstance(agent, str) else [agent]
    agent_objects = [
        (
            agent_classes.get_import_path(item),
            {} if isinstance(item, type) else overrides.to_plain_values(dataclasses.asdict(item)),
        )
        for item in agents
        if not isinstance(item, str)
    ]
    names = [item for item in agents if isinstance(item, str)]
    return parse_train_options(names, agent_objects=agent_objects, **options)


def resolve_options(
    options: TrainOptions,
    worker: Worker,
    on_cpu: bool,
    versions: CodeVersions,
    snapshot: Path | None,
    traces: bool = True,
) -> Experiment:
    """`snapshot` supplies the protocol, domain and seed, where `options` has none."""
    metadata = snapshots.load(snapshot)[0] if snapshot else None
    if snapshot and metadata:
        options = dataclasses.replace(
            options,
            protocol=get_snapshot_protocol(snapshot, metadata, options.protocol),
            tasks=options.tasks or [metadata.domain.name],
            seeds=options.seeds or [metadata.seed],
        )
    import_path = selection.parse_protocol(options.protocol or ("lite" if on_cpu else "urlb"))
    request = DescribeRequest(options, import_path, can_render=False, traces=traces)
    description = worker.call(request)
    has_custom_tasks = bool(selection.get_custom_tasks(description.tasks))
    if description.suite.pixels and (options.on == "local" or has_custom_tasks):
        worker.enable_opengl()
        if has_custom_tasks:
            description = worker.call(dataclasses.replace(request, can_render=True))
    for text in description.warnings:
        warnings.warn(text, stacklevel=2)

    suite, suite_name, tasks = description.suite, description.suite_name, description.tasks
    agent_specs = description.agent_specs
    if suite.zero_shot and options.export_episodes:
        raise InputError(
            f"--export-episodes has nothing to write under {suite_name}, which trains on a "
            f"dataset. Collect one under --protocol {vars(suite.protocol)['collection']}."
        )
    if options.dataset and not suite.zero_shot:
        raise InputError(f"--dataset needs a zero-shot protocol, and {suite_name} is not one.")
    if options.dataset:
        domains = {task.domain.name for task in tasks}
        names = DatasetIndex(options.dataset).list_names(domains)
        if options.name is not None and len(names) > 1:
            raise InputError(f"--name can name one row, but --dataset has {', '.join(names)}.")
        agent_specs = [_assign_dataset(spec, name) for spec in agent_specs for name in names]
    protocol_names = _derive_protocol_names(description)
    if options.name is not None:
        configs = [agent_spec.configs["finetune"] for agent_spec in agent_specs]
        if protocol_names["finetune"] != suite_name and all(c.name == c.base for c in configs):
            protocol_names["finetune"] = options.name
        elif len(configs) > 1:
            raise InputError("--name can name one agent, but --agent lists several.")
        else:
            agent_specs[0].configs["finetune"] = dataclasses.replace(configs[0], name=options.name)
    experiment = Experiment(
        agent_specs,
        tasks,
        options.seeds or selection.parse_seeds(suite.seeds),
        options.out,
        suite,
        import_path,
        suite_name,
        description.protocol_overrides,
        protocol_names,
    )
    return assign_versions([experiment], versions, options.same_code, snapshot)[0]


def assign_versions(
    experiments: list[Experiment],
    versions: CodeVersions,
    same_code: list[str],
    snapshot: Path | None,
) -> list[Experiment]:
    """Gives all of a command's variants of an agent one version, from their combined inputs."""
    metadata = snapshots.read_metadata(snapshot) if snapshot else None
    data_files, traces, digests = (defaultdict[str, dict[str, str]](dict) for _ in range(3))
    for spec in (spec for experiment in experiments for spec in experiment.agent_specs):
        data_files[spec.base] |= spec.inputs.data_files
        traces[spec.base] |= spec.inputs.traces
        digests[spec.base] |= spec.digests

    def assign_experiment(experiment: Experiment) -> Experiment:
        specs = [
            dataclasses.replace(
                spec,
                inputs=AgentInputs(data_files[spec.base], traces[spec.base]),
                digests=digests[spec.base],
            )
            for spec in experiment.agent_specs
        ]
        specs = versions.assign_versions(
            specs, experiment.suite_name, experiment.protocols.values(), same_code, metadata
        )
        return dataclasses.replace(experiment, agent_specs=specs)

    return [assign_experiment(experiment) for experiment in experiments]


def get_snapshot_protocol(
    path: Path, metadata: snapshots.SnapshotMetadata, requested: str | None
) -> str:
    """Returns `requested`, or else the built-in protocol that the snapshot was trained under."""
    name = metadata.protocol.base
    if requested is None and name not in SUITES:
        raise InputError(f"{path} is from {name}. Pass that as --protocol file.py:NAME.")
    return selection.parse_protocol(requested or name)


def _assign_dataset(spec: AgentSpec, dataset_name: str) -> AgentSpec:
    """Each dataset gives the agent another name, and so another row of the same leaderboard."""
    configs = {
        stage: dataclasses.replace(
            config, name=overrides.add_dataset_name(config.name, dataset_name)
        )
        for stage, config in spec.configs.items()
    }
    return dataclasses.replace(spec, configs=configs, dataset_name=dataset_name)


def _derive_protocol_names(description: Description) -> dict[Stage, str]:
    suite, values = description.suite, description.protocol_overrides
    # A field that varies between domains has no single default, so any value is an override.
    varying = {name for fields in suite.domain_overrides.values() for name in fields}
    defaults = vars(suite.protocol) | dict.fromkeys(varying & values.keys())
    protocol = suite.protocol.changed(values)
    return {
        stage: overrides.derive_name(
            description.suite_name, defaults, protocol.get_stage_fields(stage)
        )
        for stage in STAGES
    }
