"""Runs, groups of runs and agents, as plain data that is sent between processes."""

import functools
import math
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from urlb.benchmark.config.protocol import Protocol
from urlb.tasks import Domain, Task

Stage = Literal["pretrain", "finetune"]
METRICS = "metrics.csv"
COVERAGE_METRIC = "train/coverage"
POSITIONS = "positions.csv"
CHECKPOINT = "checkpoint.safetensors"


def _to_json_value(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [_to_json_value(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


@dataclass(frozen=True)
class NamedConfig:
    """A named set of values: an agent's or a protocol's, as far as one stage depends on them."""

    name: str
    base: str
    """The agent or protocol that was changed to get this one."""
    fields: dict[str, Any]

    def __post_init__(self) -> None:
        # Values are compared with stored ones, so they take the form that JSON gives them.
        object.__setattr__(self, "fields", {k: _to_json_value(v) for k, v in self.fields.items()})

    def list_differences(self, other: "NamedConfig") -> list[str]:
        """Ignores a field that only one has, which is newer than the other."""
        base_difference = [f"{self.base}, not {other.base}"] if self.base != other.base else []
        return base_difference or [
            f"{name}={value}, not {other.fields[name]}"
            for name, value in self.fields.items()
            if other.fields.get(name, value) != value
        ]


@dataclass(frozen=True)
class AgentInputs:
    """What a user's agent depends on besides its source."""

    data_files: dict[str, str] = field(default_factory=dict)
    """Digests, by path relative to the directory of the agent's module."""
    traces: dict[str, str] = field(default_factory=dict)
    """Hashes of traced stages, by a hash of the settings and libraries of the trace."""


@dataclass(frozen=True)
class AgentSpec:
    """An agent with the overrides that a command requested."""

    import_path: str
    """A built-in name, `module:Class` or `file.py:Class`."""
    overrides: dict[str, Any]
    configs: dict[Stage, NamedConfig]
    pretrains: bool
    fingerprint: str
    """A built-in agent's declared version, or the hash of its source."""
    code_version: str
    """What its results are stored under: `version`, with a suffix if `components` have changed."""
    digests: dict[str, str]
    """Of the user's files by absolute path, its module first, and components' versions."""
    version: str = ""
    """`variant`, or a version that was declared equal to it."""
    components: dict[str, str] = field(default_factory=dict)
    """The versions of the loop, the suite's domains and MuJoCo."""
    open_reasons: list[str] | None = None
    """Why it is on track `open`. None until the harness has inspected it."""
    inputs: AgentInputs = field(default_factory=AgentInputs)
    variant: str = ""
    """The fingerprint, with a suffix that stands for `inputs` if it needs one."""
    dataset_name: str | None = None
    """The dataset in `--dataset` that it trains on."""

    @property
    def track(self) -> str:
        return "standard" if self.open_reasons == [] else "open"

    @property
    def base(self) -> str:
        return self.configs["finetune"].base


@dataclass(frozen=True)
class DatasetIdentity:
    """The data that a zero-shot run has used."""

    name: str
    digest: str
    seed: int | None = field(default=None, compare=False)
    """Of its `seedN` directory. Only those of different seeds may differ within a row."""


@dataclass(frozen=True)
class RunSpec:
    stage: Stage
    agent_spec: AgentSpec
    suite_import_path: str
    protocol: Protocol
    protocol_config: NamedConfig
    task: Task
    seed: int
    output_directory: Path
    initial_snapshot: Path | None = None
    """The snapshot that a fine-tuning run starts from."""
    awaits_pretraining: bool = False
    """Whether that snapshot's pretraining was pending when the run was planned."""
    previous_record_time: str | None = None
    """The finishing time of the record that it supersedes."""
    frames_on_host: bool = True
    """Whether the replay's images, if it has any, are in the host's memory or on the device."""
    export_directory: Path | None = None
    """Where a pretraining run writes its episodes."""
    dataset: DatasetIdentity | None = None
    dataset_directory: Path | None = None
    """Where a zero-shot run reads its episodes."""

    @property
    def agent_config(self) -> NamedConfig:
        return self.agent_spec.configs[self.stage]

    @property
    def domain(self) -> Domain:
        return self.task.domain

    @property
    def frames(self) -> int:
        return self.protocol.get_frame_budget(self.stage)

    @property
    def dataset_steps(self) -> int:
        """0 unless the protocol is zero-shot."""
        return self.protocol.get_dataset_episodes() * self.domain.episode_steps

    @property
    def task_label(self) -> str:
        return f"pretrain_{self.domain.name}" if self.stage == "pretrain" else self.task.name

    @property
    def label(self) -> str:
        return f"{self.agent_config.name} {self.task_label} seed {self.seed}"

    @property
    def relative_path(self) -> str:
        """Its directory, relative to the output directory."""
        agent = f"{self.agent_config.name}/{self.agent_spec.code_version}"
        return f"{self.protocol_config.name}/runs/{agent}/{self.task_label}/seed{self.seed}"

    @functools.cached_property
    def directory(self) -> Path:
        return self.output_directory / self.relative_path

    @property
    def checkpoint(self) -> Path:
        return self.directory / CHECKPOINT

    @property
    def checkpoint_frames(self) -> Path:
        """The directory of the checkpoint's images."""
        return self.directory / "checkpoint_frames"

    def remove_checkpoint(self) -> None:
        self.checkpoint.unlink(missing_ok=True)
        shutil.rmtree(self.checkpoint_frames, ignore_errors=True)

    def snapshot_path(self, frames: int) -> Path:
        return self.directory / f"snapshot_{frames}.safetensors"


@dataclass(frozen=True)
class TrainingCost:
    """The arithmetic in all of one run's updates, and the speed of a CPU core of this machine."""

    matmul_flops: float
    elements: float
    """Written by all other operations."""
    matmul_seconds: float
    """Per operation."""
    scalar_seconds: float
    """Per element of a sort in Python, as a measure of code that is not vectorised."""


@dataclass(frozen=True, eq=False)
class RunGroup:
    """Runs of one agent, stage and domain, which a worker trains as one computation."""

    runs: list[RunSpec]
    thread_count: int = 1
    """For its physics."""
    checkpoint_seconds: float = 120
    cost: TrainingCost | None = None
    """None for a run that is too short to be worth tracing."""

    @property
    def label(self) -> str:
        suffix = f" and {len(self.runs) - 1} more" if self.runs[1:] else ""
        return self.runs[0].label + suffix


@dataclass(frozen=True)
class ResourceEstimate:
    """An agent's sizes in bytes, and its training costs."""

    state: int = 0
    snapshot: int = 0
    update: int = 0
    """The temporary buffers of one update."""
    replays: dict[tuple[Stage, str], int] = field(default_factory=dict)
    """By stage and domain, without images."""
    images: dict[tuple[Stage, str], int] = field(default_factory=dict)
    """Those of the replays."""
    costs: dict[tuple[Stage, str], TrainingCost] = field(default_factory=dict)
