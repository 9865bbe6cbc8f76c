"""Plays a snapshot's policy and encodes what the camera sees."""

import contextlib
import itertools
import math
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import imageio_ffmpeg
import jax
import numpy as np

from urlb.agents.skills import DiscreteSkillExplorer
from urlb.benchmark.config.options import VideoOptions
from urlb.benchmark.storage import files
from urlb.benchmark.training.policy import Policy, load_policy
from urlb.tasks import Episodic, Task
from urlb.tasks.factory import make_environment

FRAMES_PER_SECOND = 25
"""About; a frame is a whole number of steps, and the clip runs in real time."""
ENCODINGS: dict[str, dict[str, Any]] = {
    ".mp4": {"codec": "libx264", "quality": 7, "macro_block_size": 2},
    ".gif": {
        "codec": "gif",
        "pix_fmt_out": "pal8",
        "quality": None,
        "macro_block_size": 1,
        "ffmpeg_log_level": "error",  # It warns of a colour that its palette has twice.
        "output_params": ["-filter_complex", "split[a][b];[a]palettegen[p];[b][p]paletteuse"],
    },
}


def record_video(clip: VideoOptions, snapshot: Path, task: Task, out: Path) -> None:
    os.environ["IMAGEIO_FFMPEG_NO_PREVENT_SIGINT"] = "1"  # Otherwise it forks, which JAX forbids.
    policies = _make_tile_policies(load_policy(snapshot, clip.agent), clip)
    columns = math.ceil(math.sqrt(len(policies)))
    # Every tile starts alike, so what differs between them is the skill.
    envs = [make_environment(task, clip.seed, evaluating=True) for _ in policies]
    steps_per_image = max(round(1 / (FRAMES_PER_SECOND * envs[0].step_seconds)), 1)
    rate = 1 / (steps_per_image * envs[0].step_seconds)
    size = max(clip.size // columns // 2 * 2, 2)
    episodes = [
        _render_episode(*pair, size, steps_per_image) for pair in zip(policies, envs, strict=True)
    ]
    frames = (_tile_images(tiles, columns) for tiles in zip(*episodes, strict=False))
    first = next(frames)
    with contextlib.ExitStack() as stack:
        for env in envs:
            stack.enter_context(env)
        encoded = Path(
            stack.enter_context(tempfile.TemporaryDirectory()), f"clip{out.suffix.lower()}"
        )
        encoding = ENCODINGS[encoded.suffix]
        writer = imageio_ffmpeg.write_frames(encoded, first.shape[1::-1], fps=rate, **encoding)
        writer.send(None)
        for frame in itertools.islice(
            itertools.chain([first], frames), round(clip.seconds * rate) or 1
        ):
            writer.send(frame)
        writer.close()
        files.write_atomic(out, encoded.read_bytes())


def _make_tile_policies(policy: Policy, clip: VideoOptions) -> list[Policy]:
    has_skills = any(np.size(leaf) for leaf in jax.tree.leaves(policy.carry))
    count = clip.skills if policy.setting.pretraining and has_skills else 1
    policies = [policy.with_seed((clip.seed + tile) % 2**31) for tile in range(count)]
    if policy.setting.pretraining and isinstance(policy.agent, DiscreteSkillExplorer):
        skills = policy.agent.candidates(count)  # Sampling could repeat a skill.
        policies = policies[: len(skills)]
        for tile_policy, skill in zip(policies, skills, strict=False):
            tile_policy.reset(skill=skill)
    return policies


def _render_episode(
    policy: Policy, env: Episodic, size: int, steps_per_image: int
) -> Iterator[np.ndarray]:
    time_step = env.reset()
    while not time_step.last():
        if env.steps % steps_per_image == 0:
            yield env.render(size)
        time_step = env.step(policy(time_step.observation, time_step.reward))


def _tile_images(tiles: tuple[np.ndarray, ...], columns: int) -> np.ndarray:
    padded = [*tiles, *[np.zeros_like(tiles[0])] * (-len(tiles) % columns)]
    rows = [np.hstack(padded[start : start + columns]) for start in range(0, len(padded), columns)]
    return np.ascontiguousarray(np.vstack(rows))
