"""The options of the commands, as values. `urlb bench --help` describes the training options."""

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro

from urlb.benchmark.config import overrides, selection
from urlb.benchmark.config.run import Stage
from urlb.benchmark.config.suites import SUITES, Suite
from urlb.errors import InputError, make_unknown_name_error

STAGES: tuple[Stage, ...] = ("pretrain", "finetune")
EXCLUSIVE_OPTIONS = {
    "debug": ("sweep", "on", "batch_runs", "dry_run", "wandb", "deterministic", "export_episodes"),
    "sweep": ("name", "export_episodes"),
}
VIDEO_LIMITS = {
    "seconds": (0.1, 600),
    "size": (32, 1080),
    "skills": (1, 64),
    "seed": (0, selection.MAX_SEED),
}


@dataclass(frozen=True)
class TrainOptions:
    agent: list[str]
    protocol: str | None = None
    tasks: list[str] | None = None
    seeds: list[int] | None = None
    jobs: int | None = None
    out: Path = Path("results")
    set: dict[str, Any] = field(default_factory=dict)
    name: str | None = None
    same_code: list[str] = field(default_factory=list)
    wandb: str | None = None
    dry_run: bool = False
    batch_runs: int | None = None
    checkpoint_seconds: float = 120
    deterministic: bool = False
    on: Literal["local", "ray", "slurm"] = "local"
    address: str | None = None
    slurm: dict[str, Any] = field(default_factory=dict)
    export_episodes: Path | None = None
    dataset: Path | None = None
    debug: bool = False
    sweep: dict[str, list[Any]] = field(default_factory=dict)
    agent_objects: list[tuple[str, dict[str, Any]]] = field(default_factory=list)
    """The import path and field values of each class or instance that was passed as an agent."""

    def __post_init__(self) -> None:
        """Rejects what can be rejected before a worker starts."""
        self.list_agents()
        if self.protocol is not None:
            selection.parse_protocol(self.protocol)
        if self.name is not None:
            overrides.validate_name(self.name, [*SUITES, *selection.BUILT_IN_AGENTS])
        for name in ("jobs", "batch_runs"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise InputError(f"--{name.replace('_', '-')} must be at least 1, not {value}.")
        if not self.checkpoint_seconds > 0:
            raise InputError(
                f"--checkpoint-seconds must be above 0, not {self.checkpoint_seconds}."
            )
        for name, others in EXCLUSIVE_OPTIONS.items():
            for other in others if getattr(self, name) else ():
                if getattr(self, other) not in (None, False, {}, "local"):
                    raise InputError(f"--{name} cannot be used with --{other.replace('_', '-')}.")
        if keys := self.sweep.keys() & self.set.keys():
            raise InputError(f"{min(keys)} is given by both --set and --sweep. Remove one.")

    def list_agents(self, suite: Suite | None = None) -> list[tuple[str, dict[str, Any]]]:
        """Returns each agent's import path, and the field values of its instance."""
        has_names = self.agent or not self.agent_objects
        import_paths = selection.parse_agents(self.agent, suite) if has_names else []
        return [*((import_path, {}) for import_path in import_paths), *self.agent_objects]


def parse_train_options(agent: str | Iterable[str], **options: Any) -> TrainOptions:
    """Lists may be values or text, such as `seeds="1-3"`. None selects an option's default."""
    parsers: Mapping[str, Any] = {
        "tasks": lambda value: selection.split_list(value, "--tasks"),
        "seeds": selection.parse_seeds,
        "same_code": lambda value: " ".join(
            selection.split_list(value, "--same-code") if value else ()
        ).split(),
        "set": overrides.to_plain_values,
        "sweep": overrides.parse_grid,
        "slurm": dict,
        "out": Path,
        "export_episodes": Path,
        "dataset": Path,
    }
    names = [option.name for option in dataclasses.fields(TrainOptions)]
    values = {}
    for name, value in options.items():
        if name not in names:
            raise make_unknown_name_error("option", name, names)
        if value is not None:
            values[name] = parsers[name](value) if name in parsers else value
    return TrainOptions(selection.split_list(agent, "--agent") if agent else [], **values)


@dataclass(frozen=True)
class VideoOptions:
    snapshot: Annotated[Path, tyro.conf.Positional]
    """A snapshot file, or a run's directory for its last snapshot."""
    out: Path | None = None
    """An .mp4 or .gif file. By default an .mp4 beside the snapshot."""
    agent: str | None = None
    """The agent's import path, as file.py:Class, unless it is built in."""
    protocol: str | None = None
    """The suite's import path, as file.py:SUITE, unless it is built in."""
    task: str | None = None
    """By default the task that the run trained on."""
    seconds: float = 10.0
    """The maximum duration. The video ends with the episode."""
    size: int = 480
    """The height and width in pixels."""
    skills: int = 9
    """The number of tiles, for a pretrained agent that has skills or goals."""
    seed: int = 0
    """Selects the episode and the skills."""

    def validate(self) -> None:
        for name, (low, high) in VIDEO_LIMITS.items():
            if not low <= (value := getattr(self, name)) <= high:
                raise InputError(f"--{name} must be from {low} to {high}, not {value}.")
        if self.out and self.out.suffix.lower() not in (".mp4", ".gif"):
            raise InputError(f"--out must end in .mp4 or .gif, and {self.out} does not.")
