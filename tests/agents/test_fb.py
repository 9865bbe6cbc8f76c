"""Forward-backward: one update against the released code's (tests/data/README.md), and its idea."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict, unflatten_dict

from tests import DATA
from tests.support import make_batch, make_context, make_setting
from urlb.agents.methods.fb import FB
from urlb.agents.replay import Replay, Trajectory

AGENT = FB(skill_dim=5, center_rewards=False)
SETTING = make_setting(zero_shot=True, stage="finetune")
KEY = jax.random.key(0)
VECTOR = dict(np.load(DATA / "fb_update.npz"))


def get_params(prefix):
    arrays = {k.removeprefix(prefix): v for k, v in VECTOR.items() if k.startswith(prefix)}
    return unflatten_dict(arrays, sep="/")


def assert_close(actual, expected):
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, 2e-5, 2e-5), actual, expected)


@pytest.fixture(scope="module")
def state():
    shapes = jax.eval_shape(lambda: AGENT.init(KEY, SETTING))
    zeros = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    model = zeros.model.replace(
        params=get_params("params/model/"), memory=get_params("target/model/")
    )
    assert flatten_dict(model.params).keys() == flatten_dict(shapes.model.params).keys()
    return zeros.replace(actor=zeros.actor.replace(params=get_params("params/actor/")), model=model)


def test_one_update_equals_the_released_code(state):
    arrays = [VECTOR[name] for name in ("obs", "action", "next_obs")]
    batch = make_batch(*arrays, discount=np.full(32, 0.98))
    state, metrics = jax.jit(AGENT.update_networks)(state, batch, VECTOR["skill"], VECTOR["noise"])
    for name in "model", "actor":
        assert_close(metrics[f"{name}/loss"], VECTOR[f"{name}/loss"])
        # After one step from zero, Adam's first moment is a tenth of the gradient.
        assert_close(getattr(state, name).opt_state[0].mu, get_params(f"moment/{name}/"))
    assert_close(state.model.memory, get_params("next_target/model/"))


def test_inference_equals_the_released_code_at_any_reward_scale(state):
    @jax.jit
    def infer_and_act(reward):
        carry = AGENT.infer_task(state, KEY, VECTOR["next_obs"], reward, SETTING)
        context = make_context(SETTING, 0, evaluating=True)
        return carry.skill, AGENT.act(state, carry, KEY, VECTOR["obs"][0], context)[0]

    for scale in 1, 1e-30:
        expected = VECTOR["inferred_skill"], VECTOR["inferred_action"]
        assert_close(infer_and_act(scale * VECTOR["reward"]), expected)
    assert not infer_and_act(0 * VECTOR["reward"])[0].any()


def test_a_constant_added_to_the_rewards_does_not_change_the_inferred_task(state):
    def infer_skill(agent, reward):
        infer_task = functools.partial(agent.infer_task, setting=SETTING)
        return jax.jit(infer_task)(state, KEY, VECTOR["next_obs"], reward).skill

    centered = VECTOR["reward"] - VECTOR["reward"].mean()
    assert_close(infer_skill(FB(skill_dim=5), centered + 1), infer_skill(AGENT, centered))


def test_one_reward_free_dataset_gives_policies_for_opposite_tasks():
    rng = np.random.default_rng(100)
    obs, action = rng.uniform(-1, 1, (2, 4000, 1, 1)).astype(np.float32)
    next_obs, ones = np.clip(obs + action / 2, -1, 1), np.ones((4000, 1), np.float32)
    lengths = np.ones(4000, np.int32)
    episodes = Trajectory(np.hstack([obs, next_obs]), action, 0 * ones, ones, (), lengths)
    replay = jax.device_put(Replay(episodes, np.zeros((4000, 2)), np.int32(4000)))
    agent = FB(skill_dim=2, target_rate=0.05)
    setting = make_setting(1, 1, discount=0.5, learning_rate=3e-3, embedding_dim=16)
    context, positions = make_context(setting, 0), jnp.array([[-0.3], [0.0], [0.3]])

    @jax.jit
    def train_and_act(key):
        state, _ = jax.lax.scan(
            lambda state, key: agent.update(state, key, replay, context),
            agent.init(key, setting),
            jax.random.split(key, 600),
        )

        def choose_actions(reward):
            carry = agent.infer_task(state, key, obs[:, 0], reward, setting)
            return agent.act(state, carry, key, positions, context)[0]

        return [choose_actions(jnp.maximum(sign * obs.ravel(), 0)) for sign in (-1, 1)]

    left, right = train_and_act(jax.random.key(100, impl="philox4x32"))
    assert left.max() < -0.5 and right.min() > 0.5
