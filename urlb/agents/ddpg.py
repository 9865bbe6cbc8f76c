"""DDPG, the backbone of every agent on the standard track."""

import dataclasses
import functools
import math
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import optax
from dm_env import specs
from flax import struct
from jax import Array

from urlb.agents.interface import Agent, Context, Metrics, prefix_metrics
from urlb.agents.learner import Learner, Params
from urlb.agents.networks.encoder import (
    IDENTITY,
    Encoder,
    encode_batch,
    random_shift,
    update_with_encoder,
)
from urlb.agents.networks.layers import Actor, Critic
from urlb.agents.replay import Batch, Replay
from urlb.agents.setting import Setting

ACTION_LIMIT = 1 - 1e-6


class State(struct.PyTreeNode):
    actor: Learner
    critic: Learner
    target_critic: Params
    model: Any
    """An `Explorer`'s intrinsic reward model."""
    encoder: Learner = IDENTITY
    inferred_skill: Array | None = None
    """[Z], for an agent that defines `infer_finetune_skill`. Zeros until that has been called."""


class Carry(struct.PyTreeNode):
    skill: Array  # [Z]
    search: Any = None
    """The sweep statistics [2, K]: the reward and the step count of each candidate skill."""


@dataclass(frozen=True)
class DDPG(Agent):
    """DDPG with twin critics and n-step returns, from scratch (URLB: Laskin et al., 2021)."""

    takes_pixels: ClassVar[bool] = True
    critic_trains_encoder: ClassVar[bool] = True
    """If not, `relabel` returns features rather than images."""

    noise_std: float = 0.2
    """Standard deviation of the noise on actions, both when exploring and in updates."""
    noise_clip: float = 0.3
    """Bound on that noise in updates."""
    target_rate: float = 0.01
    """The target critic's Polyak averaging rate (tau)."""

    @property
    def pretrains(self) -> bool:
        return False

    def validate(self, setting: Setting) -> None:
        if setting.discrete:
            raise ValueError("DDPG needs continuous actions")
        if self.noise_std < 0 or self.noise_clip < 0:
            raise ValueError("noise_std and noise_clip cannot be negative")
        if not 0 < self.target_rate <= 1:
            raise ValueError(f"target_rate must be in (0, 1], not {self.target_rate}")

    def init(self, key: Array, setting: Setting) -> State:
        actor_key, critic_key, model_key, encoder_key = jax.random.split(key, 4)
        encoder = self.init_encoder(encoder_key, setting)
        features = jax.eval_shape(encoder, setting.obs_spec.generate_value())
        # The model is built as if the features were a state.
        on_features = dataclasses.replace(setting, obs_spec=specs.Array(features.shape, "float32"))
        example = self.make_example_batch(on_features)
        inputs = example.obs, example.skill
        adam = optax.adam(setting.learning_rate)
        actor = Actor(setting.hidden_dim, setting.action_dim, setting.pixels)
        critic = Learner.create(
            critic_key, self.make_critic(setting), adam, *inputs, example.action
        )
        return State(
            actor=Learner.create(actor_key, actor, adam, *inputs),
            critic=critic,
            target_critic=critic.params,
            model=self.init_model(model_key, example, on_features),
            encoder=encoder,
        )

    def init_encoder(self, key: Array, setting: Setting) -> Learner:
        if not setting.pixels:
            return IDENTITY
        adam = optax.adam(setting.learning_rate)
        return Learner.create(key, Encoder(), adam, setting.obs_spec.generate_value())

    def make_example_batch(self, setting: Setting) -> Batch:
        """A batch of zeros, to initialise networks with."""
        obs, action = jnp.zeros(setting.obs_spec.shape), jnp.zeros(setting.action_dim)
        sample = Batch(obs, action, jnp.zeros(()), jnp.zeros(()), obs, self.init_carry(setting))
        return jax.tree.map(lambda x: jnp.broadcast_to(x, (setting.batch_size, *x.shape)), sample)

    def make_critic(self, setting: Setting) -> Critic:
        return Critic(setting.hidden_dim, pixels=setting.pixels)

    def init_model(self, key: Array, example: Batch, setting: Setting) -> Any:
        return None

    def init_carry(self, setting: Setting) -> Carry:
        return Carry(skill=jnp.zeros(0))

    def act(
        self, state: State, carry: Carry, key: Array, obs: Array, context: Context
    ) -> tuple[Array, Carry]:
        obs = state.encoder(obs)
        if context.evaluating:
            return state.actor(obs, carry.skill), carry
        skill_key, noise_key, warmup_key = jax.random.split(key, 3)
        carry = self.resample_skill(state, carry, skill_key, context)
        mean = state.actor(obs, carry.skill)
        noisy = clamp_action(mean + self.noise_std * jax.random.normal(noise_key, mean.shape))
        uniform = context.setting.sample_random_action(warmup_key)
        warmup = uniform if self.uses_random_warmup(context.setting) else mean
        return jnp.where(context.warming_up, warmup, noisy), carry

    def resample_skill(self, state: State, carry: Carry, key: Array, context: Context) -> Carry:
        """The carry that the next training action is chosen with."""
        return carry

    def uses_random_warmup(self, setting: Setting) -> bool:
        """Whether warm-up actions are uniform, rather than the policy's without noise."""
        return True

    def update(
        self, state: State, key: Array, replay: Replay, context: Context
    ) -> tuple[State, Metrics]:
        sample_key, relabel_key, noise_key = jax.random.split(key, 3)
        batch = self.sample(sample_key, replay, context.setting.batch_size, context.setting)
        state, batch, model_metrics = self.relabel(state, batch, relabel_key, context)
        if self.has_constant_skill(context.setting):
            batch = batch.replace(carry=Carry(batch.skill[0]))
        noise = sample_normal(noise_key, (2, *batch.action.shape))
        state, metrics = self.update_actor_critic(state, batch, noise)
        return state, {"batch/reward": batch.reward.mean(), **model_metrics, **metrics}

    def has_constant_skill(self, setting: Setting) -> bool:
        """Whether every step has the same skill, which a batch then holds once, as [Z]."""
        return False

    def sample(self, key: Array, replay: Replay, batch_size: int, setting: Setting) -> Batch:
        return replay.transitions(key, batch_size, setting.n_step, setting.discount)

    def relabel(
        self, state: State, batch: Batch, key: Array, context: Context
    ) -> tuple[State, Batch, Metrics]:
        """Returns the batch with the reward to learn from, and with its images augmented."""
        return state, random_shift(key, batch), {}

    def update_actor_critic(
        self, state: State, batch: Batch, noise: Array
    ) -> tuple[State, Metrics]:
        """Updates the critic, then the actor. `noise` [2, B, A] is standard normal."""
        critic, encoder, batch, critic_metrics = update_with_encoder(
            state.critic,
            state.encoder if self.critic_trains_encoder else IDENTITY,
            functools.partial(encode_batch, batch=batch),
            lambda critic, features: self.critic_loss(critic, state, features, noise[0]),
        )
        if self.critic_trains_encoder:
            state = state.replace(encoder=encoder)
        actor, actor_metrics = state.actor.descend(
            lambda actor: self.actor_loss(actor, critic, batch, noise[1])
        )
        target = optax.incremental_update(critic.params, state.target_critic, self.target_rate)
        metrics = prefix_metrics("critic", critic_metrics) | prefix_metrics("actor", actor_metrics)
        return state.replace(actor=actor, critic=critic, target_critic=target), metrics

    def critic_loss(
        self, critic: Learner, state: State, batch: Batch, noise: Array
    ) -> tuple[Array, Metrics]:
        next_value = self.compute_next_value(critic, state, batch, noise)  # [B]
        assert batch.reward.shape == batch.discount.shape == next_value.shape
        target = batch.reward + batch.discount * next_value
        q1, q2 = critic(batch.obs, batch.skill, batch.action)
        return ((q1 - target) ** 2 + (q2 - target) ** 2).mean(), {"target": target.mean()}

    def compute_next_value(
        self, critic: Learner, state: State, batch: Batch, noise: Array
    ) -> Array:
        """min(Q1', Q2')(s', pi(s')), from the target critic. There is no target actor."""
        next_action = self.add_clipped_noise(state.actor(batch.next_obs, batch.skill), noise)
        target_critic = critic.replace(params=state.target_critic)
        return jnp.minimum(*target_critic(batch.next_obs, batch.skill, next_action))

    def actor_loss(
        self, actor: Learner, critic: Learner, batch: Batch, noise: Array
    ) -> tuple[Array, Metrics]:
        action = self.add_clipped_noise(actor(batch.obs, batch.skill), noise)
        return -jnp.minimum(*critic(batch.obs, batch.skill, action)).mean(), {}

    def add_clipped_noise(self, mean: Array, noise: Array) -> Array:
        return perturb_action(mean, self.noise_std * noise, self.noise_clip)


def sample_normal(key: Array, shape: tuple[int, ...]) -> Array:
    """Samples one vector, since a CPU does not vectorise along an axis as short as an action."""
    return jax.lax.optimization_barrier(jax.random.normal(key, (math.prod(shape),))).reshape(shape)


def perturb_action(mean: Array, noise: Array, noise_clip: float) -> Array:
    """A noisy action whose gradient passes the clamp as if it were not there."""
    action = mean + jnp.clip(noise, -noise_clip, noise_clip)
    return action + jax.lax.stop_gradient(clamp_action(action) - action)


def clamp_action(action: Array) -> Array:
    return jnp.clip(action, -ACTION_LIMIT, ACTION_LIMIT)
