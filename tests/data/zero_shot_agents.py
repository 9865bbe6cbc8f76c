"""A zero-shot agent whose state and carry record what the harness has shown it."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp

from urlb.agents import Agent


@dataclass(frozen=True)
class Recorder(Agent):
    zero_shot_only: ClassVar[bool] = True

    def init(self, key, setting):
        return {"updates": jnp.zeros(()), "reward": jnp.zeros(()), "sample": jnp.zeros(3)}

    def init_carry(self, setting):
        return jnp.zeros(3)

    def update(self, state, key, replay, context):
        batch = replay.transitions(key, 1, 1, 1.0)
        return {
            "updates": state["updates"] + 1,
            "reward": state["reward"] + jnp.abs(replay.episodes.reward).sum(),
            "sample": jnp.array([batch.obs[0, 2], batch.action[0, 0], batch.next_obs[0, 2]]),
        }, {"episodes": replay.size, "noise": jax.random.uniform(key)}

    def infer_task(self, state, key, obs, reward, setting):
        """The sample count, and the mean position weighted by the reward."""
        position = reward @ obs[:, :2] / jnp.maximum(reward.sum(), 1e-3)
        return jnp.array([len(obs), *position])

    def observe(self, state, carry, outcome, context):
        """Any reward in an evaluation moves the goal, and so lowers the score."""
        return carry + outcome.reward

    def act(self, state, carry, key, obs, context):
        return jnp.clip(30 * (carry[1:] - obs[:2]) - 5 * obs[2:], -1, 1), carry
