"""Which runs an experiment needs, and which of those are pending."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from urlb.benchmark.config.protocol import Protocol
from urlb.benchmark.config.run import AgentSpec, NamedConfig, RunSpec, Stage
from urlb.benchmark.config.suites import Suite
from urlb.benchmark.storage import components, records, snapshots
from urlb.benchmark.storage.records import Record
from urlb.errors import CorruptFileError, InputError
from urlb.tasks import Task

MAX_VERIFIED_BYTES = 500_000_000
"""Of snapshots. The checksums of the rest are left to their runs, and so to the next plan."""
TraceHasher = Callable[[RunSpec], str | None]


@dataclass(frozen=True)
class Experiment:
    """Agents by tasks by seeds, under one protocol."""

    agent_specs: list[AgentSpec]
    tasks: list[Task]
    seeds: list[int]
    output_directory: Path
    suite: Suite
    suite_import_path: str
    suite_name: str
    protocol_overrides: dict[str, Any]
    protocol_names: dict[Stage, str]

    @property
    def protocol_directory(self) -> Path:
        return self.output_directory / self.protocol_names["finetune"]

    @property
    def task_names(self) -> list[str]:
        return [task.name for task in self.tasks]

    @functools.cached_property
    def protocols(self) -> dict[str, Protocol]:
        """By domain."""
        return {
            task.domain.name: self.suite.protocol_for(task.domain, self.protocol_overrides)
            for task in self.tasks
        }

    @functools.cached_property
    def _configs(self) -> dict[tuple[Stage, str], NamedConfig]:
        """By stage and domain."""
        return {
            (stage, domain): NamedConfig(name, self.suite_name, protocol.get_stage_fields(stage))
            for stage, name in self.protocol_names.items()
            for domain, protocol in self.protocols.items()
        }

    def make_run(self, stage: Stage, agent_spec: AgentSpec, task: Task, seed: int) -> RunSpec:
        domain = task.domain
        if stage == "pretrain":
            task = self.suite.pretraining_task(domain)
        protocol, config = self.protocols[domain.name], self._configs[stage, domain.name]
        suite, directory = self.suite_import_path, self.output_directory
        return RunSpec(stage, agent_spec, suite, protocol, config, task, seed, directory)


@dataclass
class Plan:
    pending: dict[Path, RunSpec] = field(default_factory=dict)
    """By run directory."""
    finished: dict[Path, RunSpec] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    """Of corrupt files that it repairs, and of pretraining that it reuses."""
    misplaced: dict[Path, Record] = field(default_factory=dict)
    """Records that an earlier release stored without the MuJoCo version in their path."""


def build_plan(
    experiments: Experiment | list[Experiment],
    stages: tuple[Stage, ...],
    snapshot: Path | None = None,
    hash_trace: TraceHasher = lambda run: None,
) -> Plan:
    """Verifies all that the runs will read, so that a bad file stops the command before any work.

    Experiments share the pretraining runs that they have in common. `hash_trace` is called
    only for pending pretraining that another code version has finished.
    """
    plan, corrupt = Plan(), dict[Path, CorruptFileError]()
    for experiment in experiments if isinstance(experiments, list) else [experiments]:
        planner = _Planner(plan, experiment, stages, snapshot, hash_trace)
        for agent_spec, seed, task in itertools.product(
            experiment.agent_specs, experiment.seeds, experiment.tasks
        ):
            planner.add_task(agent_spec, task, seed)
        corrupt |= planner.corrupt
    for directory, error in corrupt.items():
        if directory not in plan.pending:
            raise error
        plan.warnings.append(f"{error.path} is {error.problem}, so its run is repeated.")
    return plan


def upgrade_stored_runs(plan: Plan) -> None:
    """Corrects what earlier releases stored, before the plan's runs write to the same paths."""
    for directory, record in plan.misplaced.items():
        records.move_to_code_directory(directory, record)
    for directory, run in plan.finished.items():  # They took the track on the agent's word.
        if run.agent_spec.open_reasons and (record := records.load(directory)).track != "open":
            records.write(directory, dataclasses.replace(record, track="open"))


class _Planner:
    def __init__(
        self,
        plan: Plan,
        experiment: Experiment,
        stages: tuple[Stage, ...],
        snapshot: Path | None,
        hash_trace: TraceHasher,
    ) -> None:
        self._experiment, self._stages, self._snapshot = experiment, stages, snapshot
        self._records, self.corrupt = _load_records(experiment)
        _check_stored_configs(experiment, self._records)
        self.plan = plan
        self._traced_pretraining: dict[tuple[str, str, str, int], list[Path]] = {}
        for directory, record in list(self._records.items()):
            if records.is_misplaced(directory, record):
                self.plan.misplaced[directory] = self._records.pop(directory)
            elif record.done and record.result.trace:
                key = record.protocol.name, record.agent.name, record.domain, record.seed
                self._traced_pretraining.setdefault(key, []).append(directory)
        self._hash_trace = hash_trace
        self._traces: dict[tuple[str, str], str | None] = {}
        self._read_metadata = functools.cache(self._verify_snapshot)
        self._compute_sha256 = functools.cache(snapshots.compute_sha256)
        self._verified_bytes = 0

    def add_task(self, agent_spec: AgentSpec, task: Task, seed: int) -> None:
        run = self._experiment.make_run("finetune", agent_spec, task, seed)
        finetunes = "finetune" in self._stages
        if not agent_spec.pretrains:
            if self._snapshot or (not finetunes and len(self._experiment.agent_specs) == 1):
                name = run.agent_config.name
                raise InputError(f"{name} learns from scratch, with no pretraining.")
            if finetunes:
                self._add_run(run)
            return
        pretraining = self._experiment.make_run("pretrain", agent_spec, task, seed)
        needs_start = not (finetunes and self._is_done(run))
        if (needs_start or self._snapshot) and not self._is_done(pretraining):
            pretraining = self._find_equal_pretraining(pretraining) or pretraining
        start = self._snapshot or pretraining.snapshot_path(run.protocol.start_frame)
        if "pretrain" in self._stages and (needs_start or self._is_done(pretraining)):
            self._add_pretraining(pretraining, start if needs_start else None)
        awaits_pretraining = pretraining.directory in self.plan.pending
        if not awaits_pretraining and (needs_start or self._snapshot):
            self._check_start(start, run, pretraining)
        if finetunes:
            self._add_run(run, initial_snapshot=start, awaits_pretraining=awaits_pretraining)
        if self._snapshot and not needs_start:
            self._check_same_start(run, self._snapshot)

    def _find_equal_pretraining(self, run: RunSpec) -> RunSpec | None:
        """Returns `run` as another code version finished it, if the two have the same trace."""
        spec, agent, domain = run.agent_spec, run.agent_config.name, run.domain.name
        key = run.protocol_config.name, agent, domain, run.seed
        for directory in self._traced_pretraining.get(key, ()):
            record = self._records[directory]
            version = components.get_agent_version(record.code)
            if record.code != components.make_code(version, spec.components):
                continue
            if self._snapshot and self._read_metadata(self._snapshot).code != record.code:
                continue
            if (agent, domain) not in self._traces:
                self._traces[agent, domain] = self._hash_trace(run)
            configs = spec.configs | {run.stage: record.agent}
            stored_spec = dataclasses.replace(spec, code_version=record.code, configs=configs)
            stored = dataclasses.replace(run, agent_spec=stored_spec)
            if self._traces[agent, domain] == record.result.trace and not self._find_problem(
                stored.snapshot_path(run.protocol.start_frame)
            ):
                warning = (
                    f"The pretraining of {agent} is unchanged since {record.code}: reusing it."
                )
                if warning not in self.plan.warnings:
                    self.plan.warnings.append(warning)
                return stored
        return None

    def _verify_snapshot(self, path: Path) -> snapshots.SnapshotMetadata:
        self._verified_bytes += path.stat().st_size if path.is_file() else 0
        if self._verified_bytes > MAX_VERIFIED_BYTES:
            return snapshots.read_metadata(path)
        return snapshots.load(path)[0]

    def _find_problem(self, snapshot: Path) -> str | None:
        try:
            return None if snapshot.exists() and self._read_metadata(snapshot) else "missing"
        except CorruptFileError as error:
            return error.problem

    def _is_done(self, run: RunSpec) -> bool:
        return run.directory in self._records and self._records[run.directory].done

    def _add_run(self, run: RunSpec, force: bool = False, **fields: Any) -> None:
        if run.directory in self.plan.pending:
            return
        if self._is_done(run) and not force:
            self.plan.finished[run.directory] = run
        else:
            record = self._records.get(run.directory)
            self.plan.pending[run.directory] = dataclasses.replace(
                run, previous_record_time=record.finished if record else None, **fields
            )
            self.plan.finished.pop(run.directory, None)

    def _add_pretraining(self, run: RunSpec, required_snapshot: Path | None) -> None:
        problem = None
        if required_snapshot and self._is_done(run) and run.directory not in self.plan.pending:
            problem = self._find_problem(required_snapshot)
        if problem:
            self.plan.warnings.append(f"{required_snapshot} is {problem}, so its run is repeated.")
        self._add_run(run, force=bool(problem))

    def _check_start(self, path: Path, run: RunSpec, pretraining: RunSpec) -> None:
        if not self._snapshot and pretraining.directory in self.corrupt:
            raise self.corrupt[pretraining.directory]
        if not self._snapshot and not self._is_done(pretraining):
            raise InputError(
                f"{run.label} needs the snapshot {path}, and its pretraining has not finished. "
                "Run `urlb pretrain` or `urlb bench`, or give --snapshot."
            )
        if not self._snapshot and not path.exists():
            raise InputError(f"The snapshot {path} is missing. {snapshots.HINT}")
        snapshots.check_compatible(path, self._read_metadata(path), run, pretraining)

    def _check_same_start(self, run: RunSpec, snapshot: Path) -> None:
        if self._compute_sha256(snapshot) != self._records[run.directory].result.start_sha256:
            raise InputError(
                f"{run.label} has already been run from another snapshot. "
                "Keep both by giving --name or another --out."
            )


def _load_records(
    experiment: Experiment,
) -> tuple[dict[Path, Record], dict[Path, CorruptFileError]]:
    """Returns the valid and the corrupt records of the experiment's protocols, by directory."""
    valid, corrupt = {}, {}
    for name in set(experiment.protocol_names.values()):
        for directory in records.list_run_directories(experiment.output_directory / name):
            try:
                valid[directory] = records.load(directory)
            except CorruptFileError as error:
                corrupt[directory] = error
    records.require_distinct(valid)
    return valid, corrupt


def _check_stored_configs(experiment: Experiment, stored_records: dict[Path, Record]) -> None:
    """Raises `InputError` if one of the experiment's names stands for other values in a record."""
    domains = {task.domain.name: task.domain for task in experiment.suite.tasks}

    @functools.cache
    def get_protocol_config(stage: Stage, domain_name: str) -> NamedConfig:
        domain = domains.get(domain_name, experiment.tasks[0].domain)
        protocol = experiment.suite.protocol_for(domain, experiment.protocol_overrides)
        name = experiment.protocol_names[stage]
        return NamedConfig(name, experiment.suite_name, protocol.get_stage_fields(stage))

    for directory, record in stored_records.items():
        pairs = [(record.protocol, get_protocol_config(record.stage, record.domain))]
        for spec in experiment.agent_specs:
            config = spec.configs.get(record.stage)
            if config and (record.code == spec.code_version or record.agent.base != config.base):
                pairs.append((record.agent, config))
            if record.code == spec.code_version and record.agent.base == spec.base:
                snapshots.check_agent_fields(record.agent, spec, directory / records.NAME)
        for stored, requested in pairs:
            differences = stored.name == requested.name and stored.list_differences(requested)
            if differences:
                raise InputError(
                    f"The name {requested.name!r} already stands for other settings in "
                    f"{directory}: {'; '.join(differences)}. Choose another --name or --out."
                )
