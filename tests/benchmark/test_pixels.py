"""Runs from images, on a task that is quick to render."""

import itertools
import pkgutil

import numpy as np
import pandas as pd
import pytest

import urlb
from tests import DATA
from tests.faults.support import read_outputs
from urlb.benchmark.config.run import NamedConfig, RunSpec
from urlb.benchmark.storage import records
from urlb.benchmark.training import loader, trainer
from urlb.benchmark.worker import execution
from urlb.tasks import opengl

SUITE = f"{DATA}/toy_pixels.py:SUITE"


def make_runs(out, frames_on_host, seeds=(100,)):
    name, suite = loader.load_suite(SUITE)
    [task], protocol = suite.tasks, suite.protocol
    agent_spec = loader.resolve_agent(f"{DATA}/toy_pixels.py:Watcher", {}, {task.domain: protocol})
    given = (
        "finetune",
        agent_spec,
        SUITE,
        protocol,
        NamedConfig(name, name, protocol.get_stage_fields("finetune")),
    )
    return [RunSpec(*given, task, seed, out, frames_on_host=frames_on_host) for seed in seeds]


def train(runs, stop_checks=np.inf):
    checks, warnings = itertools.count(), []
    callbacks = trainer.Callbacks(
        on_warning=warnings.append, should_stop=lambda: next(checks) > stop_checks
    )
    return [
        result.episode_scores for _, result in execution.train_runs(runs, 1, callbacks)
    ], warnings


def frame_files(run):
    return {int(path.stem): path.stat().st_ino for path in run.checkpoint_frames.iterdir()}


@pytest.mark.parametrize(("on_host", "seeds"), [(True, [100, 101]), (False, [100])])
def test_a_resumed_run_is_the_same_wherever_its_images_are(tmp_path, on_host, seeds):
    expected = train(make_runs(tmp_path / "uninterrupted", not on_host, seeds))
    runs = make_runs(tmp_path / "resumed", on_host, seeds)
    train(runs, 2)  # 50 steps: two episodes of 20
    before = frame_files(runs[0])
    train(runs, 2)  # The replay holds four.
    after = frame_files(runs[0])
    assert sorted(before) == [1, 2] and sorted(after) == [2, 3, 4, 5] and before[2] == after[2]
    assert train(runs) == expected
    for run in runs:
        run.remove_checkpoint()
    assert read_outputs(tmp_path / "resumed") == read_outputs(tmp_path / "uninterrupted")


def test_a_damaged_or_missing_file_of_images_is_named_and_its_run_starts_again(tmp_path):
    [run] = make_runs(tmp_path, True)
    expected, path = train([run])[0], run.checkpoint_frames / "2.safetensors"
    for problem, corrupt in ("corrupt", lambda: path.write_bytes(b"x")), ("missing", path.unlink):
        train([run], 2)
        corrupt()
        scores, [warning] = train([run])
        assert scores == expected and f"{path} is {problem}" in warning
    # Finished, stopped or abandoned, no environment is left for the garbage collector to close.
    assert not pkgutil.resolve_name("toy_pixels:LIT")


def test_both_stages_count_frames_and_leave_a_policy_of_images(run_cli, monkeypatch):
    monkeypatch.setattr(opengl, "detect_backend", lambda: "off")
    summary = urlb.bench("icm", protocol=SUITE)
    [snapshot] = summary.snapshots
    result = records.load(snapshot.parent).result
    assert (snapshot.name, result.steps, result.updates) == ("snapshot_300.safetensors", 150, 2)
    metrics = pd.read_csv(snapshot.parent / "metrics.csv")
    assert metrics[["frame", "episodes"]].to_numpy().tolist() == [[300, 7]]

    [start] = snapshot.parents[2].glob("pretrain_*/seed1/snapshot_*")
    policy, pretrained = urlb.load_policy(snapshot), urlb.load_policy(start)
    for name, kernel in policy.state.encoder.params.items():
        np.testing.assert_array_equal(kernel, pretrained.state.encoder.params[name])
    assert policy(np.zeros((84, 84, 9), np.uint8)).shape == (1,)
    with pytest.raises(urlb.InputError, match="images of uint8"):
        policy(np.zeros((84, 84, 9)))


def test_what_cannot_run_from_pixels_is_rejected(run_cli, monkeypatch):
    line = "bench --protocol smoke-pixels --dry-run --agent"
    with monkeypatch.context() as patch:
        patch.setattr(opengl, "detect_backend", lambda: "off")
        assert "udrl cannot train with these settings: it learns from states only" in (
            run_cli(f"{line} udrl", expect=2).err
        )
    odd = run_cli(f"{line} ddpg --set finetune_frames=2050", expect=2).err
    assert "multiple of block_steps (50) times the 2 frames of a step" in odd
    monkeypatch.setattr(opengl, "_probe_backend", lambda candidate: False)
    assert "apt install libosmesa6" in run_cli(f"{line} ddpg", expect=2).err
