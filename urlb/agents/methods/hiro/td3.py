"""TD3 (Fujimoto et al., 2018) with HIRO's networks. Actions lie in [-1, 1]."""

from dataclasses import dataclass
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jax import Array

from urlb.agents import MLP, Batch, Learner, Metrics, Params, Setting
from urlb.agents.networks.layers import Dense


def _make_output_layer(width: int) -> nn.Dense:
    def init_uniform(key: Array, shape: tuple[int, ...], dtype: jnp.dtype) -> Array:
        return jax.random.uniform(key, shape, dtype, -0.003, 0.003)

    return nn.Dense(width, kernel_init=init_uniform)


class Actor(nn.Module):
    """Returns the action before its tanh."""

    hidden_dim: int
    action_dim: int

    @nn.compact
    def __call__(self, obs: Array) -> Array:
        return _make_output_layer(self.action_dim)(
            nn.relu(MLP((self.hidden_dim, self.hidden_dim))(obs))
        )


class Critics(nn.Module):
    """Two separate critics, in which the action enters both layers."""

    hidden_dim: int

    @nn.compact
    def __call__(self, obs: Array, action: Array) -> list[Array]:
        values = []
        for _ in range(2):
            x = obs
            for _ in range(2):
                x = nn.relu(
                    Dense(self.hidden_dim, hidden=True)(jnp.concatenate([x, action], axis=-1))
                )
            values.append(_make_output_layer(1)(x).squeeze(-1))  # [B]
        return values


class Demonstrations(NamedTuple):
    """Stored actions for the actor to imitate."""

    obs: Array
    action: Array


class TD3State(struct.PyTreeNode):
    """What one level of the hierarchy has learned. Each learner's memory is its target copy."""

    actor: Learner
    critics: Learner
    updates: Array

    def compute_action(self, obs: Array) -> Array:
        return jnp.tanh(self.actor(obs))


@dataclass(frozen=True)
class TD3:
    discount: float
    noise_std: float | tuple[float, ...]
    """Of exploration, in each dimension of the action."""
    smoothing_std: float | tuple[float, ...]
    """Of the noise on target actions, which is clipped at 2.5 times this."""
    target_rate: float
    actor_rate_share: float
    """The actor's learning rate over the critics', which is the protocol's."""
    saturation_penalty: float = 0.0
    """Weight of the squared action before its tanh."""
    max_hidden_dim: int | None = None
    """An upper limit on the protocol's `hidden_dim`."""
    imitation_weight: float = 0.0
    """Weight of the actor's squared distance from demonstrated actions."""

    def init(self, key: Array, obs_dim: int, action_dim: int, setting: Setting) -> TD3State:
        actor_key, critic_key = jax.random.split(key)
        obs, action, rate = jnp.zeros(obs_dim), jnp.zeros(action_dim), setting.learning_rate
        actor_adam = optax.adam(self.actor_rate_share * rate)
        hidden_dim = min(setting.hidden_dim, self.max_hidden_dim or setting.hidden_dim)
        actor = Learner.create(actor_key, Actor(hidden_dim, action_dim), actor_adam, obs)
        critics = Learner.create(critic_key, Critics(hidden_dim), optax.adam(rate), obs, action)
        actor, critics = (net.replace(memory=net.params) for net in (actor, critics))
        return TD3State(actor, critics, jnp.int32(0))

    def add_exploration_noise(self, action: Array, key: Array) -> Array:
        noise = np.asarray(self.noise_std) * jax.random.normal(key, action.shape)
        return jnp.clip(action + noise, -1, 1)

    def compute_td_target(self, td3_state: TD3State, batch: Batch, noise: Array) -> Array:
        """y = R + D min(Q1', Q2')(s', pi'(s') + clipped noise), for standard normal `noise`."""
        action = jnp.tanh(_with_target_params(td3_state.actor)(batch.next_obs))
        action = jnp.clip(
            action + np.asarray(self.smoothing_std) * jnp.clip(noise, -2.5, 2.5), -1, 1
        )
        value = jnp.minimum(*_with_target_params(td3_state.critics)(batch.next_obs, action))
        assert batch.reward.shape == batch.discount.shape == value.shape
        return batch.reward + batch.discount * value

    def update(
        self,
        td3_state: TD3State,
        batch: Batch,
        key: Array,
        demonstrations: Demonstrations | None = None,
    ) -> tuple[TD3State, Metrics]:
        """Steps the critics, and on every second call the actor and the target copies."""
        target = self.compute_td_target(
            td3_state, batch, jax.random.normal(key, batch.action.shape)
        )

        def critic_loss(critics: Learner) -> tuple[Array, Metrics]:
            q1, q2 = critics(batch.obs, batch.action)
            return (optax.huber_loss(q1, target) + optax.huber_loss(q2, target)).mean(), {}

        critics, metrics = td3_state.critics.descend(critic_loss)
        td3_state = td3_state.replace(critics=critics, updates=td3_state.updates + 1)
        td3_state = jax.lax.cond(
            td3_state.updates % 2 == 0,
            lambda state: self._update_actor(state, batch.obs, demonstrations),
            lambda state: state,
            td3_state,
        )
        return td3_state, metrics | {"reward": batch.reward.mean(), "target": target.mean()}

    def _update_actor(
        self, td3_state: TD3State, obs: Array, demonstrations: Demonstrations | None
    ) -> TD3State:
        def loss(actor: Learner) -> tuple[Array, Metrics]:
            raw = actor(obs)
            value = td3_state.critics(obs, jnp.tanh(raw))[0]
            total = self.saturation_penalty * (raw**2).mean() - value.mean()
            if demonstrations is not None:
                error = jnp.tanh(actor(demonstrations.obs)) - demonstrations.action
                total += self.imitation_weight * (error**2).sum(axis=-1).mean()
            return total, {}

        def update_target(net: Learner) -> Learner:
            target_params: Params = optax.incremental_update(
                net.params, net.memory, self.target_rate
            )
            return net.replace(memory=target_params)

        return td3_state.replace(
            actor=update_target(td3_state.actor.descend(loss)[0]),
            critics=update_target(td3_state.critics),
        )


def _with_target_params(net: Learner) -> Learner:
    return net.replace(params=net.memory)
