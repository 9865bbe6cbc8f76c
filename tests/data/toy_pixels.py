"""A task that draws itself without OpenGL, and an agent that depends on its replay's images."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

import urlb
from urlb.agents import Agent
from urlb.tasks import Domain, Episodic, Task

LIT = set()


class Lamp(Episodic):
    def close(self):
        LIT.discard(self)

    def begin(self):
        LIT.add(self)
        self.level = self.random.uniform(-1, 1, 1)
        return self.level

    def advance(self, action):
        self.level = np.clip(self.level + action / 10, -1, 1)
        return self.level, self.level[0], False

    def render(self, size):
        return np.full((size, size, 3), 127 * (self.level + 1), np.uint8)


class Watcher(Agent):
    pretrains = False
    takes_pixels = True

    def init(self, key, setting):
        return jnp.zeros(1)

    def act(self, state, carry, key, obs, context):
        return jnp.sin(state + obs[0, 0, 0] + jax.random.normal(key)), carry

    def update(self, state, key, replay, context):
        batch = replay.transitions(key, 16, 2, 0.9)
        return state + (batch.obs[:, 0, 0] + batch.next_obs[:, 1, 1] / 7).mean(), {}


SUITE = urlb.Suite(
    [Task(Domain("lamp", 1, 1, 40), "", 40, Lamp).from_pixels()],
    dataclasses.replace(
        urlb.LITE,
        pretrain_frames=300,
        finetune_frames=300,
        warmup_frames=100,
        block_updates=1,
        hidden_dim=4,
        batch_size=2,
        replay_steps=80,
        eval_every_frames=0,
        score_episodes=1,
    ),
)
