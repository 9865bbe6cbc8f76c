"""HIRO's parts against cases worked by hand."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.support import (
    Point,
    make_batch,
    make_context,
    make_point_loop,
    make_setting,
    trees_equal,
)
from urlb.agents import Replay
from urlb.agents.goal_space import GoalSpace
from urlb.agents.methods.hiro import HIRO, ant_features, batches
from urlb.agents.methods.hiro.agent import Carry
from urlb.agents.methods.hiro.recipes import EFFICIENT_RECIPES, Recipe
from urlb.agents.methods.hiro.td3 import TD3, Demonstrations
from urlb.agents.replay import Trajectory
from urlb.benchmark.training.compiled_agent import CompiledAgent

KEY = jax.random.key(100)
PLANE = GoalSpace((0, 1), (-10, -10), (10, 10), relative=True)
SQUARE = GoalSpace((0, 1), (-1, -1), (1, 1))


@dataclasses.dataclass(frozen=True)
class PointHIRO(HIRO):
    paper: bool = False

    def recipe(self, setting):
        if self.paper:
            return Recipe(
                PLANE, worker_relabelling=False, standardises=False, bootstraps_timeouts=False
            )
        return Recipe(SQUARE)


def make_line_episode(length, target=(3.0, 4.0), terminated=False):
    """An episode that moves along x by 1 a step, with reward t and action (1, 0)."""
    time = jnp.arange(length + 1.0)
    carry = Carry(jnp.tile(jnp.array(target), (length, 1)), jnp.zeros(length, bool))
    discount = jnp.ones(length).at[-1].set(1 - terminated)
    action = jnp.tile(jnp.array([1.0, 0]), (length, 1))
    return Trajectory(
        jnp.stack([time, 0 * time], 1), action, time[:-1], discount, carry, jnp.int32(length)
    )


def add_batch_axis(steps):
    return jax.tree.map(lambda x: x[None], steps)


def test_the_goal_transition_keeps_the_target_in_place():
    obs, next_obs = jnp.array([1.0, 2]), jnp.array([2.0, 1])
    target = PLANE.denormalize_target(obs, jnp.array([0.3, -0.4]))
    assert PLANE.compute_goal_error(obs, target).tolist() == [3, -4]
    assert PLANE.compute_goal_error(next_obs, target).tolist() == [
        2,
        -3,
    ]  # (1, 2) + (3, -4) - (2, 1)


def test_the_worker_reward_is_minus_its_distance_after_each_step():
    rewards = batches.compute_worker_rewards(
        PLANE, add_batch_axis(make_line_episode(3)), jnp.array([[4.0, 4]])
    )
    np.testing.assert_allclose(rewards, [[-5, -(20**0.5), -(17**0.5)]])


def test_the_candidates_are_the_stored_target_the_achieved_one_and_noisy_copies():
    noise = jnp.zeros((1, 8, 2)).at[0, 0].set(jnp.array([1, -1])).at[0, 1].set(4)
    normalized_targets = batches.make_candidates(
        PLANE, add_batch_axis(make_line_episode(2)), noise
    )[0]
    expected = [[0.3, 0.4], [0.2, 0], [0.7, -0.5], [1, 1], *[[0.2, 0]] * 6]
    np.testing.assert_allclose(normalized_targets, expected, atol=1e-6)


def test_the_correction_rolls_each_candidate_forward_and_keeps_the_likeliest():
    def worker(obs, target):
        return PLANE.compute_goal_error(obs, target) / 4

    # Goals g, g - 1, g - 2 give actions (g - t) / 4, nearest to 1, 1, 1 at g = 5; unrolled, at 4.
    normalized_targets = jnp.array([[[0.3, 0], [0.4, 0], [0.5, 0], [0.5, 0.1], [0.6, 0]]])
    segment = add_batch_axis(make_line_episode(3))
    assert batches.apply_off_policy_correction(PLANE, segment, normalized_targets, worker)[
        0
    ].tolist() == [0.5, 0]
    one_step = segment.replace(length=jnp.array([1]))
    assert batches.apply_off_policy_correction(PLANE, one_step, normalized_targets, worker)[
        0
    ] == pytest.approx([0.4, 0])


def test_a_chunked_correction_with_a_stride_compares_only_those_actions():
    def worker(obs, target):
        return PLANE.compute_goal_error(obs, target) / 4

    # (g - t) / 4 is nearest to 1 at g = 4 + mean(t): t is 0 to 5, or with the stride 0 and 4.
    candidates = jnp.array([[0.55, 0], [0.6, 0], [0.65, 0]])
    normalized_targets = jnp.stack([candidates, candidates[::-1], candidates])
    segments = jax.tree.map(lambda x: jnp.stack([x] * 3), make_line_episode(6))
    for stride, expected in ((1, 0.65), (4, 0.6)):
        correct = functools.partial(
            batches.apply_off_policy_correction, PLANE, worker=worker, stride=stride, chunk_size=2
        )
        corrected = jax.jit(correct)(segments, normalized_targets)
        np.testing.assert_allclose(corrected, [[expected, 0]] * 3)


def sample_batch(method, agent, episode):
    setting = make_setting(2, 2, stage="finetune", batch_size=64)
    replay = Replay.empty(1, episode).add(episode)
    return jax.jit(lambda: getattr(agent, method)(agent.init(KEY, setting), KEY, replay, setting))()


@pytest.mark.parametrize(
    ("paper", "terminated", "last_discount"),
    [(True, False, 0), (False, False, 0.9), (False, True, 0)],
)
def test_the_manager_learns_from_whole_segments_discounted_once(paper, terminated, last_discount):
    batch = sample_batch(
        "sample_manager_batch",
        PointHIRO(paper=paper, correction=False),
        make_line_episode(14, terminated=terminated),
    )
    rows = np.stack([batch.obs[:, 0], batch.next_obs[:, 0], batch.reward, batch.discount], axis=1)
    # 0.1 (0 + ... + 9) and 0.1 (10 + ... + 13)
    np.testing.assert_allclose(
        np.unique(rows, axis=0), [[0, 10, 4.5, 0.9], [10, 14, 4.6, last_discount]], rtol=1e-6
    )


def test_only_the_correction_changes_the_managers_stored_action():
    plain, corrected = (
        sample_batch(
            "sample_manager_batch", PointHIRO(paper=True, correction=c), make_line_episode(10)
        )
        for c in (False, True)
    )
    np.testing.assert_allclose(plain.action, np.tile([0.3, 0.4], (64, 1)))
    assert (corrected.action != plain.action).any()


def test_relabelling_changes_half_the_workers_targets_and_a_flat_agent_learns_the_task():
    def sample_targets(**overrides):
        batch = sample_batch(
            "sample_worker_batch", PointHIRO(paper=True, **overrides), make_line_episode(60)
        )
        return np.asarray(batch.obs[:, :2] + batch.obs[:, 2:])

    assert (sample_targets() == [3, 4]).all()
    relabelled = sample_targets(worker_relabelling=True)
    assert (relabelled == [3, 4]).all(axis=1).mean() == 0.5 and (
        relabelled[:, 1] == 0
    ).mean() == 0.25
    flat = sample_batch(
        "sample_worker_batch", PointHIRO(paper=True, hierarchy=False), make_line_episode(3)
    )
    np.testing.assert_allclose(flat.reward, 0 + 0.98 * 1 + 0.98**2 * 2, rtol=1e-6)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, -5 / 0.02),
        # The distance falls from 6 to 5, and the cost of 0.1 is repeated for ever.
        ({"rewards_progress": True, "compute_state_cost": lambda obs: obs[..., 0] / 10}, 1 - 5),
    ],
)
def test_termination_does_not_end_the_workers_negative_rewards(changes, expected):
    class TerminatingHIRO(PointHIRO):
        def recipe(self, setting):
            return dataclasses.replace(super().recipe(setting), **changes)

    episode = make_line_episode(1, target=(6.0, 0.0), terminated=True)
    batch = sample_batch("sample_worker_batch", TerminatingHIRO(paper=True), episode)
    np.testing.assert_allclose(batch.reward, expected, rtol=1e-5)
    assert not np.any(batch.discount)


def make_ant_observation(position, quaternion, velocity=(0, 0)):
    obs = np.linspace(0, 1, 50, dtype=np.float32)
    obs[:3], obs[3:7], obs[15:17] = position, quaternion / np.linalg.norm(quaternion), velocity
    return obs


def test_the_efficient_worker_is_invariant_to_position_yaw_and_platform_height():
    # Both have a roll of 90 degrees, and the second also a yaw of 90.
    facing_x = make_ant_observation((0, 0, 0.5), np.array([1, 1, 0, 0]), velocity=(1, 0))
    facing_y = make_ant_observation((5, 7, 4.5), np.array([1, 1, 1, 1]), velocity=(0, 1))
    encode = jax.jit(ant_features.encode_worker_input)
    features = encode(facing_x, np.array([2.0, 1]))
    np.testing.assert_allclose(encode(facing_y, np.array([4.0, 9])), features, atol=1e-5)
    np.testing.assert_allclose(features[:4], [-0.5, 0, 1, 0], atol=1e-5)  # Height and up vector
    np.testing.assert_allclose(features[-2:], [4 / 3, 2 / 3], rtol=1e-5)  # 2 g / sqrt(5 + 4)


def test_the_efficient_gather_manager_chooses_targets_in_the_frame_of_the_sensors():
    goals = EFFICIENT_RECIPES["ant_gather"].goals
    facing_y = make_ant_observation((5, 7, 0.5), np.array([1, 0, 0, 1]))
    target = jax.jit(goals.denormalize_target)(facing_y, np.array([0.4, 0.2]))
    np.testing.assert_allclose(target, [4, 9], rtol=1e-5)  # 2 m ahead and 1 m to the left
    np.testing.assert_allclose(jax.jit(goals.normalize_target)(facing_y, target), [0.4, 0.2], 1e-5)


def test_the_posture_cost_is_for_overturning_and_jumping():
    upright, overturned = np.array([1, 0, 0, 0]), np.array([0, 1, 0, 0])
    poses = [(0.6, upright), (4.6, upright), (0.3, overturned), (0.9, upright), (1.5, upright)]
    obs = np.stack([make_ant_observation((0, 0, z), quaternion) for z, quaternion in poses])
    costs = jax.jit(ant_features.compute_posture_cost)(obs)
    np.testing.assert_allclose(costs, [0, 0, 0.5, 0.25, 0.5], atol=1e-6)


def test_the_efficient_navigation_manager_sees_positions_in_cells_and_no_legs():
    obs = make_ant_observation((8, 16, 4), np.array([0, 1, 0, 0]), velocity=(1, -2))[:32]
    obs[29:] = 0.25, 0, 24
    features = jax.jit(EFFICIENT_RECIPES["ant_push"].encode_manager_input)(obs)
    assert features.tolist() == [1, 2, 0.5, -1, 0.5, -1, 0.25, -1, 1]


def test_novelty_is_the_distance_to_the_nearest_other_state_in_goal_units():
    goals = dataclasses.replace(PLANE, unit=0.5)
    obs = jnp.array([[0.0, 0, 9], [3, 4, -9], [3, 5, 0]])
    np.testing.assert_allclose(batches.compute_novelty(goals, obs), [10, 2, 2], rtol=1e-5)


@pytest.mark.parametrize(("step", "bonus"), [(0, 20), (75, 5), (200, 0)])
def test_the_novelty_bonus_decays_linearly_to_zero(step, bonus, monkeypatch):
    class NoveltyHIRO(HIRO):
        def recipe(self, setting):
            return Recipe(PLANE, standardises=False, novelty_weight=2, novelty_steps=100)

    monkeypatch.setattr(batches, "compute_novelty", lambda goals, obs: obs[:, 0])
    agent, setting = NoveltyHIRO(correction=False), make_setting(2, 2, stage="finetune")
    replay = Replay.empty(1, make_line_episode(10)).add(make_line_episode(10))
    batch = agent.sample_manager_batch(agent.init(KEY, setting), KEY, replay, setting, step)
    np.testing.assert_allclose(batch.reward, 4.5 + bonus)  # The segment ends at x = 10.


@pytest.mark.parametrize(("episode_count", "expected"), [(2, [0, 1]), (7, [2, 3, 4, 5, 6])])
def test_demonstrations_are_segment_starts_of_the_episodes_that_ended_best(episode_count, expected):
    replay = Replay.empty(8, make_line_episode(120))
    for index in range(episode_count):  # A later episode ends better, but has a lower return.
        reward = jnp.where(jnp.arange(120) < 20, -100.0 * index, index - 10.0)
        replay = replay.add(make_line_episode(120, target=(index, 0.0)).replace(reward=reward))
    steps = batches.sample_best_segments(KEY, replay, 500, 10)
    assert np.unique(steps.carry.target[:, 0, 0]).tolist() == expected
    assert np.unique(steps.obs[:, 0, 0]).tolist() == list(range(0, 120, 10))


def test_the_actor_imitates_demonstrations():
    td3 = TD3(0.9, 0.1, 0.2, 0.25, actor_rate_share=1.0, imitation_weight=10.0)
    obs, action = jnp.eye(2), jnp.array([[0.5], [-0.5]])
    batch, demonstrations = make_batch(obs, action, obs), Demonstrations(obs, action)
    td3_state = jax.lax.fori_loop(
        0,
        600,
        lambda _, td3_state: td3.update(td3_state, batch, KEY, demonstrations)[0],
        td3.init(KEY, 2, 1, make_setting()),
    )
    np.testing.assert_allclose(td3_state.compute_action(obs), action, atol=0.02)


@pytest.mark.parametrize(("domain", "obs_dim"), [("ant_gather", 50), ("ant_fall", 33)])
def test_the_efficient_preset_limits_the_width_and_its_update_traces(domain, obs_dim):
    agent = HIRO(preset="efficient")
    setting = make_setting(obs_dim, 8, domain=domain, stage="finetune", hidden_dim=300)
    compiled = CompiledAgent(agent, setting)
    state, replay = jax.eval_shape(compiled.init, 1), jax.eval_shape(compiled.make_replay)
    _, metrics = jax.eval_shape(
        lambda *args: agent.update(*args, make_context(setting, 0)), state, KEY, replay
    )
    assert state.worker.actor.params["MLP_0"]["fc0"]["kernel"].shape == (28, 128)
    assert {"worker/loss", "manager/loss"} <= metrics.keys()


def test_the_efficient_preset_rejects_other_domains():
    with pytest.raises(ValueError, match=r"preset=efficient is for ant_maze.*not walker"):
        HIRO(preset="efficient").validate(make_setting(domain="walker"))


def test_the_novelty_bonus_rejects_a_batch_without_neighbours():
    with pytest.raises(ValueError, match="batch_size of at least 2"):
        HIRO(preset="efficient").validate(make_setting(domain="ant_push", batch_size=1))


def test_td3_targets_the_minimum_of_its_target_critics_and_delays_its_actor():
    td3 = TD3(0.9, noise_std=0.1, smoothing_std=0.2, target_rate=0.25, actor_rate_share=1.0)
    td3_state = td3.init(KEY, 2, 1, make_setting())
    target_params = jax.tree.map(jnp.zeros_like, td3_state.critics.params)
    target_params["Dense_2"]["bias"], target_params["Dense_5"]["bias"] = (
        jnp.array([7.0]),
        jnp.array([4.0]),
    )
    td3_state = td3_state.replace(critics=td3_state.critics.replace(memory=target_params))
    obs = np.ones((2, 2))
    batch = make_batch(obs, obs[:, :1], obs, reward=[1, 2], discount=[0.5, 0])
    assert td3.compute_td_target(td3_state, batch, np.zeros((2, 1))).tolist() == [3, 2]

    update = jax.jit(lambda td3_state: td3.update(td3_state, batch, KEY)[0])
    once = update(td3_state)
    twice = update(once)
    assert trees_equal(once.actor, td3_state.actor) and trees_equal(
        once.critics.memory, target_params
    )
    assert not trees_equal(twice.actor.params, td3_state.actor.params)
    now = twice.critics.params["Dense_5"]["bias"]
    assert twice.critics.memory["Dense_5"]["bias"] == pytest.approx(0.75 * 4 + 0.25 * now)


def test_a_pretrained_worker_reaches_targets_and_a_frozen_one_stays_as_it_is():
    loop = make_point_loop(PointHIRO(), Point(), 500)
    loop.run_until_step(4000)
    for target in ([0.7, -0.5], [-0.3, 0.6]):
        env = Point()
        obs = env.reset().observation
        for _ in range(15):
            action = PointHIRO().compute_worker_action(
                loop.state, Recipe(SQUARE), obs, jnp.array(target)
            )
            obs = env.step(np.asarray(action)).observation
        assert obs.tolist() == pytest.approx(target, abs=0.15)

    finetuning_loop = make_point_loop(
        PointHIRO(frozen_worker=True), Point(lambda p, _: p[0]), stage="finetune", pretrained=True
    )
    finetuning_loop.state = finetuning_loop.compiled.transfer(finetuning_loop.state, loop.state)
    finetuning_loop.run_until_step(4000)
    assert trees_equal(finetuning_loop.state.worker, loop.state.worker)
    assert finetuning_loop.evaluate(Point(lambda p, _: p[0]), 1)[0] > 35  # At most 48
    random_target = np.diff(finetuning_loop.replay.episodes.carry.target[:80], axis=1).any(
        axis=(0, 2)
    )
    assert np.flatnonzero(random_target).tolist() == [9, 19, 29, 39]
