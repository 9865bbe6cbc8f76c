"""Each method's intrinsic reward, on toy data."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.support import (
    Point,
    init_state,
    make_agent,
    make_batch,
    make_context,
    make_point_loop,
    make_setting,
)
from urlb.agents import Replay
from urlb.agents.knn import l2_normalize
from urlb.agents.replay import Trajectory

KEY = jax.random.key(100)
BATCH_SIZE = 64
SETTING = make_setting(2, 2, batch_size=BATCH_SIZE, hidden_dim=32, learning_rate=3e-3)


def sample_points(seed, std=1.0):
    return std * np.random.default_rng(seed).normal(size=(BATCH_SIZE, 2))


def train_model(agent, batch, updates):
    """The agent's model after as many pretraining updates on one batch."""

    def step(state, key):
        return agent.relabel(state, batch, key, make_context(SETTING, 0))[0], None

    state, _ = jax.lax.scan(step, init_state(agent, KEY, SETTING), jax.random.split(KEY, updates))
    return state.model


def compute_reward(agent, model, batch):
    return np.asarray(jax.jit(agent.reward)(model, batch, KEY)[0])


def add_outliers(obs):
    return np.concatenate([[[3, 3], [-3, 3], [3, -3], [-3, -3]], obs[4:]])


def test_icm_rewards_outcomes_that_break_the_dynamics_it_learned():
    agent, obs, action = make_agent("icm"), sample_points(0), np.tanh(sample_points(1))
    usual = make_batch(obs, action, obs + action)
    model = train_model(agent, usual, 400)
    reversed_ = compute_reward(agent, model, make_batch(obs, action, obs - action))
    assert reversed_.mean() > 5 * compute_reward(agent, model, usual).mean()


def test_disagreement_falls_on_transitions_it_trained_on():
    agent, obs, action = (
        make_agent("disagreement"),
        sample_points(0, 0.3),
        np.tanh(sample_points(1)),
    )
    seen = make_batch(obs, action, obs + action)
    before, after = train_model(agent, seen, 1), train_model(agent, seen, 400)
    assert (
        compute_reward(agent, after, seen).mean() < compute_reward(agent, before, seen).mean() / 10
    )
    unseen = make_batch(obs + 4, action, obs)
    assert (
        compute_reward(agent, after, unseen).mean() > 10 * compute_reward(agent, after, seen).mean()
    )


def test_rnd_rewards_states_it_has_not_trained_on():
    # Swapping the signs of one coordinate keeps the batch's mean and variance.
    agent, line = make_agent("rnd"), np.linspace(-1, 1, BATCH_SIZE)[:, None]
    seen, unseen = (
        make_batch(line * sign, sample_points(1), line * sign) for sign in ([1, 1], [1, -1])
    )
    model, state = train_model(agent, seen, 300), init_state(agent, KEY, SETTING)
    seen, unseen = (agent.encode_for_loss(state, batch, KEY) for batch in (seen, unseen))
    assert (
        compute_reward(agent, model, unseen).mean() > 10 * compute_reward(agent, model, seen).mean()
    )


@pytest.mark.parametrize("name", ["apt", "cic", "aps"])
def test_entropy_methods_reward_isolated_states_most(name):
    agent, obs = make_agent(name), add_outliers(sample_points(0, 0.05) + np.array([0.5, 0]))
    batch = make_batch(
        obs, np.tanh(sample_points(1)), obs, np.zeros((BATCH_SIZE, getattr(agent, "skill_dim", 0)))
    )
    reward = compute_reward(agent, train_model(agent, batch, 1), batch)
    assert reward[:4].min() > reward[4:].max()


def test_proto_rewards_states_unlike_those_in_its_queue():
    agent, obs = make_agent("proto", num_prototypes=16, queue_size=64), sample_points(0, 0.1) + 1
    model = train_model(agent, make_batch(obs, obs, obs), 20)
    # Each prototype adds a row of the batch to the queue, so the novel rows must be few.
    mixed = np.concatenate([[[-1, -1]], obs[1:]])
    reward = compute_reward(agent, model, make_batch(mixed, obs, mixed))
    assert reward[0] > 3 * reward[1:].max()


def test_smm_rewards_states_of_low_density():
    agent, obs, skill = (
        make_agent("smm"),
        sample_points(0, 0.1),
        np.eye(4)[np.arange(BATCH_SIZE) % 4],
    )
    model = train_model(agent, make_batch(obs, obs, obs, skill), 100)
    _, metrics = agent.loss(model, make_batch(add_outliers(obs), obs, obs, skill), KEY)
    assert metrics["reward"][:4].min() > metrics["reward"][4:].max() + 5


def test_diayn_skills_become_distinguishable():
    loop = make_point_loop(make_agent("diayn", skill_dim=4), Point(), 1000)
    assert loop.run_until_step(1100)["model/accuracy"] < 0.6  # Chance is 0.25.
    loop.run_until_step(9000)
    assert loop.run_until_step(10_000)["model/accuracy"] > 0.75


@pytest.mark.parametrize("batch_size", [128, 1024])
def test_cic_gains_no_more_from_collapsed_embeddings_in_a_small_batch(batch_size):
    skills = np.tile(np.float32([1, 0]), (batch_size, 1))
    loss, _ = make_agent("cic").loss(lambda batch: (skills, -skills), None, KEY)
    # All similarities are -1 / 0.5: log(B e^-2 - B e^2 / 1024) + 2 = log B + log(1 - e^4 / 1024).
    assert loss - np.log(batch_size) == pytest.approx(-0.054793, abs=1e-4)


def test_cic_learns_which_transition_belongs_to_which_skill():
    # The loss needs a large batch: with few rows it is lowest when nothing matches anything.
    agent, skill = make_agent("cic", skill_dim=8), np.random.default_rng(2).random((256, 8))
    obs = np.zeros((256, 2))
    batch = make_batch(obs, obs, 4 * skill[:, :2] - 2, skill)
    skills, pairs = train_model(agent, batch, 300)(batch)
    rank = (skills @ pairs.T > (skills * pairs).sum(axis=1, keepdims=True)).sum(axis=1)
    assert rank.mean() < 13  # Chance is 127.5.


def test_moss_rewards_surprise_under_positive_skills_and_penalizes_it_under_negative_ones():
    agent, obs = make_agent("moss", skill_dim=8), add_outliers(sample_points(0, 0.05))
    skill = np.full((BATCH_SIZE, 8), 0.5) * np.resize([1, -1], BATCH_SIZE)[:, None]
    batch = make_batch(obs, obs, obs, skill)
    reward = compute_reward(agent, train_model(agent, batch, 1), batch)
    assert np.sign(reward[:4]).tolist() == [1, -1, 1, -1]
    assert np.abs(reward[:4]).min() > np.abs(reward[4:]).max()


def test_aps_recovers_a_known_task_vector_once_it_has_enough_steps():
    agent = make_agent("aps", skill_dim=3, fit_rows=256)
    setting = make_setting(2, 2, stage="finetune", n_step=1)
    state, task = init_state(agent, KEY, setting), l2_normalize(jnp.array([1.0, -2.0, 2.0]))
    obs, ones = jnp.asarray(sample_points(0), jnp.float32), jnp.ones(BATCH_SIZE - 1)
    carry = agent.init_carry(setting).replace(skill=jnp.zeros((BATCH_SIZE - 1, 3)))

    def skill_after(step, scale):
        reward = scale * l2_normalize(state.model(obs[:-1])) @ task
        episode = Trajectory(obs, obs[:-1], reward, ones, carry, jnp.int32(BATCH_SIZE - 1))
        refitted = agent.end_block(
            state, KEY, Replay.empty(1, episode).add(episode), make_context(setting, step)
        )
        return agent.finetune_skill(refitted, KEY, make_context(setting, step))

    random = agent.draw_skill(KEY, make_context(setting, 0))
    np.testing.assert_allclose(skill_after(300, scale=7), task, atol=1e-3)
    np.testing.assert_array_equal(skill_after(250, scale=7), random)
    np.testing.assert_array_equal(skill_after(300, scale=0), random)
