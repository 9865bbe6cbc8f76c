"""The protocol's promises, on whole runs of CIC in the real simulator."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import urlb
from tests.support import trees_equal
from urlb import tasks
from urlb.benchmark.config.run import NamedConfig, RunSpec
from urlb.benchmark.config.suites import SUITES
from urlb.benchmark.storage import snapshots
from urlb.benchmark.training import loader, serialization, trainer
from urlb.benchmark.training.evaluation import get_evaluation_seed
from urlb.benchmark.worker import execution
from urlb.tasks.control.walker import Walker

SMOKE = SUITES["smoke"].protocol.changed({"snapshot_frames": (1500,)})


def train_run(out, stage="pretrain", task="walker_stand", start=None, seed=100, **changes):
    protocol = SMOKE.changed(changes)
    agent_spec = loader.resolve_agent("cic", {}, {tasks.DOMAINS["walker"]: protocol})
    config = NamedConfig("smoke", "smoke", protocol.get_stage_fields(stage))
    run = RunSpec(stage, agent_spec, "smoke", protocol, config, tasks.TASKS[task], seed, out, start)
    [(_, result)] = execution.train_runs([run], 1, trainer.Callbacks())
    assert result.status == "done", result.traceback
    return run, result


def load_final_arrays(run):
    return snapshots.load(run.snapshot_path(run.frames))[1]


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    return train_run(tmp_path_factory.mktemp("pretrained"))[0]


@pytest.fixture(scope="module")
def finetuned(pretrained):
    return train_run(
        pretrained.output_directory, "finetune", "walker_walk", pretrained.snapshot_path(1500)
    )


def test_pretraining_gives_the_same_snapshot_whatever_the_reward(pretrained, tmp_path, monkeypatch):
    monkeypatch.setattr(Walker, "get_reward", lambda self, data: np.nan)
    run, _ = train_run(tmp_path)
    assert run.snapshot_path(2000).read_bytes() == pretrained.snapshot_path(2000).read_bytes()


def test_another_seed_gives_another_snapshot(pretrained, tmp_path):
    assert not trees_equal(
        load_final_arrays(train_run(tmp_path, seed=101)[0]), load_final_arrays(pretrained)
    )


def test_a_curve_changes_neither_the_training_nor_the_score(finetuned, tmp_path):
    plain, plain_result = finetuned
    run, result = train_run(
        tmp_path, "finetune", plain.task.name, plain.initial_snapshot, eval_every_frames=700
    )
    assert trees_equal(load_final_arrays(run), load_final_arrays(plain))
    assert result.episode_scores == plain_result.episode_scores
    curve = pd.read_csv(run.directory / "metrics.csv").dropna(subset="eval/score")
    assert curve["frame"].tolist() == [0, 700, 1400, 2000]
    assert curve["updates"].tolist() == [0, 0, 200, 500]
    assert curve["eval/score"].iloc[-1] == pytest.approx(result.score)


def test_fine_tuning_starts_from_the_snapshot_it_was_given(pretrained, finetuned):
    run, result = finetuned
    assert result.start_sha256 == snapshots.compute_sha256(pretrained.snapshot_path(1500))
    assert (result.steps, result.updates) == (2000, 500)
    loop = trainer.create_loop([run])
    initial_arrays = serialization.to_arrays(state=loop.state)
    given, later = snapshots.load(run.initial_snapshot)[1], load_final_arrays(pretrained)
    for name in ("state/actor/params/head/fc1/kernel", "state/critic/params/trunk/dense/kernel"):
        assert (initial_arrays[name] == given[name]).all() and (
            initial_arrays[name] != later[name]
        ).any()
    head = "state/critic/params/q1/fc0/kernel"
    assert (initial_arrays[head] != given[head]).any()
    assert loop.state.actor.opt_state[0].count == loop.replay.size == loop.steps == 0
    model = "state/model/params/state_net/fc0/kernel"
    assert (load_final_arrays(run)[model] == given[model]).all()


def test_a_loaded_policy_achieves_the_recorded_score(finetuned):
    run, result = finetuned
    policy = urlb.load_policy(run.snapshot_path(2000))
    env = tasks.make(run.task.name, get_evaluation_seed(run.seed, 2000))
    time_step, total = env.reset(), 0.0
    while not time_step.last():
        time_step = env.step(policy(time_step.observation))
        total += time_step.reward
    assert total == pytest.approx(result.score, rel=1e-12)


def test_a_pretrained_policy_takes_a_skill(pretrained):
    policy, obs = urlb.load_policy(str(pretrained.snapshot_path(2000))), np.ones(24)
    skill = np.linspace(0, 1, 64)
    policy.reset(skill=skill)
    for _ in range(60):  # longer than CIC holds a skill in training
        action = policy(obs)
    np.testing.assert_allclose(action, policy.state.actor(obs, skill), atol=1e-5)
    with pytest.raises(urlb.InputError, match=r"shape \(64,\)"):
        policy.reset(skill=[1, 0])
    with pytest.raises(urlb.InputError, match=r"walker policy .* \(24,\)"):
        policy(np.ones(78))


def test_a_snapshot_cannot_make_its_reader_import_code(pretrained, tmp_path):
    config = dataclasses.replace(pretrained.agent_config, base="elsewhere.py:Agent")
    agent_spec = dataclasses.replace(pretrained.agent_spec, configs={"pretrain": config})
    run = dataclasses.replace(pretrained, agent_spec=agent_spec, output_directory=tmp_path)
    snapshots.save(run, 2000, load_final_arrays(pretrained))
    with pytest.raises(urlb.InputError, match="Say where that is"):
        urlb.load_policy(run.snapshot_path(2000))
