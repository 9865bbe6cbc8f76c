"""Atomic writes, and JSON that is validated when it is read."""

import contextlib
import os
import tempfile
import uuid
from pathlib import Path
from typing import Any

import msgspec

from urlb.errors import CorruptFileError, InputError

FORMAT = 1


class _Versioned(msgspec.Struct):
    format: int


def write_atomic(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def remove_partial_files(directory: Path) -> None:
    """Removes the temporary files of killed writers. The caller must hold the lock."""
    for partial in directory.glob(".*.partial"):
        partial.unlink()


def require_writable(directory: Path) -> None:
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise InputError(f"Results cannot be written to {directory}: {error.strerror}.") from None


def write_json(path: Path, value: Any) -> None:
    write_atomic(path, msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def decode[T](content: bytes | str, cls: type[T], path: Path, hint: str) -> T:
    """Decodes the JSON of `path`. `hint` tells the user what to do if it is corrupt."""
    try:
        version = msgspec.json.decode(content, type=_Versioned).format
        if version > FORMAT:
            raise InputError(
                f"{path} has format {version}, and this urlb-jax reads up to {FORMAT}. Upgrade it."
            )
        return msgspec.json.decode(content, type=cls)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise CorruptFileError(path, f"corrupt ({error})", hint) from None
