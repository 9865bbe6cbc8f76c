"""A pretraining run's export directory: source.json, which names the run, and its episodes.

An episode's file is named by its index, so a resumed run replaces any that it repeats.
"""

from dataclasses import dataclass
from pathlib import Path

from urlb.benchmark.config.run import NamedConfig, RunSpec
from urlb.benchmark.storage import episodes, files
from urlb.errors import InputError

SOURCE = "source.json"


@dataclass(frozen=True)
class Source:
    format: int
    agent: NamedConfig
    code: str
    protocol: NamedConfig


def get_export_directory(root: Path, run: RunSpec) -> Path:
    return root / run.domain.name / run.agent_config.name / f"seed{run.seed}"


def write_source(directory: Path, run: RunSpec) -> None:
    source = Source(
        files.FORMAT, run.agent_config, run.agent_spec.code_version, run.protocol_config
    )
    files.write_json(directory / SOURCE, source)


def require_same_source(directory: Path, run: RunSpec) -> None:
    path, hint = directory / SOURCE, "Move it away, or give --export-episodes another directory."
    if not path.exists():
        raise InputError(f"{directory} has episodes of unknown origin, with no {SOURCE}. {hint}")
    source, code = files.decode(path.read_bytes(), Source, path, hint), run.agent_spec.code_version
    if differences := (
        source.protocol.list_differences(run.protocol_config)
        + source.agent.list_differences(run.agent_config)
        + ([f"code version {source.code}, not {code}"] if source.code != code else [])
    ):
        raise InputError(
            f"{directory} has the episodes of another run: {'; '.join(differences)}. {hint}"
        )


def require_episodes(directory: Path, run: RunSpec, frames: int) -> None:
    """Raises `InputError` unless every episode that ended within `frames` has been exported."""
    length, buffer = run.domain.episode_steps, directory / episodes.BUFFER
    expected = {episodes.format_file_name(index, length) for index in range(frames // length)}
    if missing := expected - {path.name for path in episodes.list_episode_paths(buffer)}:
        raise InputError(
            f"{run.label} has already trained for {frames:,} frames, and {buffer} lacks "
            f"{len(missing):,} of its {len(expected):,} episodes. Episodes are exported only as "
            "they are collected: give another --out to repeat the pretraining, or omit "
            "--export-episodes."
        )


def begin_export(directory: Path, run: RunSpec, frames: int) -> None:
    """Prepares a locked run to continue its export from `frames`."""
    if not (directory / SOURCE).exists():
        raise InputError(
            f"The worker does not see {directory / SOURCE}. "
            "--export-episodes must be on storage that all nodes share."
        )
    require_same_source(directory, run)
    require_episodes(directory, run, frames)
    files.remove_partial_files(directory / episodes.BUFFER)
