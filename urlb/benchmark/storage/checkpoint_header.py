"""The part of a checkpoint that is read without its arrays, and without JAX."""

from dataclasses import dataclass
from pathlib import Path

from urlb.benchmark.storage import files, tensors


@dataclass(frozen=True)
class Header:
    format: int
    steps: int
    checksum: str


def read_step_count(path: Path) -> int:
    """Returns the step of the checkpoint at `path`, or 0 if there is none."""
    if not path.exists():
        return 0
    return files.decode(tensors.read_description(path), Header, path, "").steps
