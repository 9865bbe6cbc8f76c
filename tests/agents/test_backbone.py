import jax
import numpy as np
import pytest

from tests.support import (
    Point,
    init_state,
    make_agent,
    make_context,
    make_point_loop,
    make_setting,
    trees_equal,
)
from urlb.agents import DDPG
from urlb.benchmark.config.selection import BUILT_IN_AGENTS
from urlb.benchmark.training.compiled_agent import CompiledAgent


def test_ddpg_finds_the_best_action_and_its_true_value():
    env = Point(lambda position, action: 1 - float(((action - [0.5, -0.3]) ** 2).sum()))
    loop = make_point_loop(DDPG(), env, 500, stage="finetune", n_step=1, discount=0.5)
    loop.run_until_step(5000)
    obs, no_skill = np.array([1, -1], np.float32), np.zeros(0)
    action = loop.state.actor(obs, no_skill)
    assert action.tolist() == pytest.approx([0.5, -0.3], abs=0.1)
    # Later actions carry noise N(0, 0.2^2) clipped at 0.3, whose mean square is 0.0311 an entry.
    later_reward = 1 - 2 * 0.0311
    for value in loop.state.critic(obs, no_skill, action):
        assert value == pytest.approx(1 + 0.5 * later_reward / (1 - 0.5), abs=0.07)


def test_layers_start_orthogonal_with_zero_biases():
    state = jax.jit(lambda k: DDPG().init(k, make_setting()))(jax.random.key(0))
    assert trees_equal(init_state(DDPG(), jax.random.key(0), make_setting()), state)  # `SplitJit`
    actor = state.actor.params
    wide, tall = actor["trunk"]["dense"], actor["head"]["fc1"]
    np.testing.assert_allclose(wide["kernel"] @ wide["kernel"].T, np.eye(7), atol=1e-5)
    np.testing.assert_allclose(tall["kernel"].T @ tall["kernel"], np.eye(3), atol=1e-5)
    assert not wide["bias"].any()


def test_warm_up_actions_are_uniform_and_later_ones_have_the_noise_std():
    env = Point()
    loop = make_point_loop(DDPG(), env, 2000, learning_rate=0.0)
    zeroed = jax.tree.map(np.zeros_like, loop.state.actor.params)
    loop.state = loop.state.replace(actor=loop.state.actor.replace(params=zeroed))
    loop.run_until_step(4000)
    fractions = np.histogram(env.actions[:2000], 4, (-1, 1))[0] / 4000
    assert fractions == pytest.approx([0.25] * 4, abs=0.03)
    assert np.std(env.actions[2000:]) == pytest.approx(0.2, abs=0.01)


def make_constant_state(agent, value):
    shapes = jax.eval_shape(lambda key: agent.init(key, make_setting()), jax.random.key(0))
    return jax.tree.map(lambda leaf: np.full(leaf.shape, value, leaf.dtype), shapes)


@pytest.mark.parametrize(
    ("name", "overrides", "transferred"),
    [
        ("cic", {}, {"trunk"}),
        ("cic", {"init_critic": False}, set()),
        ("aps", {}, {"trunk"}),
        ("proto", {}, {"trunk", "q1", "q2"}),
    ],
)
def test_fine_tuning_keeps_the_actor_the_model_and_part_of_the_critic(name, overrides, transferred):
    agent = make_agent(name, **overrides)
    initial, pretrained = make_constant_state(agent, 0), make_constant_state(agent, 1)
    state = agent.transfer(initial, pretrained)
    assert trees_equal(state.actor.params, pretrained.actor.params)
    assert trees_equal(state.model.params, pretrained.model.params)
    assert trees_equal(state.target_critic, initial.target_critic)
    for part, params in state.critic.params.items():
        assert trees_equal(
            params, (pretrained if part in transferred else initial).critic.params[part]
        )


@pytest.mark.parametrize("stage", ["pretrain", "finetune"])
@pytest.mark.parametrize("name", BUILT_IN_AGENTS)
def test_no_agent_reuses_a_key(name, stage):
    agent = make_agent(name)
    setting = make_setting(24, 6, domain="walker", stage=stage, pretrained=stage == "finetune")
    compiled = CompiledAgent(agent, setting)
    setting, obs = compiled.setting, np.zeros(24, np.float32)

    def call_methods(key, replay):
        keys, context = jax.random.split(key, 5), make_context(setting, 0)
        state = agent.init(keys[0], setting)
        carry = agent.begin_episode(state, agent.init_carry(setting), keys[1], obs, context)
        action, _ = agent.act(state, carry, keys[2], obs, context)
        state, metrics = agent.update(state, keys[3], replay, context)
        return action, metrics, agent.end_block(state, keys[4], replay, context)

    replay = jax.eval_shape(compiled.make_replay)
    with jax.debug_key_reuse(True):
        action, *_ = jax.eval_shape(jax.jit(call_methods), jax.random.key(0), replay)
    assert action.shape == (6,)
