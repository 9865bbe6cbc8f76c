import os
import shutil
import subprocess
import sys
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest

import urlb
from tests import DATA, skip_or_fail
from urlb.tasks import opengl


@pytest.fixture
def opengl_backend():
    try:
        return opengl.detect_backend()
    except urlb.InputError as error:
        skip_or_fail(str(error))


@pytest.fixture
def runs(run_cli, opengl_backend):
    return next(Path(shutil.copytree(DATA / "format1", "results")).glob("*/runs/*/*"))


def read_frames(path):
    reader = imageio_ffmpeg.read_frames(path)
    width, height = next(reader)["size"]
    return np.array([np.frombuffer(f, np.uint8).reshape(height, width, 3) for f in reader], float)


def test_a_fine_tuned_policy_is_recorded_in_real_time(runs, run_cli):
    clip = read_frames(run_cli(f"video {runs}/walker_walk/seed1 --size 64 --seconds 1").out.strip())
    assert clip.shape == (20, 64, 64, 3)  # Every second step of 25 ms
    assert np.abs(clip[0] - clip[-1]).mean() > 2


def test_a_grid_has_one_initial_state_and_shows_different_skills(runs):
    path = urlb.video(runs / "pretrain_walker/seed1", "grid.gif", size=64, seconds=1, skills=2)
    left, right = np.split(read_frames(path), 2, axis=2)
    assert left.shape[1:] == (32, 32, 3)
    assert np.abs(left[0] - right[0]).mean() < np.abs(left[-1] - right[-1]).mean()


RENDER_LAYOUTS = """
import sys
import numpy as np
from urlb import tasks

images = {}
for name in ("ant_push", "ant_fall", "ant_gather", "point_maze"):
    with tasks.make(name, 1, evaluating=True) as env:
        env.reset()
        if name == "ant_gather":
            env.objects, env.is_bomb = np.array([[8.0, 8], [-10, -10]]), np.array([False, True])
        images[name] = env.render(140)
np.savez(sys.argv[1], **images)
"""


def test_the_overhead_camera_shows_the_whole_layout(opengl_backend, tmp_path):
    path = tmp_path / "images.npz"
    environment = os.environ | {"MUJOCO_GL": opengl_backend}
    subprocess.run([sys.executable, "-c", RENDER_LAYOUTS, path], env=environment, check=True)
    red, green, blue = range(3)
    # The centre and width of each view, and the dominant channel at some positions, in metres
    views = {
        "ant_push": ((0, 8), 28, {(0, 0): blue, (0, 8): red, (0, 18): green}),
        "ant_fall": ((4, 12), 36 * 0.97, {(0, 0): blue, (8, 8): red, (0, 26): green}),
        "ant_gather": ((0, 0), 24, {(0, 0): blue, (8, 8): green, (-10, -10): red}),
        "point_maze": ((4, 4), 14, {(0, 0): blue, (0, 8): green}),
    }
    with np.load(path) as images:
        for name, (centre, width, channels) in views.items():
            for position, channel in channels.items():
                column, row = (70 + np.subtract(position, centre) * (140, -140) / width).astype(int)
                patch = images[name][row - 1 : row + 2, column - 1 : column + 2].astype(int)
                lead = patch[..., channel] - np.delete(patch, channel, axis=-1).max(axis=-1)
                assert lead.max() > 40, (name, position)


def test_bad_input_and_a_machine_without_opengl_give_actionable_errors(runs, run_cli, monkeypatch):
    run = runs / "walker_walk/seed1"
    assert "no snapshot in results" in run_cli("video results", expect=2).err
    assert ".mp4 or .gif" in run_cli(f"video {run} --out clip.avi", expect=2).err
    assert "--size must be" in run_cli(f"video {run} --size 0", expect=2).err
    monkeypatch.setattr(opengl, "_probe_backend", lambda candidate: False)
    assert "apt install libosmesa6" in run_cli(f"video {run}", expect=2).err
