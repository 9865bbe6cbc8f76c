import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from dm_env import specs

from tests.support import Point, make_context, make_point_loop, make_setting
from urlb.agents import Learner, Replay
from urlb.agents.goal_space import GoalSpace
from urlb.agents.methods.udrl import UDRL, ModelRollouts
from urlb.agents.methods.udrl.behaviour import BilinearBehaviour
from urlb.agents.methods.udrl.episodes import Episodes, TopEpisodeStatistics
from urlb.agents.methods.udrl.model import WorldModel
from urlb.agents.methods.udrl.segments import Segments
from urlb.agents.methods.udrl.selection import compute_best_target, compute_goal_preference
from urlb.agents.replay import Trajectory

KEY = jax.random.key(100)
SETTING = make_setting(4, action_spec=specs.DiscreteArray(3), stage="finetune", batch_size=128)
PAPER = Episodes(1.0, 1.0, replay_episodes=2, best_episodes=3, round_steps=1, round_updates=1)
POINT_GOALS = GoalSpace((0, 1), (-1, -1), (1, 1))


def make_udrl(generator):
    class FixedGeneratorUDRL(UDRL):
        def commander(self, setting):
            return generator

    return FixedGeneratorUDRL()


def make_episode(states, actions, rewards):
    """At most two steps among four one-hot states."""
    action, reward = (np.resize(np.array([*x, 0]), 2) for x in (actions, rewards))
    obs = np.eye(4)[np.resize(states, 3)]
    return Trajectory(obs, action, reward.astype(float), np.ones(2), (), np.int32(len(actions)))


def make_replay(capacity, *episodes, keeps="newest"):
    replay = Replay.empty(capacity, jax.tree.map(jnp.asarray, episodes[0]))
    for one in episodes:
        replay = replay.add(jax.tree.map(jnp.asarray, one), keeps)
    return replay


def make_four_state_replay():
    """s0 -a1, +2-> s1 -a3, -1-> s3, and s0 -a2, +1-> s2. Actions count from 0 here."""
    return make_replay(2, make_episode([0, 1, 3], [0, 2], [2, -1]), make_episode([0, 2], [1], [1]))


# (state, reward, horizon): action
TABLE = {(0, 2, 1): 0, (0, 1, 1): 1, (0, 1, 2): 0, (1, -1, 1): 2}


@pytest.mark.parametrize("trailing", [False, True])
def test_the_papers_example_gives_its_table(trailing):
    generator = dataclasses.replace(PAPER, trailing=trailing)
    _, (obs, command, action), _ = generator.sample_batch(
        TopEpisodeStatistics(0, 0, 0), KEY, make_four_state_replay(), SETTING
    )
    rows = np.stack([obs.argmax(axis=1), command.reward, command.horizon, action], axis=1)
    expected = {(*key, value) for key, value in TABLE.items() if not trailing or key != (0, 2, 1)}
    assert set(map(tuple, rows.tolist())) == expected


def test_the_behaviour_function_learns_the_papers_table():
    agent, replay = make_udrl(dataclasses.replace(PAPER, trailing=False)), make_four_state_replay()

    def step(state, key):
        return agent.update(state, key, replay, make_context(SETTING, 0))[0], None

    state = jax.jit(
        lambda: jax.lax.scan(step, agent.init(KEY, SETTING), jax.random.split(KEY, 200))[0]
    )()
    for (index, *command), action in TABLE.items():
        assert state.behaviour(np.eye(4)[index], np.float32(command)).mode() == action


def test_the_replay_keeps_the_best_episodes_and_commands_come_from_them():
    episodes = [make_episode([0, 1], [0], [reward]) for reward in (-5, -1, -9, -2)]
    assert sorted(make_replay(2, *episodes, keeps="best").returns.tolist()) == [-2, -1]

    long = make_episode([0, 1, 2], [0, 0], [4, 6])
    best = PAPER.update_statistics(
        None, make_replay(4, long, make_episode([0, 1], [0], [4]))
    )  # Two slots are empty.
    assert [float(x) for x in best] == [7, 3, 1.5]
    assert (
        PAPER.sample_command(best, KEY, None, make_context(SETTING, 0, evaluating=True)).reward == 7
    )
    sampled = jax.vmap(
        lambda key: PAPER.sample_command(best, key, None, make_context(SETTING, 0)).reward
    )(jax.random.split(KEY, 500))
    assert 7 <= sampled.min() < 7.1 and 9.9 < sampled.max() <= 10


def test_a_command_counts_down_to_a_horizon_of_one():
    command = PAPER.init_command().replace(reward=jnp.float32(5), horizon=jnp.float32(2))
    once = PAPER.update_command(command, 2.0)
    twice = PAPER.update_command(once, 4.0)
    assert [once.reward, once.horizon, twice.reward, twice.horizon] == [3, 1, -1, 1]


def test_whole_episode_commands_raise_the_return_with_continuous_actions():
    def env():
        return Point(lambda position, action: position[0], steps=10)

    generator = Episodes(
        0.3, 0.1, replay_episodes=50, best_episodes=10, round_steps=100, round_updates=50
    )
    loop = make_point_loop(
        make_udrl(generator), env(), stage="finetune", episode_steps=10, batch_size=64
    )
    loop.run_until_step(4000)
    assert np.mean(loop.evaluate(env(), 5)) > 5  # Random actions return 0, and the best 8.


def test_both_kinds_of_short_command_are_fulfilled():
    generator = Segments(POINT_GOALS, ambition=2.0, goal_share=0.2)
    env = Point(lambda position, action: (position[0] + 1) / 2)
    loop = make_point_loop(make_udrl(generator), env, 1000, stage="finetune", batch_size=128)
    loop.run_until_step(8000)

    def get_final_position(**command):
        env, command = (
            Point(),
            generator.init_command().replace(**{k: jnp.asarray(v) for k, v in command.items()}),
        )
        obs = env.reset().observation
        for _ in range(30):
            policy = loop.state.behaviour(*generator.make_inputs(loop.state.knows, obs, command))
            obs = env.step(np.asarray(policy.mode())).observation
        return obs.tolist()

    assert get_final_position(is_goal=True, target=[-0.5, 0.6], horizon=5.0) == pytest.approx(
        [-0.5, 0.6], abs=0.25
    )
    steps = float(generator.reward_steps)
    assert (
        get_final_position(reward=2.0, horizon=steps)[0]
        > 0.8
        > 0
        > get_final_position(reward=-2.0, horizon=steps)[0]
    )


def test_the_best_target_is_the_reward_weighted_mean_of_reached_goals():
    # Rewards -1, 0 and 1 rescale to 0, 1/2 and 1, so states 1, 2 and 3 weigh 0, 1/16 and 1.
    replay = make_replay(
        3, make_episode([0, 1, 2], [0, 0], [-1, 0]), make_episode([0, 3], [0], [1])
    )
    goals = GoalSpace((0, 1, 2, 3), (0,) * 4, (1,) * 4)
    compute_target = jax.jit(lambda replay: compute_best_target(replay, goals))
    assert compute_target(replay).tolist() == pytest.approx([0, 0, 1 / 17, 16 / 17])
    constant = replay.replace(episodes=replay.episodes.replace(reward=np.zeros((3, 2), "float32")))
    assert compute_target(constant).tolist() == pytest.approx([0, 1 / 3, 1 / 3, 1 / 3])


@pytest.mark.parametrize(
    ("is_goal", "returns", "expected"),
    [
        ([True], [5], False),  # Return commands are untried.
        ([True, False], [5, 4], True),
        ([True, False, False], [5, 0, 9.9], False),  # 9.9 / 1.95 = 5.08; the plain mean is 4.95.
        ([True, False, False], [5, 0, 9.6], True),  # 9.6 / 1.95 = 4.92
    ],
)
def test_the_command_type_with_the_higher_recent_return_is_preferred(is_goal, returns, expected):
    episodes = [
        make_episode([0, 1], [0], [reward]).replace(
            carry=PAPER.init_command().replace(is_goal=np.full(2, flag))
        )
        for flag, reward in zip(is_goal, returns, strict=True)
    ]
    assert compute_goal_preference(make_replay(3, *episodes)) == expected


def test_a_rollouts_return_gradient_includes_the_policys_feedback():
    # s' = s + a, a = -s / 2 and r = s'. From s = 1 the rewards are 1/2 and 1/4.
    model = WorldModel(lambda features, action: action, lambda features: features, hold_steps=1)
    rollouts = jax.jit(
        lambda: model.roll_out(jnp.ones((1, 1)), lambda s: -s / 2, jnp.zeros((2, 1, 1)), 0.8)
    )()
    assert rollouts.mean_return == pytest.approx(0.5 + 0.8 * 0.25)
    assert rollouts.action.ravel().tolist() == [-0.5, -0.25]
    assert rollouts.return_gradient.ravel().tolist() == pytest.approx([1 + 0.8 * 0.5, 0.8])


def test_the_return_behaviour_function_learns_to_raise_the_models_return():
    # s' = s + a and r = s'[0] - s'[1], so the best action is (1, -1) in every state.
    model = WorldModel(lambda features, action: action, lambda s: s[:, 0] - s[:, 1], hold_steps=1)
    generator, features = ModelRollouts(POINT_GOALS, rollout_holds=1), jnp.eye(2)

    def step(behaviour, key):
        return generator.update_return_behaviour(
            behaviour, model, key, features, make_setting(2, 2)
        )

    @jax.jit
    def train_and_predict(key):
        network = BilinearBehaviour(16, 2)
        behaviour = Learner.create(key, network, optax.adam(1e-2), features, jnp.zeros(1))
        behaviour = behaviour.replace(memory=behaviour.params)
        behaviour, _ = jax.lax.scan(step, behaviour, jax.random.split(key, 400))
        return behaviour(features, jnp.array([0.0, 1.0]))  # [state, command, A]

    # A command of 1 adds perturbation_std = 0.4 along the unit gradient (1, -1) / sqrt(2).
    expected = np.outer([1, 1 + 0.4 / np.sqrt(2)], [1, -1])
    actions = train_and_predict(jax.random.key(100, impl="philox4x32"))
    np.testing.assert_allclose(actions, [expected, expected], atol=0.1)
