"""dm_control's download on first use, from a package index that is a local directory."""

import hashlib
import os
import subprocess
import sys
import zipfile

import pytest

from urlb.tasks import installation

# Another release is installed, and the pinned one is a wheel of one empty module.
SCRIPT = """
import sys, urlb.tasks.installation as installation
installation.VERSION, installation.REQUIREMENT = "9", "dm-control==9"
installation.WHEEL_SHA256 = sys.argv[1]
installation.require_dm_control()
import dm_control
print(dm_control.__file__)
"""


@pytest.fixture
def wheel(tmp_path):
    path = tmp_path / "dm_control-9-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("dm_control/__init__.py", "")
        metadata = "Metadata-Version: 2.1\nName: dm_control\nVersion: 9\nRequires-Dist: labmaze\n"
        archive.writestr("dm_control-9.dist-info/METADATA", metadata)
        archive.writestr("dm_control-9.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
        archive.writestr("dm_control-9.dist-info/RECORD", "")
    return path


def start_script(directory, sha256, script=SCRIPT):
    environment = os.environ | {
        "XDG_CACHE_HOME": str(directory / "cache"),
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(directory),
    }
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", script, sha256], env=environment, **pipes)


def test_concurrent_processes_download_once_and_later_ones_need_no_index(wheel, tmp_path):
    sha256 = hashlib.sha256(wheel.read_bytes()).hexdigest()
    outputs = [p.communicate() for p in [start_script(tmp_path, sha256) for _ in range(2)]]
    wheel.unlink()
    outputs.append(start_script(tmp_path, sha256).communicate())
    expected = f"{tmp_path}/cache/urlb-jax/dm_control-9/dm_control/__init__.py\n"
    assert [stdout for stdout, _ in outputs] == [expected] * 3
    assert sum("Downloading dm_control 9" in stderr for _, stderr in outputs) == 1


@pytest.mark.parametrize(
    ("has_wheel", "cause"), [(True, "DO NOT MATCH THE HASHES"), (False, "No matching distribution")]
)
def test_a_failed_download_installs_nothing_and_gives_the_command(
    wheel, tmp_path, has_wheel, cause
):
    if not has_wheel:
        wheel.unlink()
    stderr = start_script(tmp_path, "0" * 64).communicate()[1]
    assert "InputError" in stderr and cause in stderr
    assert stderr.endswith(f"{sys.executable} -m pip install --no-deps dm-control==9\n")
    assert not list(tmp_path.glob("cache/urlb-jax/*/dm_control"))


def test_another_release_that_is_already_imported_is_rejected(tmp_path):
    stderr = start_script(tmp_path, "", "import dm_control" + SCRIPT).communicate()[1]
    assert f"need dm_control 9, and {installation.VERSION} is already imported" in stderr


def test_an_environment_with_the_pinned_release_downloads_nothing(tmp_path):
    script = "from urlb.tasks import installation; installation.require_dm_control()"
    assert start_script(tmp_path, "", script).communicate() == ("", "")
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("backend", ["egl", "cgl"])
def test_state_tasks_work_when_the_requested_opengl_backend_does_not(backend, tmp_path):
    script = (
        "import os, urlb.tasks\n"
        "time_step = urlb.tasks.make('walker_walk', 1).reset()\n"
        "print(time_step.observation.shape, os.getenv('MUJOCO_GL'))\n"
        "urlb.tasks.opengl.detect_backend()"
    )
    variables = {"MUJOCO_GL": backend, "__EGL_VENDOR_LIBRARY_FILENAMES": f"{tmp_path}/none.json"}
    command = [sys.executable, "-c", script]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert result.stdout == f"(24,) {backend}\n"
    assert f"InputError: Rendering needs OpenGL, and MUJOCO_GL={backend} fails" in result.stderr
