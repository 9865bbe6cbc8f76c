"""The record of a finished or failed run. Every table is derived from these."""

import dataclasses
import functools
import glob
import importlib.metadata
import platform
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from urlb.benchmark.config.run import DatasetIdentity, NamedConfig, RunSpec, Stage
from urlb.benchmark.storage import components, files, migrations
from urlb.errors import CorruptFileError, InputError

NAME = "record.json"
LIBRARIES = ("urlb-jax", "jax", "jaxlib", "flax", "optax", "numpy", "mujoco", "dm_control")


@dataclass(frozen=True)
class RunResult:
    """A run's outcome."""

    status: Literal["done", "failed"]
    seconds: float = 0.0
    score: float | None = None
    """The mean of `episode_scores`; only a fine-tuning run that is done has one."""
    episode_scores: list[float] = field(default_factory=list)
    steps: int = 0
    updates: int = 0
    start_sha256: str | None = None
    peak_memory_mb: int | None = None
    error: str | None = None
    traceback: str | None = None
    resumable: bool = False
    """Whether the machine or a file caused the failure, so that the checkpoint is kept."""
    batch_runs: int = 1
    """The runs that were trained as one computation, and that share `seconds`."""
    trace: str | None = None
    """Of pretraining: the hash of its traced programs, by which later code versions reuse it."""


@dataclass(frozen=True)
class Record:
    format: int
    stage: Stage
    task: str
    domain: str
    expert_score: float
    seed: int
    agent: NamedConfig
    track: str
    code: str
    fingerprint: str
    protocol: NamedConfig
    result: RunResult
    finished: str
    versions: dict[str, str]
    hardware: dict[str, Any]
    components: dict[str, str] = field(default_factory=dict)
    """The versions of the loop and of the suite's domains. One that is absent is at 1."""
    dataset: DatasetIdentity | None = None

    def __post_init__(self) -> None:
        if (self.result.score is not None) != (self.done and self.stage == "finetune"):
            raise ValueError("its score does not fit its status")

    @property
    def done(self) -> bool:
        return self.result.status == "done"


def save(run: RunSpec, result: RunResult, hardware: dict[str, Any]) -> None:
    files.write_json(run.directory / NAME, make_record(run, result, hardware))


def make_record(run: RunSpec, result: RunResult, hardware: dict[str, Any]) -> Record:
    return Record(
        format=files.FORMAT,
        stage=run.stage,
        task=run.task.name,
        domain=run.domain.name,
        expert_score=run.task.expert_score,
        seed=run.seed,
        agent=run.agent_config,
        track=run.agent_spec.track,
        code=run.agent_spec.code_version,
        fingerprint=run.agent_spec.fingerprint,
        protocol=run.protocol_config,
        result=result,
        finished=datetime.now(UTC).isoformat(timespec="milliseconds"),
        versions=_get_library_versions(),
        hardware=hardware,
        components={k: v for k, v in run.agent_spec.components.items() if k != components.MUJOCO},
        dataset=run.dataset,
    )


def write(directory: Path, record: Record) -> None:
    files.write_json(directory / NAME, record)


def load(directory: Path) -> Record:
    path, hint = directory / NAME, "The command that made it will run it again; or delete it."
    content = path.read_bytes()
    record = files.decode(content, Record, path, hint)
    migrations.check_known_keys(content, record, path)
    migrations.upgrade_protocol(record.protocol, path)
    # Earlier releases recorded MuJoCo's version, but left it out of `code`.
    mujoco = record.versions.get(components.MUJOCO, components.FIRST_MUJOCO)
    code = components.make_code(
        components.get_agent_version(record.code), record.components | {components.MUJOCO: mujoco}
    )
    return record if code == record.code else dataclasses.replace(record, code=code)


def load_if_valid(directory: Path) -> Record | None:
    """None if there is no record, or only a corrupt one."""
    try:
        return load(directory)
    except (FileNotFoundError, CorruptFileError):
        return None


def is_misplaced(directory: Path, record: Record) -> bool:
    """Whether its path lacks the suffix that `load` has added to its `code`."""
    return record.code != directory.parts[-3] == components.get_agent_version(record.code)


def move_to_code_directory(directory: Path, record: Record) -> None:
    destination = directory.parents[2].joinpath(record.code, *directory.parts[-2:])
    destination.parent.mkdir(parents=True, exist_ok=True)
    directory.rename(destination)


def list_run_directories(protocol_directory: Path) -> list[Path]:
    """Those of a protocol's runs that have a record."""
    names = glob.iglob(f"runs/*/*/*/*/{NAME}", root_dir=protocol_directory)  # noqa: PTH207  (quicker)
    return [protocol_directory / name.rpartition("/")[0] for name in sorted(names)]


def has_any(protocol_directory: Path) -> bool:
    return any(protocol_directory.glob(f"runs/*/*/*/*/{NAME}"))


def load_all(protocol_directory: Path) -> dict[Path, Record]:
    return {directory: load(directory) for directory in list_run_directories(protocol_directory)}


def require_distinct(records: dict[Path, Record]) -> None:
    """Rejects two records of one run, which a copied directory produces."""
    seen: dict[tuple[Any, ...], Path] = {}
    for directory, r in records.items():
        identity = r.protocol.name, r.agent.name, r.code, r.stage, r.task, r.seed
        if seen.setdefault(identity, directory) != directory:
            raise InputError(
                f"{seen[identity]} and {directory} record the same run. Move one away."
            )


def require_comparable(records: dict[Path, Record]) -> None:
    """Rejects one name for two protocols, which `--name` can produce in separate directories."""
    first: dict[tuple[str, str], Path] = {}
    for directory, record in records.items():
        other = first.setdefault((record.protocol.name, record.domain), directory)
        if differences := records[other].protocol.list_differences(record.protocol):
            raise InputError(
                f"{other} and {directory} cannot be ranked together, though both call their "
                f"protocol {record.protocol.name!r}: {'; '.join(differences)}."
            )


def list_protocol_directories(output_directory: Path) -> list[Path]:
    return sorted(runs.parent for runs in output_directory.glob("*/runs") if has_any(runs.parent))


@functools.cache
def _get_library_versions() -> dict[str, str]:
    libraries = {name: importlib.metadata.version(name) for name in LIBRARIES}
    return {"python": platform.python_version(), **libraries}
