import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

from tests.support import (
    Point,
    make_agent,
    make_context,
    make_point_loop,
    make_setting,
    trees_equal,
)
from urlb.agents import Learner, Replay
from urlb.agents.methods.reprise import archive
from urlb.agents.methods.reprise.networks import Actor
from urlb.agents.methods.reprise.rewards import predict_reward, shape_reward
from urlb.agents.methods.reprise.statistics import ObservationStatistics
from urlb.agents.replay import Trajectory

KEY = jax.random.key(100)


def make_replay(*observations, capacity=4, reward=0.0):
    replay = None
    for obs in observations:
        ones = np.ones(len(obs) - 1, np.float32)
        action = np.arange(len(ones), dtype=np.float32)[:, None]
        episode = Trajectory(np.float32(obs), action, reward * ones, ones, (), np.int32(len(ones)))
        replay = jax.jit(Replay.add)(replay or Replay.empty(capacity, episode), episode)
    return replay


def test_the_actors_density_is_that_of_a_squashed_normal():
    obs = jnp.ones(3)
    actor = jax.jit(lambda: Learner.create(KEY, Actor(4, 1), optax.sgd(0), obs, jnp.zeros(1)))()
    actions, log_densities = actor(jnp.tile(obs, (3, 1)), jnp.array([[0.0], [1.0], [-0.7]]))
    mean, above, pre_tanh = np.arctanh(actions[:, 0])
    expected = stats.norm(mean, above - mean).logpdf(pre_tanh) - np.log(1 - actions[2, 0] ** 2)
    assert log_densities[2] == pytest.approx(expected, abs=1e-3)


def test_persistence_is_the_autocorrelation_at_each_lag():
    time = np.arange(1001)
    noise = np.random.default_rng(100).normal(size=1001)
    obs = np.stack([noise, np.sin(2 * np.pi * time / 64), np.sin(2 * np.pi * time / 32)], axis=1)
    senses = jax.jit(ObservationStatistics.update)(
        ObservationStatistics.create(3), KEY, make_replay(obs), 1.0
    )
    # cos(2 pi lag / period), or 0 if that is negative
    np.testing.assert_allclose(senses.persistence, [[0, 0.92, 0.71], [0, 0, 1]], atol=0.15)


def test_a_rare_value_of_a_slow_dimension_is_novel_among_many_fast_ones():
    obs = np.random.default_rng(100).normal(size=(128, 40))
    obs[:, 0] = np.where(np.arange(128) < 4, 2, 0)
    senses = ObservationStatistics.create(40).replace(
        persistence=jnp.zeros((2, 40)).at[:, 0].set(1)
    )
    assert set(np.argsort(jax.jit(senses.compute_novelty, static_argnums=1)(obs, 8))[-4:]) == {
        0,
        1,
        2,
        3,
    }


def test_a_gaussian_reward_is_shaped_to_a_straight_line():
    distance = np.linspace(0, 1, 5)
    reward = np.float32(1e-37 ** (distance**2))
    np.testing.assert_allclose(shape_reward(reward, 1), 1 - distance, atol=1e-6)
    np.testing.assert_allclose(
        shape_reward(np.float32([-2, 0, 1, 3]), 0.5), [-1, 0, 1, 2], atol=1e-6
    )


def test_the_archive_takes_each_episode_once_and_keeps_the_newest():
    setting = make_setting(obs_dim=1, action_dim=1, episode_steps=2)
    buffer, append_episodes = (
        archive.create_archive(setting, steps=3),
        jax.jit(archive.append_episodes),
    )
    for count in 1, 1, 3, 3:
        buffer = append_episodes(
            buffer, make_replay(*(np.full((3, 1), 10 + n) for n in range(count)))
        )
    assert buffer.added == 3 and buffer.episodes.obs[:, 0, 0].tolist() == [12, 11]


def test_only_dimensions_with_a_constant_initial_value_are_offset():
    old, new = [[[1, 5], [0, 0]], [[2, 5], [0, 0]]], make_replay([[7, 3], [0, 0]])
    compute_observation_offset = jax.jit(archive.compute_observation_offset)
    assert compute_observation_offset(make_replay(*old), new).tolist() == [0, -2]
    assert compute_observation_offset(make_replay(old[0]), new).tolist() == [
        0,
        0,
    ]  # One episode has no variance.


def test_archived_samples_decay_in_a_batch_and_have_the_learned_reward():
    agent = make_agent("reprise", archive_share=0.5)
    setting = make_setting(1, 1, episode_steps=10, stage="finetune", pretrained=True)
    old, new = make_replay(np.zeros((11, 1))), make_replay(np.ones((11, 1)), reward=9.0)

    @jax.jit
    def sample_mixed_batch(step):
        state = agent.init(KEY, setting).replace(archive=old)
        steps = agent.mix_in_archive(
            state, agent.sample(KEY, new, 32), KEY, new, make_context(setting, step)
        )
        return steps, predict_reward(state.reward_model, jnp.zeros(1))

    for step, archived in (0, 16), (7600, 4), (10_000, 0):
        steps, learned = sample_mixed_batch(step)
        assert steps.obs[:, 0, 0].tolist() == [0] * archived + [1] * (32 - archived)
        np.testing.assert_allclose(
            steps.reward[:, -1], [learned] * archived + [9] * (32 - archived)
        )
        assert set(steps.action[:, 0, 0].tolist()) == {0, 2, 4, 6}  # Where actions are chosen


def test_it_solves_a_task_from_the_archive_alone():
    def reward(position, action):
        return 1 - np.abs(position - 0.6).sum() / 3.2

    # So early in so long a run, every row is archived and its reward comes from the model.
    agent = make_agent("reprise", archive_share=1.0, archive_steps=1000, discount=0.9)
    sizes = {"hidden_dim": 32, "batch_size": 64, "total_steps": 10**6}
    pretraining_loop = make_point_loop(agent, Point(), **sizes)
    pretraining_loop.run_until_step(1000)
    assert trees_equal(
        pretraining_loop.state.archive.episodes.obs, pretraining_loop.replay.episodes.obs[:20]
    )

    env = Point(reward)
    finetuning_loop = make_point_loop(agent, env, stage="finetune", pretrained=True, **sizes)
    finetuning_loop.state = finetuning_loop.compiled.transfer(
        finetuning_loop.state, pretraining_loop.state
    )
    returns = []
    for step in range(1000, 3001, 500):
        finetuning_loop.run_until_step(step)
        returns += finetuning_loop.evaluate(Point(reward), 1)
    assert np.array_equal(env.actions[::2], env.actions[1::2])
    # Standing still returns 50 (1 - 1.2 / 3.2) = 31, and the nearest corner about 38.
    assert np.mean(returns) > 42


@pytest.mark.parametrize("change", [{"hold_steps": 0}, {"archive_share": 1.5}, {"knn_k": 1}])
def test_an_invalid_field_is_rejected_by_name(change):
    with pytest.raises(ValueError, match=next(iter(change))):
        make_agent("reprise", **change).validate(make_setting())
