"""Records the data files that the user's code opens for reading, through Python's audit events."""

import functools
import os
import sys
from collections.abc import Iterable
from types import FrameType
from typing import Any

from urlb.benchmark.storage.sources import is_user_file

# What is opened below these is a module or a compilation cache, not the caller's data.
_OPAQUE_MODULES = "importlib._bootstrap", "jax._src.compil", "linecache", "urlb.benchmark"
_SYSTEM_DIRECTORIES = "/proc/", "/sys/", "/etc/", "/dev/"
_paths_by_source: dict[str, set[str]] = {}


@functools.cache
def start_recording() -> None:
    """Lasts until the process ends, since an audit hook cannot be removed."""
    sys.addaudithook(_record_event)


def list_data_files(source_files: Iterable[str]) -> set[str]:
    """Returns the absolute paths of the files that code in `source_files` has read so far."""
    paths = {path for file in source_files for path in _paths_by_source.get(file, ())}
    return {p for p in paths if is_user_file(p) and not p.startswith(_SYSTEM_DIRECTORIES)}


def _record_event(event: str, args: tuple[Any, ...]) -> None:
    if event != "open" or isinstance(args[0], int) or args[2] & (os.O_WRONLY | os.O_RDWR):
        return
    frame: FrameType | None = sys._getframe(1)
    while frame and not str(frame.f_globals.get("__name__")).startswith(_OPAQUE_MODULES):
        source = os.path.realpath(frame.f_code.co_filename)
        _paths_by_source.setdefault(source, set()).add(os.path.abspath(os.fsdecode(args[0])))  # noqa: PTH100
        frame = frame.f_back
