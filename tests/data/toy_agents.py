"""Agents without networks, which compile at once, some of which violate the contract."""

import os
import signal
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from urlb.agents import Agent, finetune_only


@dataclass(frozen=True)
class RandomWalkAgent(Agent):
    rate: float = 0.01
    gain: float = finetune_only(1.0)
    limit: float = float("inf")
    failure: str = "none"
    """Applies on Walker only."""

    def init(self, key, setting):
        failure = self.failure if setting.domain == "walker" else "none"
        if failure == "raise":
            raise RuntimeError("[red]injected error")
        if failure == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if failure == "unseeded":
            return jnp.asarray(np.random.default_rng().normal(size=setting.action_dim))
        return jax.random.normal(key, (setting.action_dim,))

    def act(self, state, carry, key, obs, context):
        gain = 1 if context.setting.pretraining else self.gain
        return jnp.tanh(gain * state), carry

    def update(self, state, key, replay, context):
        state += self.rate * jax.random.normal(key, state.shape)
        if self.failure == "nan" and context.setting.domain == "walker":
            state = jnp.where(context.step > 1500, jnp.nan, state)
        return state, {"size": jnp.abs(state).mean()}


@dataclass(frozen=True)
class LearningAgent(RandomWalkAgent):
    """Its state depends on all that a checkpoint holds."""

    def init(self, key, setting):
        zeros = jnp.zeros(setting.action_dim)
        return {"bias": super().init(key, setting), "opt_state": zeros, "key": key}

    def init_carry(self, setting):
        return jnp.float32(0)

    def act(self, state, carry, key, obs, context):
        noise = jax.random.normal(key, state["bias"].shape)
        return jnp.tanh(state["bias"] + noise + obs[0] + carry), carry

    def observe(self, state, carry, outcome, context):
        return 0.9 * carry + 0.1 * outcome.reward

    def update(self, state, key, replay, context):
        batch = replay.transitions(key, 4, 2, 0.9)
        momentum = 0.9 * state["opt_state"] + batch.action[0] * jnp.tanh(batch.obs.mean())
        bias = 0.99 * state["bias"] + self.rate * momentum
        key = jax.random.fold_in(state["key"], 0)
        return {"bias": bias, "opt_state": momentum, "key": key}, {"draw": jax.random.uniform(key)}


class OutOfBoundsAgent(RandomWalkAgent):
    def act(self, state, carry, key, obs, context):  # out of bounds
        return 2 + jnp.abs(state), carry


class ShapeChangingAgent(RandomWalkAgent):
    def update(self, state, key, replay, context):  # changes shape
        return jnp.append(state, 0), {}


class UnsavedStateAgent(RandomWalkAgent):
    def init(self, key, setting):
        return {"opt_state": super().init(key, setting)}

    def act(self, state, carry, key, obs, context):
        return jnp.tanh(state["opt_state"]), carry

    def update(self, state, key, replay, context):
        return {"opt_state": state["opt_state"] + 0.01}, {}


class AbstractAgent(Agent):
    def init(self, key, setting):
        return ()


class UndecoratedAgent(RandomWalkAgent):
    rate: float = 0.5


@dataclass(frozen=True)
class MethodShadowingAgent(RandomWalkAgent):
    schedule: str = "linear"


@dataclass(frozen=True)
class CallableFieldAgent(RandomWalkAgent):
    squash: object = jnp.tanh


class NoAgent:
    pass
