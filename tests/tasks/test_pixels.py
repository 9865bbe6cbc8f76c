import os
import subprocess
import sys

import pytest

import urlb
from tests import DATA, skip_or_fail
from urlb.tasks import opengl


def run_script(name, *arguments):
    try:
        backend = opengl.detect_backend()
    except urlb.InputError as error:
        skip_or_fail(str(error))
    # This process has loaded MuJoCo without OpenGL.
    environment = os.environ | {"MUJOCO_GL": backend}
    if backend != "egl":  # `tasks.make` must find a backend by itself.
        del environment["MUJOCO_GL"]
    command = [sys.executable, DATA / name, *arguments]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("name", ["walker_walk", "quadruped_walk", "jaco_reach_top_left"])
def test_images_are_those_of_dm_controls_own_renderer(name):
    run_script("compare_frames.py", name)


def test_groups_of_runs_render_on_their_own_threads_under_egl(monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "egl")
    run_script("render_batch.py")
