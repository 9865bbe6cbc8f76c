"""Which of MuJoCo's OpenGL backends works on this machine."""

import contextlib
import functools
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from urlb.errors import InputError
from urlb.tasks.installation import require_dm_control

# dm_control renders, and it supports fewer backends than MuJoCo does.
_PROBE = (
    "import sys; sys.path[:0] = sys.argv[1:]; "
    "from dm_control.mujoco import Physics; "
    "physics = Physics.from_xml_string('<mujoco/>'); physics.render(8, 8); physics.free()"
)
INSTALL_HINT = (
    "Without a GPU, install OSMesa: sudo apt install libosmesa6. "
    "With an NVIDIA GPU, install EGL: sudo apt install libegl1."
)
_OFF = "", "off", "0", "false", "disable", "disabled"


def detect_backend() -> str:
    """Returns a value for MUJOCO_GL: the user's, or else EGL on a GPU and OSMesa without one."""
    requested = os.environ.get("MUJOCO_GL", "").strip().lower()
    has_gpu = any(Path("/dev").glob("nvidia*")) or Path("/dev/dri").exists()
    linux_defaults = ["egl", "osmesa"] if has_gpu else ["osmesa", "egl"]
    is_macos = sys.platform == "darwin"
    defaults = ["glfw"] if is_macos else linux_defaults
    for candidate in defaults if requested in _OFF else [requested]:
        if _probe_backend(candidate):
            return candidate
    cause = (
        f"neither of {', '.join(defaults)} works"
        if requested in _OFF
        else f"MUJOCO_GL={requested} fails"
    )
    hint = "On macOS, dm_control renders only with glfw." if is_macos else INSTALL_HINT
    raise InputError(f"Rendering needs OpenGL, and {cause} here. {hint}")


def set_backend() -> None:
    """Sets MUJOCO_GL for this process, unless it is set or MuJoCo has already read it."""
    if "MUJOCO_GL" not in os.environ and "mujoco" not in sys.modules:
        os.environ["MUJOCO_GL"] = detect_backend()


@contextlib.contextmanager
def disable_backend() -> Iterator[None]:
    """MuJoCo and dm_control load no OpenGL library if they are first imported inside this."""
    previous = os.environ.get("MUJOCO_GL")
    os.environ["MUJOCO_GL"] = "off"
    try:
        yield
    finally:
        del os.environ["MUJOCO_GL"]
        if previous is not None:
            os.environ["MUJOCO_GL"] = previous


@functools.cache
def _probe_backend(candidate: str) -> bool:
    require_dm_control()
    # A process can load one backend only, and a broken one may crash it.
    environment = os.environ | {"MUJOCO_GL": candidate}
    command = [sys.executable, "-P", "-c", _PROBE, *sys.path]
    return subprocess.run(command, env=environment, capture_output=True).returncode == 0
