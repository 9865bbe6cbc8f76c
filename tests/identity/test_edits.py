"""Which changes start a new version of an agent's results, and which runs are then repeated."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import urlb
from scripts.declare_versions import declare_versions
from urlb.benchmark.storage import components

pytestmark = pytest.mark.usefixtures("declared_versions", "toy_physics")
SIZES = "--set pretrain_frames=1100 finetune_frames=1100"
BENCH = f"bench --agent mine.py:Mine --protocol smoke --tasks walker_walk --jobs 1 {SIZES}"
AGENT = """
import json
import os
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy

from urlb.agents import Agent

HERE = Path(__file__).parent
{header}

@dataclass(frozen=True)
class Mine(Agent):
    def init(self, key, setting):
        return jax.random.normal(key, (setting.action_dim,))

    def act(self, state, carry, key, obs, context):
        return jnp.tanh(state), carry

    def update(self, state, key, replay, context):
        if context.setting.pretraining:
            return state + {pretrain}, {{}}
        return state + {finetune}, {{}}
"""


def write_agent(header="", pretrain="0.01", finetune="0.01"):
    Path("mine.py").write_text(AGENT.format(header=header, pretrain=pretrain, finetune=finetune))


def get_scores(*paths):
    leaderboard = urlb.leaderboard(*paths)
    return dict(zip(leaderboard["agent"], leaderboard["iqm"], strict=True))


def write_json(value):
    Path("config.json").write_text(f'{{"step": {value}}}')


def write_array(value):
    np.save("table.npy", np.full(100_000, value, np.float32))


def write_tensors(value):
    safetensors.numpy.save_file({"x": np.full(6, value, np.float32)}, "weights.safetensors")


@pytest.mark.parametrize(
    ("write_data", "source", "is_opened_by_python"),
    [
        (write_json, {"header": "X = json.load((HERE / 'config.json').open())['step']"}, True),
        (write_array, {"finetune": "jnp.asarray(np.load(HERE / 'table.npy'))[context.step]"}, True),
        (
            write_tensors,
            {"header": "X = safetensors.numpy.load_file('weights.safetensors')['x']"},
            False,
        ),
    ],
    ids=["on import", "in a method", "by native code"],
)
def test_a_changed_data_file_starts_a_new_version(run_cli, write_data, source, is_opened_by_python):
    write_agent(**{"finetune": "X"} | source)
    write_data(0.01)
    run_cli(BENCH)
    first_score = get_scores()["mine.Mine"]
    assert "0 pending" in run_cli(BENCH).err

    write_data(-0.01)
    assert ("mine.Mine" not in get_scores()) == is_opened_by_python
    assert "1 finished, 1 pending" in run_cli(BENCH).err  # Only fine-tuning reads it.
    scores = get_scores()
    assert scores.pop("mine.Mine") != first_score and list(scores.values()) == [first_score]

    write_data(0.01)
    assert "0 pending" in run_cli(BENCH).err
    assert get_scores()["mine.Mine"] == first_score


def test_only_an_edit_that_changes_pretraining_repeats_it(run_cli):
    write_agent()
    run_cli(BENCH)
    [snapshot] = Path("results").glob("**/pretrain_walker/seed1/*.safetensors")
    write_agent(finetune="-0.01")
    output = run_cli(BENCH).err
    assert "1 finished, 1 pending" in output and "pretraining of mine.Mine is unchanged" in output
    run_cli(f"{BENCH} --out separate")
    assert get_scores()["mine.Mine"] == get_scores("separate")["mine.Mine"]
    finetune = f"finetune --agent mine.py:Mine --snapshot {snapshot} --tasks walker_run {SIZES}"
    assert "1 pending" in run_cli(f"{finetune} --dry-run").err

    snapshot.rename(moved := snapshot.with_suffix(".moved"))
    assert "0 finished, 2 pending" in run_cli(f"{BENCH} --tasks walker_run --dry-run").err
    moved.rename(snapshot)
    write_agent(pretrain="0.02")
    assert "0 finished, 2 pending" in run_cli(f"{BENCH} --dry-run").err


def test_pretraining_that_calls_back_into_python_is_not_reused(run_cli):
    callback = "jax.pure_callback(lambda: np.float32({}), jnp.float32(0))"
    write_agent(pretrain=callback.format(0.01))
    run_cli(BENCH)
    write_agent(pretrain=callback.format(0.02))
    assert "0 finished, 2 pending" in run_cli(f"{BENCH} --dry-run").err


@pytest.mark.parametrize("transfer", [shutil.move, shutil.copytree])
def test_moving_or_copying_a_project_changes_nothing(run_cli, monkeypatch, tmp_path, transfer):
    Path("first").mkdir()
    monkeypatch.chdir("first")
    write_agent(header="X = json.load((HERE / 'config.json').open())['step']", pretrain="X")
    write_json(0.01)
    run_cli(BENCH)
    transfer(tmp_path / "first", tmp_path / "second")
    monkeypatch.chdir(tmp_path)
    assert "mine.Mine" in get_scores("second/results")
    monkeypatch.chdir("second")
    assert "0 pending" in run_cli(f"{BENCH} --dry-run").err
    write_json(0.02)
    monkeypatch.chdir(tmp_path)
    assert "mine.Mine" not in get_scores("second/results")


@pytest.mark.parametrize("file", ["control/walker.py", "training/environment_loop.py"])
def test_an_edited_task_or_loop_is_neither_pooled_nor_skipped(run_cli, edit_source, file):
    write_agent()
    run_cli(BENCH)
    edit_source(file)
    [earlier_name] = get_scores()
    assert earlier_name.startswith("mine.Mine@")
    assert "0 finished, 2 pending" in run_cli(f"{BENCH} --dry-run").err
    run_cli(f"{BENCH} --seeds 2")
    seed_counts = urlb.leaderboard().set_index("agent")["seeds"].to_dict()
    assert seed_counts == {"mine.Mine": 1, earlier_name: 1}


def test_a_declared_edit_or_one_to_another_suites_task_keeps_results(run_cli, edit_source):
    write_agent()
    run_cli(BENCH)
    edit_source("tasks/gym.py")
    assert "0 pending" in run_cli(f"{BENCH} --dry-run").err
    edit_source("agents/skills.py")
    assert "mine.Mine" not in get_scores()
    declare_versions()
    assert "mine.Mine" in get_scores() and "0 pending" in run_cli(f"{BENCH} --dry-run").err
    declare_versions(new=(components.LIBRARY,))
    assert "mine.Mine" not in get_scores()
