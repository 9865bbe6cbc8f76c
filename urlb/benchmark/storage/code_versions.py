"""code.json: the version that each agent's results are stored under, and which is current."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from filelock import FileLock

from urlb.benchmark.config.protocol import Protocol
from urlb.benchmark.config.run import AgentInputs, AgentSpec
from urlb.benchmark.storage import components, files, fingerprints, migrations, sources
from urlb.benchmark.storage.records import Record
from urlb.benchmark.storage.snapshots import SnapshotMetadata
from urlb.errors import InputError

NAME = "code.json"


@dataclass
class AgentVersions:
    current: str
    """The version that was run last."""
    filed_under: dict[str, str]
    """For each fingerprint that has been run, the version that its results are stored under."""
    digests: dict[str, str]
    """Of the inputs that the current version was last run from."""
    directory: str | None = None
    """The output directory at that time, by which the files of a moved project are found."""
    variants: dict[str, AgentInputs] = field(default_factory=dict)
    """The inputs that each variant of a fingerprint has been run with, the latest last."""


@dataclass
class CodeVersions:
    format: int = files.FORMAT
    agents: dict[str, AgentVersions] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._directory = Path.cwd()

    @classmethod
    def load(cls, output_directory: Path) -> Self:
        path, versions = output_directory / NAME, cls()
        if path.exists():
            hint = "Delete it: no result is lost, but --same-code must be given again."
            versions = files.decode(path.read_bytes(), cls, path, hint)
        for history in versions.agents.values():
            history.digests = migrations.upgrade_digests(history.digests)
        versions._directory = output_directory.resolve()
        return versions

    @classmethod
    def set_current(cls, output_directory: Path, agent_specs: list[AgentSpec]) -> dict[str, str]:
        """Makes these versions current. Returns the previous version of each agent that changed."""
        with FileLock(output_directory / f".{NAME}.lock"):
            versions, replaced = cls.load(output_directory), {}
            for spec in agent_specs:
                previous = versions.agents.get(spec.base)
                unchanged = spec.version, components.get_agent_version(spec.code_version)
                if previous and previous.current not in unchanged:
                    replaced[spec.base] = previous.current
                aliases = versions.get_aliases(spec.base) | {spec.variant: spec.version}
                variants = previous.variants if previous else {}
                known = variants.pop(spec.variant, AgentInputs())
                variants[spec.variant] = AgentInputs(
                    known.data_files | spec.inputs.data_files, known.traces | spec.inputs.traces
                )
                versions.agents[spec.base] = AgentVersions(
                    spec.version, aliases, spec.digests, str(versions._directory), variants
                )
            files.write_json(output_directory / NAME, versions)
        return replaced

    def get_aliases(self, agent: str) -> dict[str, str]:
        return self.agents[agent].filed_under if agent in self.agents else {}

    def assign_versions(
        self,
        agent_specs: Sequence[AgentSpec],
        suite_name: str,
        protocols: Iterable[Protocol],
        same_code: Iterable[str] = (),
        snapshot: SnapshotMetadata | None = None,
    ) -> list[AgentSpec]:
        """Returns the agents, each with the `version` and `code` that its results belong to."""
        benchmark_versions = components.get_benchmark_versions(suite_name)
        protocol_fields = [vars(protocol) for protocol in protocols]
        claimed = set(map(components.get_agent_version, same_code))
        unmatched, assigned = set(claimed), []
        for spec in agent_specs:
            aliases, variant = self.get_aliases(spec.base), self._select_variant(spec)
            if snapshot and snapshot.agent.base == spec.base:
                version = components.get_agent_version(snapshot.code)
                aliases = {version: version, **aliases}
            matched = claimed & aliases.keys()
            unmatched -= matched
            # Naming its own fingerprint revokes an earlier claim.
            targets = {v if v == variant else aliases[v] for v in matched}
            if len(targets) > 1:
                raise InputError(f"--same-code names several versions of {spec.base}. Give one.")
            version = targets.pop() if targets else aliases.get(variant, variant)
            code = components.make_code(
                self._resolve_equivalence(spec.base, version, protocol_fields), benchmark_versions
            )
            assigned.append(
                dataclasses.replace(
                    spec,
                    variant=variant,
                    version=version,
                    code_version=code,
                    components=benchmark_versions,
                )
            )
        if unmatched:
            known = [version for spec in agent_specs for version in self.get_aliases(spec.base)]
            raise InputError(
                f"--same-code {min(unmatched)}: no such version of these agents has been run here. "
                f"Versions that have: {', '.join(known) or 'none'}."
            )
        return assigned

    def is_latest(self, agent: str, code: str) -> bool:
        """Whether `code` is of the agent's last-run version, under some protocol."""
        if agent not in self.agents:
            return True
        current = self.agents[agent].current
        equivalent = self._resolve_equivalence(agent, current, [])
        return components.get_agent_version(code) in (current, equivalent)

    def find_latest(self, records: Mapping[Path, Record]) -> set[Path]:
        """Returns the records of each agent's last-run version, whether edited since or not."""
        ordered = sorted(records.values(), key=lambda record: record.finished)
        versions = {r.agent.base: components.get_agent_version(r.code) for r in ordered}
        versions |= {agent: history.current for agent, history in self.agents.items()}
        matching = self._select_version(records, versions)
        codes = {
            (r.agent.name, r.protocol.name): r.code
            for r in sorted(matching.values(), key=lambda record: record.finished)
        }
        return {p for p, r in matching.items() if r.code == codes[r.agent.name, r.protocol.name]}

    def find_current(self, records: Mapping[Path, Record]) -> set[Path]:
        """Returns the records of the agents, loop, tasks and MuJoCo that are installed now.

        For an agent that code.json does not list, those of its latest version stand in.
        """
        listed = {p: r for p, r in records.items() if r.agent.base in self.agents}
        agents = {record.agent.base for record in listed.values()}
        fingerprint_of = components.get_versions(agents & components.AGENT_MODULES.keys())
        versions = {a: self.get_aliases(a).get(f, f) for a, f in fingerprint_of.items()}
        for agent in agents - versions.keys():
            history = self.agents[agent]
            if not fingerprints.has_changed(history.digests, history.directory, self._directory):
                versions[agent] = history.current
        get_benchmark_versions = functools.cache(components.get_benchmark_versions)

        @functools.cache
        def is_installed(code: str, suite_name: str) -> bool:
            agent_version = components.get_agent_version(code)
            return code == components.make_code(agent_version, get_benchmark_versions(suite_name))

        matching = self._select_version(listed, versions)
        current = {p for p, r in matching.items() if is_installed(r.code, r.protocol.base)}
        return current | self.find_latest({p: r for p, r in records.items() if p not in listed})

    def _select_variant(self, spec: AgentSpec) -> str:
        """Returns the variant of the agent's fingerprint that its inputs agree with, or a new one.

        One command sees only the inputs of its own tasks and settings, so inputs are compared
        where both have them, and not hashed into the fingerprint.
        """
        fingerprint, inputs, separator = spec.fingerprint, spec.inputs, components.VARIANT_SEPARATOR
        stored = self.agents[spec.base].variants if spec.base in self.agents else {}
        variants = [name for name in stored if name.partition(separator)[0] == fingerprint]
        for name in reversed(variants):
            traces = stored[name].traces
            traces_match = all(traces.get(key, new) == new for key, new in inputs.traces.items())
            if traces_match and fingerprints.match_data_files(stored[name].data_files, spec):
                return name
        if not variants and fingerprint in self.get_aliases(spec.base):
            return fingerprint  # An earlier release ran it, and did not store its inputs.
        name = fingerprint
        if inputs.data_files:
            name += separator + sources.compute_hash(inputs.data_files)
        if name in variants:
            return fingerprint + separator + sources.compute_hash(inputs)
        return name

    def _select_version(
        self, records: Mapping[Path, Record], versions: Mapping[str, str]
    ) -> dict[Path, Record]:
        """Returns the records whose agent is at its version in `versions`, or at an equivalent."""
        accepted: dict[tuple[str, str], tuple[str, ...]] = {}
        for record in records.values():
            agent = record.agent.base
            if agent in versions and (agent, record.protocol.name) not in accepted:
                resolved = self._resolve_equivalence(
                    agent, versions[agent], [record.protocol.fields]
                )
                accepted[agent, record.protocol.name] = versions[agent], resolved
        return {
            path: r
            for path, r in records.items()
            if components.get_agent_version(r.code)
            in accepted.get((r.agent.base, r.protocol.name), ())
        }

    def _resolve_equivalence(
        self, agent: str, version: str, protocols: list[dict[str, Any]]
    ) -> str:
        equivalent = components.get_equivalent_version(version, protocols)
        if equivalent == version:
            return version
        return self.get_aliases(agent).get(equivalent, equivalent)
