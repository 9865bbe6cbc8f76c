"""Finds the datasets below `--dataset`, in our layout, ExORL's or a plain directory."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from urlb.benchmark.storage import episodes
from urlb.errors import InputError
from urlb.tasks.registry import PHYSICS_DIMS

MAX_DEPTH = 4
"""That of DOMAIN/AGENT/seedN/buffer."""
MAX_DIRECTORIES = 10_000
_SEED = re.compile(r"seed([0-9]+)")
_LAYOUT_NAMES = {episodes.BUFFER, *(domain.name for domain in PHYSICS_DIMS)}


class EpisodeDirectory(NamedTuple):
    path: Path
    name: str
    """Of the last directory in `path` that is not `buffer`, a seed or a domain."""
    domain: str | None
    seed: int | None


class DatasetIndex:
    """A dataset is the episode directories of one name, for one or more domains and seeds."""

    def __init__(self, root: Path) -> None:
        self._root = Path(os.path.abspath(root.expanduser()))  # noqa: PTH100  (keeps links' names)
        if not self._root.is_dir():
            raise InputError(f"--dataset {root} is not a directory.")
        self._directories = sorted(_find_directories(self._root), key=lambda found: found.path)
        if not self._directories:
            raise InputError(
                f"--dataset {root} has no .npz episodes within {MAX_DEPTH} directory levels."
            )

    def list_names(self, domains: Collection[str]) -> list[str]:
        """Returns the datasets that have any of `domains`, or else one that `find` rejects."""
        names = {found.name for found in self._directories if found.domain in domains}
        return sorted(names) or [self._directories[0].name]

    def find(self, name: str, domain: str, seed: int) -> EpisodeDirectory:
        """Returns the directory of this seed, or the only one of the domain."""
        named = [found for found in self._directories if found.name == name]
        candidates = [found for found in named if found.domain == domain]
        if not candidates:
            if not (domains := sorted({found.domain for found in named if found.domain})):
                episodes.EpisodeDataset(named[0].path, domain)  # Its error names the file.
            raise InputError(
                f"The dataset {name} in {self._root} has no episodes of {domain}, only of "
                f"{', '.join(domains)}, as in {named[0].path}. Select its domains with --tasks."
            )
        candidates = [found for found in candidates if found.seed == seed] or candidates
        if len(candidates) > 1:
            raise InputError(
                f"Seed {seed} on {domain} could train on {candidates[0].path} or on "
                f"{candidates[1].path}. Give one as --dataset, or --seeds that have a directory."
            )
        return candidates[0]


def _find_directories(root: Path) -> Iterator[EpisodeDirectory]:
    for count, (path, subdirectories, _) in enumerate(root.walk(follow_symlinks=True)):
        if count == MAX_DIRECTORIES:
            raise InputError(f"{root} has more than the limit of {MAX_DIRECTORIES:,} directories.")
        if paths := episodes.list_episode_paths(path):
            yield _describe_directory(path, episodes.detect_domain(paths[0]))
        is_leaf = paths or len(path.relative_to(root).parts) == MAX_DEPTH
        subdirectories[:] = [] if is_leaf else [n for n in subdirectories if n[0] != "."]


def _describe_directory(path: Path, domain: str | None) -> EpisodeDirectory:
    seed = None
    for name in reversed(path.parts):
        if match := _SEED.fullmatch(name.lower()):
            seed = int(match[1])
        elif name.lower() not in _LAYOUT_NAMES:
            break
    return EpisodeDirectory(path, name, domain, seed)
