"""Makes the pinned release of dm_control importable, downloading it on first use if necessary.

It cannot be a declared dependency: it requires labmaze, which no task uses and which has no wheel
past Python 3.12.
"""

import functools
import importlib
import importlib.metadata
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import platformdirs
from filelock import FileLock

from urlb.errors import InputError

VERSION = "1.0.54"
WHEEL_SHA256 = "26599287c8fb17bceefe960b0a978350e13c006d0ba19c1ab765e815a187a813"
REQUIREMENT = f"dm-control=={VERSION}"


def get_cache_directory() -> Path:
    return platformdirs.user_cache_path("urlb-jax") / f"dm_control-{VERSION}"


@functools.cache
def require_dm_control() -> None:
    """Raises `InputError` if the release is not installed and cannot be downloaded."""
    if (installed := _get_version(sys.path)) == VERSION:
        return
    if "dm_control" in sys.modules:
        raise InputError(
            f"The tasks need dm_control {VERSION}, and {installed} is already imported. "
            f"Run: {shlex.join([*_get_install_command(), REQUIREMENT])}"
        )
    directory = get_cache_directory()
    if _get_version([str(directory)]) != VERSION:
        try:
            _download_release(directory)
        except (OSError, subprocess.CalledProcessError) as error:
            cause = getattr(error, "stderr", None) or str(error)
            raise InputError(
                f"The tasks need dm_control {VERSION}, and its download failed:\n{cause.strip()}\n"
                "To install it yourself, run this where the package index can be reached, or with "
                "the path of its wheel as the last argument:\n  "
                + shlex.join([*_get_install_command(), REQUIREMENT])
            ) from None
    sys.path.insert(0, str(directory))
    importlib.invalidate_caches()


def _get_version(search_path: list[str]) -> str | None:
    distributions = importlib.metadata.distributions(name="dm_control", path=search_path)
    return next((distribution.version for distribution in distributions), None)


def _download_release(directory: Path) -> None:
    """Of several processes, one downloads and the rest wait. The directory appears atomically."""
    directory.parent.mkdir(parents=True, exist_ok=True)
    with (
        FileLock(f"{directory}.lock"),
        tempfile.TemporaryDirectory(dir=directory.parent) as temporary,
    ):
        if any(directory.glob(f"dm_control-{VERSION}.dist-info")):
            return
        print(f"Downloading dm_control {VERSION} (56 MB) to {directory}, once.", file=sys.stderr)
        requirements, target = Path(temporary, "requirements.txt"), Path(temporary, "target")
        requirements.write_text(f"{REQUIREMENT} --hash=sha256:{WHEEL_SHA256}\n")
        options = "--quiet", "--require-hashes", "--target", str(target), "-r", str(requirements)
        subprocess.run(
            [*_get_install_command(), *options], check=True, capture_output=True, text=True
        )
        shutil.rmtree(directory, ignore_errors=True)
        target.rename(directory)


def _get_install_command() -> list[str]:
    """The installer that made this environment knows the user's package index."""
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip", "install", "--no-deps"]
    return [os.environ.get("UV", "uv"), "pip", "install", "--python", sys.executable, "--no-deps"]
