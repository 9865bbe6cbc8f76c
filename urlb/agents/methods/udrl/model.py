"""Supervised dynamics and reward models, whose rollouts are examples for return commands."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from urlb.agents import MLP, Learner, Metrics, Setting

FEATURE_LIMIT = 10.0
"""In standard deviations. Clipping keeps a diverging rollout finite."""
HUBER_DELTA = 0.3
"""Limits the gradient from impacts, which cannot be predicted accurately."""


class Rollouts(NamedTuple):
    features: Array  # [T, B, D]
    action: Array  # [T, B, A]; the policy's, without noise
    return_gradient: Array
    """[T, B, A]; of a rollout's return with respect to each of its actions."""
    mean_return: Array
    """The discounted sum of the T rewards, with no terminal value."""


class WorldModel(struct.PyTreeNode):
    """One model step spans `hold_steps` environment steps. Features are standardised."""

    dynamics: Learner
    """Maps features and the concatenated actions of a model step to the change in features."""
    reward: Learner
    """Maps features to the reward for reaching them."""
    hold_steps: int = struct.field(pytree_node=False)

    @classmethod
    def create(cls, key: Array, setting: Setting, feature_dim: int, hold_steps: int) -> Self:
        dynamics_key, reward_key = jax.random.split(key)
        features, actions = jnp.zeros(feature_dim), jnp.zeros(hold_steps * setting.action_dim)
        optimizer = optax.adam(setting.learning_rate)
        dynamics = MLP((3 * setting.hidden_dim // 2,) * 2 + (feature_dim,))
        reward = MLP((-(-setting.hidden_dim // 2),) * 2 + (1,))
        return cls(
            Learner.create(dynamics_key, dynamics, optimizer, features, actions),
            Learner.create(reward_key, reward, optimizer, features),
            hold_steps,
        )

    def update_dynamics(
        self, features: Array, actions: Array, next_features: Array
    ) -> tuple[Self, Metrics]:
        """`actions` [B, hold_steps, A] may differ from step to step."""

        def loss(dynamics: Learner) -> tuple[Array, Metrics]:
            predicted = features + dynamics(features, actions.reshape(len(actions), -1))
            return optax.huber_loss(predicted, next_features, delta=HUBER_DELTA).mean(), {}

        dynamics, metrics = self.dynamics.descend(loss)
        return self.replace(dynamics=dynamics), metrics

    def update_reward(self, next_features: Array, reward: Array) -> tuple[Self, Metrics]:
        learner, metrics = self.reward.descend(
            lambda network: (((network(next_features)[:, 0] - reward) ** 2).mean(), {})
        )
        return self.replace(reward=learner), metrics

    def roll_out(
        self, features: Array, policy: Callable[[Array], Array], noise: Array, discount: float
    ) -> Rollouts:
        """Follows `policy` plus `noise` [T, B, A] for T model steps from `features` [B, D]."""

        def predict_step(
            features: Array, inputs: tuple[Array, Array]
        ) -> tuple[Array, tuple[Array, Array, Array]]:
            step_noise, perturbation = inputs
            mean = policy(features)
            action = jnp.clip(mean + step_noise, -1, 1) + perturbation
            change = self.dynamics(features, jnp.tile(action, self.hold_steps))
            next_features = jnp.clip(features + change, -FEATURE_LIMIT, FEATURE_LIMIT)
            return next_features, (features, mean, next_features)

        def sum_returns(perturbation: Array) -> tuple[Array, tuple[Array, Array]]:
            _, outputs = jax.lax.scan(predict_step, features, (noise, perturbation))
            visited, mean, reached = outputs
            rewards = self.reward(reached.reshape(-1, reached.shape[-1])).reshape(len(noise), -1)
            return (discount ** jnp.arange(len(noise)) @ rewards).sum(), (visited, mean)

        (total, (visited, mean)), gradient = jax.value_and_grad(sum_returns, has_aux=True)(
            jnp.zeros_like(noise)
        )
        return Rollouts(visited, mean, gradient, total / len(features))
