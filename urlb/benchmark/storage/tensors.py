"""Named arrays in a safetensors file, with a JSON description that holds their checksum."""

import hashlib
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from urlb.benchmark.storage import files
from urlb.errors import CorruptFileError, InputError

Arrays = dict[str, np.ndarray]


def save(path: Path, arrays: Arrays, description: str) -> None:
    ordered = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    files.write_atomic(path, safetensors.numpy.save(ordered, {"urlb": description}))


def read_description(path: Path) -> str:
    """Does not read the arrays."""
    return _read_file(path, with_arrays=False)[0]


def load(path: Path) -> tuple[str, Arrays]:
    return _read_file(path, with_arrays=True)


def _read_file(path: Path, with_arrays: bool) -> tuple[str, Arrays]:
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            if "urlb" not in metadata:
                raise InputError(f"{path} is not a snapshot of urlb-jax.")
            return metadata["urlb"], {n: file.get_tensor(n) for n in file.keys() if with_arrays}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise CorruptFileError(path, f"corrupt or not a snapshot ({error})") from None


def compute_checksum(arrays: Arrays) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(name.encode())
        digest.update(np.ravel(array).view(np.uint8).data)
    return digest.hexdigest()


def verify_checksum(path: Path, arrays: Arrays, expected_checksum: str) -> None:
    if compute_checksum(arrays) != expected_checksum:
        raise CorruptFileError(path, "corrupt (its checksum does not match)")
