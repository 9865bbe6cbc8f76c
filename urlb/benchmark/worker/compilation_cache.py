"""JAX's persistent compilation cache, made safe for killed workers and shared home directories.

With a size limit, JAX guards the cache with one lock, for which all nodes would contend. So the
limit is enforced here, without a lock. JAX never replaces an entry, so a truncated one is deleted.
"""

import contextlib
import re
import warnings
from pathlib import Path
from typing import Any

import jax
import platformdirs

MAX_CACHE_BYTES = 10**9
READ_ERROR = r"Error reading persistent compilation cache entry for '(.+?)'"


def configure_cache() -> None:
    """A directory that the user has set is used as it is."""
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        directory = platformdirs.user_cache_path("urlb-jax") / "xla"
        jax.config.update("jax_compilation_cache_dir", str(directory))
        evict_oldest_entries(directory, MAX_CACHE_BYTES)
        _delete_unreadable_entries(directory)


def evict_oldest_entries(directory: Path, max_bytes: int) -> None:
    with contextlib.suppress(OSError):  # Another worker is evicting, or the cache is read-only.
        entries = [(path.stat(), path) for path in directory.glob("*-cache")]
        total_bytes = 0
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_atime):
            total_bytes += status.st_size
            if total_bytes > max_bytes:
                path.unlink()


def _delete_unreadable_entries(directory: Path) -> None:
    """JAX warns of such an entry before it compiles, so the result then takes the entry's name."""
    show_warning = warnings.showwarning

    def handle_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
        if match := re.match(READ_ERROR, str(message)):
            for path in directory.glob(f"{match[1]}-*"):
                with contextlib.suppress(OSError):
                    path.unlink()
        else:
            show_warning(message, *args, **kwargs)

    warnings.filterwarnings("always", READ_ERROR)
    warnings.showwarning = handle_warning
