"""Episodes in ExORL's format (Yarats et al., 2022): one .npz file each, with T + 1 rows an array.

Row 0 holds the state after the reset, and row t the action of step t and the state that it led to.
"""

import contextlib
import hashlib
import io
import os
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from urlb.benchmark.storage import files
from urlb.benchmark.storage.tensors import Arrays
from urlb.errors import CorruptFileError, InputError, make_unknown_name_error
from urlb.tasks.registry import PHYSICS_DIMS

BUFFER = "buffer"
"""The name of the directory that holds the episode files."""
DTYPES = {"observation": np.float32, "action": np.float32, "physics": np.float64}
KEYS = tuple(DTYPES)
MAX_READER_THREADS = 8
EXORL_JACO_OBS_DIM = 42
_DOMAINS = {domain.name: domain for domain in PHYSICS_DIMS}


def format_file_name(index: int, step_count: int) -> str:
    return f"episode_{index:06d}_{step_count}.npz"


def list_episode_paths(directory: Path) -> list[Path]:
    """Sorted by name, as ExORL's loader sorts them. Hidden files are left out."""
    return sorted(directory.glob("[!.]*.npz"))


def save_episode(directory: Path, index: int, recording: Mapping[str, np.ndarray]) -> None:
    """The file is not compressed: that would shrink it little, and slow down every read."""
    reward = recording["reward"].astype(np.float32)[:, None]
    arrays = {key: np.asarray(recording[key], dtype) for key, dtype in DTYPES.items()}
    content = io.BytesIO()
    np.savez(content, allow_pickle=False, **arrays, reward=reward, discount=np.ones_like(reward))
    files.write_atomic(directory / format_file_name(index, len(reward) - 1), content.getvalue())


class EpisodeDataset:
    """The first `max_episodes` episodes of `domain` in `directory` or its `buffer/`.

    Files are read on demand, and only the arrays that `keys` names. Nothing is unpickled.
    """

    def __init__(self, directory: str | Path, domain: str, max_episodes: int | None = None) -> None:
        if domain not in _DOMAINS:
            raise make_unknown_name_error("domain", domain, _DOMAINS)
        if max_episodes is not None and max_episodes < 1:
            raise InputError(f"max_episodes must be at least 1, not {max_episodes}.")
        self.domain = _DOMAINS[domain]
        self.paths = _find_episode_paths(Path(directory).expanduser())[:max_episodes]
        self._row_count = self.domain.episode_steps + 1
        self._widths = {
            "observation": self.domain.obs_dim,
            "action": self.domain.action_dim,
            "physics": PHYSICS_DIMS[self.domain],
        }
        self._read_file(self.paths[0], ())

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Arrays:
        """Returns the arrays [T + 1, D] of one episode."""
        return self._read_file(self.paths[index], KEYS)

    def load(self, keys: Sequence[str] = KEYS) -> Arrays:
        """Returns the arrays [episode, T + 1, D] of all episodes."""
        arrays = self._allocate_arrays(keys, len(self), self._row_count)

        def read_episode(index: int) -> None:
            for key, array in self._read_file(self.paths[index], arrays).items():
                arrays[key][index] = array

        _call_in_threads(read_episode, range(len(self)))
        return arrays

    def sample(self, count: int, seed: int, keys: Sequence[str] = KEYS) -> Arrays:
        """Returns `count` rows [count, D], uniform with replacement over all rows but row 0."""
        if count < 1:
            raise InputError(f"count must be at least 1, not {count}.")
        arrays, rng = self._allocate_arrays(keys, count), np.random.default_rng(seed)
        episodes = rng.integers(len(self), size=count)
        rows = rng.integers(1, self._row_count, size=count)

        def read_rows(index: int) -> None:
            selected = np.flatnonzero(episodes == index)
            for key, array in self._read_file(self.paths[index], arrays).items():
                arrays[key][selected] = array[rows[selected]]

        _call_in_threads(read_rows, np.unique(episodes).tolist())
        return arrays

    def compute_digest(self) -> str:
        """Checks every file's headers, and hashes the checksums that it stores of its arrays.

        Reading an array verifies its checksum. File names and compression do not count.
        """
        digest = hashlib.sha256()
        for path in self.paths:
            with _open_archive(path) as archive:
                for key in KEYS:
                    self._check_header(path, archive, key)
                    digest.update(archive.getinfo(f"{key}.npy").CRC.to_bytes(4))
        return digest.hexdigest()[:16]

    def _allocate_arrays(self, keys: Sequence[str], *shape: int) -> Arrays:
        keys = [keys] if isinstance(keys, str) else keys
        for key in keys:
            if key not in KEYS:
                raise make_unknown_name_error("key", key, KEYS)
        return {key: np.empty((*shape, self._widths[key]), DTYPES[key]) for key in keys}

    def _read_file(self, path: Path, keys: Iterable[str]) -> Arrays:
        """Checks every header first, so that no file can claim more memory than an episode's."""
        with _open_archive(path) as archive:
            for key in KEYS:
                self._check_header(path, archive, key)
            return {key: _read_array(path, archive, key) for key in keys}

    def _check_header(self, path: Path, archive: zipfile.ZipFile, key: str) -> None:
        shape, dtype = _read_header(path, archive, key)
        expected, name = (self._row_count, self._widths[key]), self.domain.name
        if dtype.kind != "f":
            raise InputError(f"{path} has {key} of type {dtype}, not floating-point numbers.")
        if shape[1:] != expected[1:]:
            raise InputError(
                f"{path} is not an episode of {name}: its {key} has shape {shape}, not {expected}."
                + (_describe_origin(shape) if key == "observation" else "")
            )
        if shape != expected:
            raise InputError(
                f"{path} is {'truncated' if shape < expected else 'too long'}: its {key} has "
                f"{shape[0]} rows, and an episode of {name} has {self._row_count}."
            )


def detect_domain(path: Path) -> str | None:
    """Returns the name of the domain whose observations have the width of this episode's."""
    with _open_archive(path) as archive:
        return _find_domain(_read_header(path, archive, "observation")[0])


@contextlib.contextmanager
def _open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise CorruptFileError(path, f"truncated or corrupt ({error})") from None


def _read_header(
    path: Path, archive: zipfile.ZipFile, key: str
) -> tuple[tuple[int, ...], np.dtype]:
    if f"{key}.npy" not in archive.namelist():
        raise InputError(f"{path} has no array {key!r}, so it is not in ExORL's format.")
    with archive.open(f"{key}.npy") as file:
        is_version_1 = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
    return shape, dtype


def _find_domain(observation_shape: tuple[int, ...]) -> str | None:
    return next((n for n, d in _DOMAINS.items() if observation_shape[1:] == (d.obs_dim,)), None)


def _read_array(path: Path, archive: zipfile.ZipFile, key: str) -> np.ndarray:
    with archive.open(f"{key}.npy") as file:
        array: np.ndarray = npy.read_array(file, allow_pickle=False).astype(DTYPES[key], copy=False)
    if not np.isfinite(array).all():
        raise InputError(f"{path} has values in {key} that are not finite.")
    return array


def _describe_origin(observation_shape: tuple[int, ...]) -> str:
    if observation_shape[1:] == (EXORL_JACO_OBS_DIM,):
        return (
            " It is from ExORL's Jaco, which has no brick and is another environment than URLB's."
        )
    name = _find_domain(observation_shape)
    return f" That width is {name}'s." if name else ""


def _find_episode_paths(directory: Path) -> list[Path]:
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory.")
    if paths := list_episode_paths(directory) or list_episode_paths(directory / BUFFER):
        return paths
    buffers = [path for depth in (1, 2, 3) for path in directory.glob("*/" * depth + BUFFER)]
    hint = f" Give one run's directory, such as {min(buffers).parent}." if buffers else ""
    raise InputError(f"{directory} has no .npz episodes, nor a {BUFFER}/ with any.{hint}")


def _call_in_threads(function: Callable[[int], None], indices: Iterable[int]) -> None:
    """Decompression releases the GIL. The first error cancels the calls that have not begun."""
    with ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_READER_THREADS)) as executor:
        list(executor.map(function, indices))
