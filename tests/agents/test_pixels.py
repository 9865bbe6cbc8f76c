"""The backbone from images: its convolutions, shifts and replay, and what trains its encoder."""

import dataclasses
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from dm_env import specs

from tests.support import (
    URL_FAMILY,
    make_agent,
    make_batch,
    make_context,
    make_setting,
    trees_equal,
)
from urlb.agents import DDPG, MLP, Explorer, Learner, Replay
from urlb.agents.networks import convolution, encoder
from urlb.agents.replay import Trajectory

KEY = jax.random.key(100)
BATCH_SIZE = 16
SHAPE = 17, 17, 9  # The encoder leaves 2 x 2 x 32 features of this.
PRETRAINING = make_setting(
    obs_spec=specs.Array(SHAPE, np.uint8), batch_size=BATCH_SIZE, action_repeat=2, hidden_dim=8
)
FINETUNING = dataclasses.replace(PRETRAINING, stage="finetune")


@dataclass(frozen=True)
class StateAutoencoder(Explorer):
    """Written for states: it sizes its model by the setting, and reads only s'."""

    def init_model(self, key, example, setting):
        network = MLP((4, setting.obs_dim))
        return Learner.create(key, network, optax.adam(setting.learning_rate), example.obs)

    def loss(self, model, batch, key):
        return self.reward(model, batch, key)[0].mean(), {}

    def reward(self, model, batch, key):
        return ((model(batch.next_obs) - batch.next_obs) ** 2).mean(axis=-1), None


def sample_images(seed, shape=(BATCH_SIZE, *SHAPE)):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def make_agent_state_and_batch(name):
    """Weights are sampled by NumPy, since compiling `init` would take most of the time."""
    agent, random = (
        StateAutoencoder() if name == "users" else make_agent(name),
        np.random.default_rng(0),
    )

    def fill(path, template):
        if "opt_state" in jax.tree_util.keystr(path) or template.ndim == 0:
            return np.zeros(template.shape, template.dtype)
        return random.normal(0, 0.1, template.shape).astype(template.dtype)

    state = jax.tree.map_with_path(fill, jax.eval_shape(lambda: agent.init(KEY, PRETRAINING)))
    skill = random.random((BATCH_SIZE, getattr(agent, "skill_dim", 0)))
    batch = make_batch(
        skill, random.uniform(-1, 1, (BATCH_SIZE, 3)), skill, skill, np.ones(BATCH_SIZE)
    )
    return (
        agent,
        state,
        batch.replace(
            obs=sample_images(1), next_obs=sample_images(2), discount=np.ones(BATCH_SIZE)
        ),
    )


def test_the_cpus_convolutions_and_their_gradients_match_xla():
    random = np.random.default_rng(0)
    layers = [(random.normal(0, 0.2, (3, 3, c, 4)), random.normal(0, 0.1, 4)) for c in (9, 4, 4)]

    def compute_outputs(convolve):
        def loss(layers):
            features = convolve((2, 1, 1), layers, sample_images(0, (6, 18, 16, 9)))
            return jnp.sin(features).sum(), features

        return jax.tree.leaves(jax.jit(jax.grad(loss, has_aux=True))(layers))

    im2col_outputs, xla_outputs = (
        compute_outputs(convolution.conv_im2col),
        compute_outputs(convolution.conv_xla),
    )
    assert im2col_outputs[-1].shape == (6, 4, 4, 3) and np.count_nonzero(im2col_outputs[-1]) > 50
    for actual, expected_value in zip(im2col_outputs, xla_outputs, strict=True):
        np.testing.assert_allclose(actual, expected_value, rtol=1e-4, atol=1e-4)


def test_the_networks_have_urlbs_sizes():
    setting = make_setting(obs_spec=specs.Array((84, 84, 9), np.uint8), hidden_dim=1024)
    state = jax.eval_shape(lambda: DDPG().init(KEY, setting))
    sizes = [
        sum(leaf.size for leaf in jax.tree.leaves(net.params))
        for net in (state.encoder, state.actor, state.critic)
    ]
    trunk, middle = 39_201 * 50 + 2 * 50, 1025 * 1024
    assert sizes == [
        (9 * 9 + 1) * 32 + 3 * (9 * 32 + 1) * 32,
        trunk + 51 * 1024 + middle + 1025 * 3,
        trunk + 2 * (54 * 1024 + middle + 1025),
    ]


def test_each_image_is_shifted_by_its_own_offset_with_its_edges_repeated():
    image = sample_images(0, SHAPE)
    padded = np.pad(image, [(4, 4), (4, 4), (0, 0)], "edge")
    offset_of = {
        padded[y : y + 17, x : x + 17].tobytes(): (y, x) for y in range(9) for x in range(9)
    }
    many = np.broadcast_to(image, (800, *SHAPE))
    batch = encoder.random_shift(
        KEY, make_batch(*[np.zeros((800, 1))] * 3).replace(obs=many, next_obs=many)
    )
    first, second = (
        [offset_of[x.tobytes()] for x in np.asarray(o)] for o in (batch.obs, batch.next_obs)
    )
    assert len(set(first)) == len(set(second)) == 81
    assert sum(a == b for a, b in zip(first, second, strict=True)) < 30  # 10 by chance


def test_a_replay_stores_each_frame_once_and_no_stack_crosses_an_episode():
    def make_episode(number, length):  # Each pixel is 10 times its episode plus its time.
        stacks = [[10 * number + max(time - age, 0) for age in (2, 1, 0)] for time in range(6)]
        obs = np.repeat(np.uint8(stacks), 3, axis=1).reshape(6, 1, 1, 9)
        return Trajectory(obs, *[jnp.ones(5)] * 3, (), jnp.int32(length))

    replay = Replay.empty(2, make_episode(0, 5))
    for number, length in (1, 5), (2, 4), (3, 5):
        replay = replay.add(make_episode(number, length))
    assert (replay.frames.stored.dtype, replay.frames.stored.nbytes) == (np.uint8, 2 * 6 * 3)
    assert replay.episodes.obs.size == 0
    batch = replay.transitions(KEY, 200, 3, 0.9)
    pairs = np.concatenate([batch.obs, batch.next_obs], axis=-1)[:, 0, 0, ::3]
    assert np.unique(pairs, axis=0).tolist() == [
        [20, 20, 20, 21, 22, 23],
        [20, 20, 21, 22, 23, 24],
        [30, 30, 30, 31, 32, 33],
        [30, 30, 31, 32, 33, 34],
        [30, 31, 32, 33, 34, 35],
    ]


def list_used_arguments(function, *arguments):
    """For each argument, whether the function's value is computed from it."""
    jaxpr = jax.make_jaxpr(function)(*arguments).jaxpr
    used = jax.interpreters.partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[1]
    return [
        any(jax.tree.leaves(leaves)) for leaves in jax.tree.structure(arguments).unflatten(used)
    ]


@pytest.mark.parametrize("name", URL_FAMILY)
def test_only_the_intended_loss_trains_the_encoder(name, monkeypatch):
    agent, state, batch = make_agent_state_and_batch(name)
    monkeypatch.setattr(DDPG, "sample", lambda *_: batch)

    def list_dependencies(setting):
        def stepped(actor, critic, model):
            before = state.replace(actor=actor, critic=critic, model=model)
            return agent.update(before, KEY, None, make_context(setting, 0))[0].encoder

        return list_used_arguments(stepped, state.actor, state.critic, state.model)

    if name == "ddpg":  # The critic's target holds the actor's next action.
        assert list_dependencies(FINETUNING) == [True, True, False]
    else:
        assert list_dependencies(PRETRAINING) == [False, False, True]
        assert list_dependencies(FINETUNING) == [False, False, False]


@pytest.mark.parametrize("name", [*URL_FAMILY, "users"])
def test_the_encoder_is_trained_through_the_observation_that_urlb_uses(name):
    agent, state, batch = make_agent_state_and_batch(name)
    side = "next_obs" if name in ("diayn", "aps", "users") else "obs"
    # A black image meets the first kernel with zeros, and so gives it no gradient.
    batch = batch.replace(obs=batch.obs / 255, next_obs=batch.next_obs / 255)

    @jax.jit
    def updates_encoder(batch):
        if name == "ddpg":
            stepped = agent.update_actor_critic(state, batch, jnp.zeros((2, BATCH_SIZE, 3)))[0]
        else:
            stepped = agent.fit(state, batch, KEY)[0]
        return (stepped.encoder.params["kernel0"] != state.encoder.params["kernel0"]).any()

    black = np.zeros((BATCH_SIZE, *SHAPE), np.float32)
    other = "obs" if side == "next_obs" else "next_obs"
    assert updates_encoder(batch.replace(**{other: black}))
    assert not updates_encoder(batch.replace(**{side: black}))


def test_smms_discriminator_does_not_train_the_encoder():
    agent, state, batch = make_agent_state_and_batch("smm")
    features = jax.tree.map(
        jnp.ones_like, jax.eval_shape(encoder.encode_batch, state.encoder, batch)
    )

    def compute_gradient(part):
        loss = lambda obs: agent.loss(state.model, features.replace(obs=obs), KEY)[1][part]  # noqa: E731
        return jax.jit(jax.grad(loss))(features.obs)

    assert compute_gradient("vae_loss").any() and not compute_gradient("discriminator_loss").any()


def test_protos_target_encoder_is_averaged_and_rnds_is_frozen():
    for name, rate in ("proto", 0.05), ("rnd", 0):
        agent, state, batch = make_agent_state_and_batch(name)
        after = jax.jit(agent.fit)(state, batch, KEY)[0].encoder
        expected_value = (1 - rate) * state.encoder.memory["kernel1"] + rate * after.params[
            "kernel1"
        ]
        np.testing.assert_allclose(after.memory["kernel1"], expected_value, atol=1e-6)


def test_fine_tuning_starts_from_the_pretrained_encoder():
    agent, pretrained, _ = make_agent_state_and_batch("icm")
    initial = jax.tree.map(np.zeros_like, pretrained)
    state = agent.transfer(initial, pretrained)
    assert trees_equal(state.encoder, pretrained.encoder) and trees_equal(
        state.target_critic, initial.target_critic
    )
