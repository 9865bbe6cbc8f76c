"""A run in a batch is the run that it would be alone."""

import dataclasses

import jax
import numpy as np
import pytest

from tests.benchmark.test_loop import RecordingAgent, make_countdown
from tests.support import (
    Point,
    SingleRunLoop,
    compile_point_agent,
    make_agent,
    make_setting,
    trees_equal,
)
from urlb import tasks
from urlb.agents import Schedule
from urlb.benchmark.config.suites import SUITES
from urlb.benchmark.training.compiled_agent import CompiledAgent
from urlb.benchmark.training.environment_loop import EnvironmentLoop
from urlb.benchmark.training.evaluation import evaluate_policies
from urlb.benchmark.training.failures import DivergenceError
from urlb.benchmark.training.policy import Policy
from urlb.benchmark.training.settings import compile_agent
from urlb.tasks.factory import make_environment, make_vector_environment
from urlb.tasks.vector import EpisodicVector

SEEDS = 100, 101, 102


def make_points():
    """Each run has a reward of its own."""
    return [Point(lambda position, _, k=k: float(position[0] * k)) for k in (1, -1, 2)]


def make_loop(compiled, envs):
    return EnvironmentLoop(compiled, EpisodicVector(envs), SEEDS, list(map(compiled.init, SEEDS)))


def evaluate(loop, envs, episode_count=1):
    return evaluate_policies(loop, EpisodicVector(envs), episode_count)


@pytest.mark.parametrize(("name", "stage"), [("cic", "pretrain"), ("aps", "finetune")])
def test_a_run_in_a_batch_matches_the_same_run_alone(name, stage):
    sizes = {"warmup_steps": 50, "stage": stage, "learning_rate": 1e-4}
    envs = make_points()
    batch = make_loop(compile_point_agent(make_agent(name), run_count=3, **sizes), envs)
    batch.run_until_step(140)
    metrics, scores = batch.pop_metrics(), evaluate(batch, make_points())
    compiled = compile_point_agent(make_agent(name), **sizes)
    for index, (seed, env) in enumerate(zip(SEEDS, make_points(), strict=True)):
        single = SingleRunLoop(compiled, env, seed)
        assert single.run_until_step(140) == pytest.approx(metrics[index], rel=1e-3, abs=1e-4)
        np.testing.assert_allclose(envs[index].actions, env.actions, atol=1e-3)
        single_scores = single.evaluate(make_points()[index], 1)
        assert single_scores == pytest.approx(scores[index], rel=1e-2, abs=1e-2)
    assert abs(scores[0][0] - scores[1][0]) > 1


def test_a_diverging_or_unstable_run_leaves_the_others_bit_for_bit_the_same():
    def raise_error(position, action):
        raise RuntimeError("unstable")

    compiled = compile_point_agent(make_agent("ddpg"), 50, run_count=3, stage="finetune")
    healthy = make_loop(compiled, make_points())
    faulty = make_loop(compiled, [Point(lambda *_: np.nan), make_points()[1], Point(raise_error)])
    for loop in (healthy, faulty):
        loop.run_until_step(200)
    assert trees_equal(
        *(compiled.select_run((x.state, x.replay, x.get_carry()), 1) for x in (healthy, faulty))
    )
    assert evaluate(faulty, make_points()) == {1: evaluate(healthy, make_points())[1]}
    failures = faulty.pool.failures
    assert (type(failures[0].error), failures[0].steps) == (DivergenceError, 100)
    assert (str(failures[2].error), failures[2].steps) == ("unstable", 0)


def test_runs_whose_episodes_end_at_different_times_keep_their_own_replays():
    setting = make_setting(1, action_spec=make_countdown().action_spec(), episode_steps=4)
    setting = dataclasses.replace(setting, schedule=Schedule(4, 2, 1, 16), stage="finetune")
    compiled = CompiledAgent(RecordingAgent(), setting, 3)
    batch = make_loop(compiled, list(map(make_countdown, range(3))))
    batch.run_until_step(10)
    assert batch.replay.episodes.length.tolist() == [[1, 2, 3, 4], [2, 3, 4, 0], [3, 4, 0, 0]]
    single_compiled = CompiledAgent(RecordingAgent(), setting)
    for index, seed in enumerate(SEEDS):
        single = SingleRunLoop(single_compiled, make_countdown(index), seed)
        single.run_until_step(10)
        selected = compiled.select_run((batch.state, batch.replay, batch.get_carry()), index)
        assert trees_equal(selected, (single.state, single.replay, single.get_carry()))
    scores = evaluate(batch, list(map(make_countdown, range(3))), 2)
    assert scores == {0: [1, 2], 1: [2, 3], 2: [3, 4]}


def test_an_agent_that_vmap_rejects_still_plays_episodes_in_parallel():
    class CallbackAgent(RecordingAgent):
        def act(self, state, carry, key, obs, context):
            return jax.pure_callback(np.zeros_like, obs[:6], obs[:6]), carry

    task = tasks.TASKS["walker_stand"]
    compiled = compile_agent(CallbackAgent(), SUITES["smoke"].protocol, task.domain, "finetune", 1)
    loop = EnvironmentLoop(compiled, make_vector_environment([task], [1]), [1], [compiled.init(1)])
    env, single = make_vector_environment([task], [7], True, 2), make_environment(task, 7)
    expected = [sum(single.step(np.zeros(6)).reward or 0 for _ in range(1001)) for _ in range(2)]
    assert evaluate_policies(loop, env, 2) == {0: pytest.approx(expected, rel=1e-12)}


def test_parallel_evaluation_scores_the_episodes_that_a_policy_plays_in_turn():
    class NoiseAgent(RecordingAgent):
        """Its actions are exact, so chaos has no rounding to amplify."""

        def init(self, key, setting):
            return super().init(key, setting) | {"scale": 1.0}

        def act(self, state, carry, key, obs, context):
            action, carry = super().act(state, carry, key, obs, context)
            return state["scale"] * action * (obs[0] > 0), carry

    run_tasks = [tasks.TASKS["walker_flip"], tasks.TASKS["walker_run"]]
    arguments = NoiseAgent(), SUITES["smoke"].protocol, run_tasks[0].domain, "finetune"
    compiled, single = compile_agent(*arguments, 2), compile_agent(*arguments, 1)
    states = list(map(compiled.init, SEEDS[:2]))
    loop = EnvironmentLoop(compiled, make_vector_environment(run_tasks, [1, 2]), SEEDS[:2], states)
    # Three episodes take two rounds, and the second round leaves an index of each run idle.
    env = make_vector_environment(run_tasks, [7, 8], True, max_parallel_episodes=2, thread_count=2)
    scores = evaluate_policies(loop, env, 3)

    for index, task in enumerate(run_tasks):
        policy = Policy(single, states[index], None, 0, SEEDS[index])
        env, expected = make_environment(task, 7 + index), []
        for _ in range(3):
            policy.reset()
            time_step, rewards = env.reset(), []
            while not time_step.last():
                time_step = env.step(policy(time_step.observation))
                rewards.append(time_step.reward)
            expected.append(sum(rewards))
        assert scores[index] == pytest.approx(expected, rel=1e-12) and len(set(expected)) == 3
