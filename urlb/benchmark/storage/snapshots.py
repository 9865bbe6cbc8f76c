"""Snapshot files: named arrays in safetensors, with metadata and a checksum."""

import contextlib
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from urlb.benchmark.config.run import AgentSpec, DatasetIdentity, NamedConfig, RunSpec, Stage
from urlb.benchmark.storage import components, files, migrations, tensors
from urlb.errors import CorruptFileError, InputError
from urlb.tasks import Domain

HINT = "`urlb bench` trains it again if a run needs it, or once its directory is deleted."


@dataclass(frozen=True)
class SnapshotMetadata:
    format: int
    stage: Stage
    domain: Domain
    seed: int
    frames: int
    agent: NamedConfig
    code: str
    protocol: NamedConfig
    checksum: str
    dataset: DatasetIdentity | None = None


def save(run: RunSpec, frames: int, arrays: dict[str, np.ndarray]) -> None:
    metadata = SnapshotMetadata(
        format=files.FORMAT,
        stage=run.stage,
        domain=run.domain,
        seed=run.seed,
        frames=frames,
        agent=run.agent_config,
        code=run.agent_spec.code_version,
        protocol=run.protocol_config,
        checksum=tensors.compute_checksum(arrays),
        dataset=run.dataset,
    )
    tensors.save(run.snapshot_path(frames), arrays, msgspec.json.encode(metadata).decode())


def load(path: Path) -> tuple[SnapshotMetadata, dict[str, np.ndarray]]:
    with _check_read(path):
        text, arrays = tensors.load(path)
        metadata = _decode_metadata(text, path)
        tensors.verify_checksum(path, arrays, metadata.checksum)
    return metadata, arrays


def read_metadata(path: Path) -> SnapshotMetadata:
    """Reads only the header, so it detects a truncated file but not a changed bit."""
    with _check_read(path):
        return _decode_metadata(tensors.read_description(path), path)


def _decode_metadata(text: str, path: Path) -> SnapshotMetadata:
    metadata = files.decode(text, SnapshotMetadata, path, HINT)
    migrations.check_known_keys(text, metadata, path)
    migrations.upgrade_protocol(metadata.protocol, path)
    return metadata


@contextlib.contextmanager
def _check_read(path: Path) -> Iterator[None]:
    if not path.is_file():
        raise InputError(f"There is no snapshot file at {path}.")
    try:
        yield
    except CorruptFileError as error:
        raise CorruptFileError(path, error.problem, HINT) from None


def find_latest(directory: Path) -> Path:
    paths = list(directory.glob("snapshot_*.safetensors"))
    if not paths:
        raise InputError(f"There is no snapshot in {directory}. Give a run's directory.")
    return max(paths, key=lambda path: (len(path.name), path.name))


def matches_version(metadata: SnapshotMetadata, version: str) -> bool:
    """Whether a snapshot was trained by this version of its agent, or by an equivalent one."""
    equivalent = components.get_equivalent_version(version, [metadata.protocol.fields])
    variant = components.get_agent_version(metadata.code)
    return variant.partition(components.VARIANT_SEPARATOR)[0] in (version, equivalent)


def check_agent_fields(config: NamedConfig, agent_spec: AgentSpec, path: Path) -> None:
    field_names = {name for known in agent_spec.configs.values() for name in known.fields}
    migrations.check_known_fields(config.fields, field_names, path, "agent field")


def check_compatible(
    path: Path, metadata: SnapshotMetadata, run: RunSpec, pretraining: RunSpec
) -> None:
    """Raises `InputError` unless `pretraining` would have saved this snapshot for `run`."""
    expected_frames, code = run.protocol.start_frame, pretraining.agent_spec.code_version
    version = components.get_agent_version(metadata.code)
    if metadata.stage != "pretrain":
        problem = "comes from fine-tuning, not pretraining"
    elif metadata.domain.name != run.domain.name:
        problem = f"is for {metadata.domain.name}, and {run.task.name} needs {run.domain.name}"
    elif metadata.seed != run.seed:
        problem = f"is from seed {metadata.seed}, not {run.seed}"
    elif differences := metadata.agent.list_differences(pretraining.agent_config):
        problem = f"is of another agent: {'; '.join(differences)}"
    elif differences := metadata.protocol.list_differences(pretraining.protocol_config):
        problem = f"is from another protocol: {'; '.join(differences)}"
    elif metadata.frames != expected_frames:
        problem = (
            f"is from frame {metadata.frames}, not {expected_frames}. "
            f"To use it, add --set finetune_from={metadata.frames}"
        )
    elif version != components.get_agent_version(code):
        problem = (
            f"is from version {metadata.code} of the agent's code, not {code}. "
            f"If the two behave alike, add --same-code {version}"
        )
    elif metadata.code != code and path.parent != pretraining.directory:
        problem = (
            f"is from another version of the loop, the tasks or MuJoCo: {metadata.code}, not {code}"
        )
    else:
        return check_agent_fields(metadata.agent, pretraining.agent_spec, path)
    raise InputError(f"The snapshot {path} {problem}.")


def check_dataset(path: Path, metadata: SnapshotMetadata, run: RunSpec) -> None:
    if metadata.dataset and metadata.dataset != run.dataset:
        raise InputError(
            f"The snapshot {path} was trained on the dataset {metadata.dataset.name}, which has "
            f"other episodes than {run.dataset_directory}. Give that dataset, or another --out."
        )


def compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
