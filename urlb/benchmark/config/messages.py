"""The requests that a command sends to a worker process, and the worker's replies."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from urlb.benchmark.config.options import TrainOptions, VideoOptions
from urlb.benchmark.config.run import AgentSpec, ResourceEstimate, RunGroup, RunSpec
from urlb.benchmark.config.suites import Suite
from urlb.tasks import Task

STOP_TIMEOUT_SECONDS = 20
"""For a group to notice that its command has ended. A stalled or compiling one does not."""
CHECKPOINT_TIMEOUT_SECONDS = 90
"""For a worker to save its checkpoints and exit, once its command has ended."""


class Request[ResultT]:
    """The worker answers with a `ResultT`."""


class HardwareRequest(Request[dict[str, Any]]):
    pass


class ListAgentsRequest(Request[dict[str, tuple[str, dict[str, Any]]]]):
    """Returns each built-in agent's one-line description and default field values."""


@dataclass(frozen=True)
class Description:
    suite_name: str
    suite: Suite
    tasks: list[Task]
    """The selected tasks."""
    protocol_overrides: dict[str, Any]
    agent_specs: list[AgentSpec]
    warnings: list[str]


@dataclass(frozen=True)
class DescribeRequest(Request[Description]):
    """Imports and validates the suite and the agents that `options` selects."""

    options: TrainOptions
    suite_import_path: str
    can_render: bool
    traces: bool = True
    """Whether agents are traced, to find their track, their inputs and unused options."""


@dataclass(frozen=True)
class ResourceRequest(Request[ResourceEstimate]):
    runs: list[RunSpec]
    """One agent's, with one run for each stage and domain."""


@dataclass(frozen=True)
class TraceRequest(Request[str | None]):
    """Returns the hash of what the run's agent computes in its stage."""

    run: RunSpec


@dataclass(frozen=True)
class CopyCodeRequest(Request[str]):
    """Returns the import path of the copy."""

    import_path: str
    directory: Path


@dataclass(frozen=True)
class TrainRequest(Request[dict[Path, Any]]):
    """Returns a `RunResult` by run directory, except for runs that stopped at a checkpoint."""

    group: RunGroup
    preload: tuple[str, ...] = ()
    """Agents to import now, so that later edits to their files do not reach later groups."""
    concurrent: bool = False
    """Whether it runs on a thread of its own, while the worker takes further requests."""


@dataclass(frozen=True)
class CheckRequest(Request[str | None]):
    """Returns the first contract violation."""

    runs: list[RunSpec]


@dataclass(frozen=True)
class ZeroShotOnlyRequest(Request[bool]):
    """Returns whether the agent runs only under zero-shot protocols."""

    import_path: str


@dataclass(frozen=True)
class ProfileRequest(Request[list[dict[str, float]]]):
    groups: list[RunGroup]
    seconds: float


@dataclass(frozen=True)
class VideoRequest(Request[None]):
    options: VideoOptions
    suite_import_path: str
    snapshot: Path
    output_path: Path


@dataclass(frozen=True)
class StartUploadRequest(Request[None]):
    """Uploads the runs' files to wandb in the background, as they change."""

    project: str
    output_directory: Path
    finished: list[RunSpec]
    pending: list[RunSpec]


@dataclass(frozen=True)
class FinishUploadRequest(Request[bool]):
    """Returns whether everything was uploaded."""

    leaderboard_rows: list[dict[str, Any]]


@dataclass(frozen=True)
class ProgressReply:
    frames: int


@dataclass(frozen=True)
class WarningReply:
    text: str


@dataclass(frozen=True)
class ErrorReply:
    text: str


@dataclass(frozen=True)
class ResultReply:
    value: Any


Reply = ProgressReply | WarningReply | ErrorReply | ResultReply
