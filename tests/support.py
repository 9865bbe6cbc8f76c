import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs

from tests.split_jit import SplitJit
from urlb.agents import Batch, Context, Schedule, Setting
from urlb.agents.ddpg import Carry
from urlb.benchmark.training.compiled_agent import CompiledAgent
from urlb.benchmark.training.environment_loop import EnvironmentLoop
from urlb.benchmark.training.evaluation import evaluate_policies
from urlb.benchmark.training.loader import load_agent
from urlb.tasks import Domain, Episodic, Task
from urlb.tasks.vector import EpisodicVector


def make_agent(name, **changes):
    return dataclasses.replace(load_agent(name).default, **changes)


URL_FAMILY = ["ddpg", "icm", "disagreement", "rnd", "apt", "proto", "smm", "diayn", "aps"]
URL_FAMILY += ["cic", "moss"]


def make_setting(obs_dim=7, action_dim=3, **changes):
    """The sizes of the reference's test vectors."""
    setting = Setting(
        domain="toy",
        obs_spec=specs.Array((obs_dim,), np.float32),
        action_spec=specs.BoundedArray((action_dim,), np.float32, -1, 1),
        episode_steps=1000,
        stage="pretrain",
        pretrained=False,
        total_steps=10_000,
        schedule=Schedule(warmup_steps=4000, block_steps=50, block_updates=25, replay_steps=10_000),
        hidden_dim=16,
        embedding_dim=6,
        batch_size=32,
        learning_rate=1e-2,
        n_step=3,
        discount=0.99,
    )
    return dataclasses.replace(setting, **changes)


def init_state(agent, key, setting):
    return SplitJit(jax.jit(lambda key: agent.init(key, setting)))(key)


def make_context(setting, step, episode_step=0, evaluating=False):
    return Context(setting, jnp.int32(step), jnp.int32(episode_step), evaluating)


def make_batch(obs, action, next_obs, skill=None, reward=None, discount=None):
    zeros = np.zeros(len(obs))
    arrays = [obs, action, zeros if reward is None else reward]
    arrays += [zeros if discount is None else discount, next_obs]
    skill = np.zeros((len(obs), 0)) if skill is None else skill
    return Batch(
        *(jnp.asarray(x, jnp.float32) for x in arrays), Carry(jnp.asarray(skill, "float32"))
    )


class Point(Episodic):
    """A point in a square that moves by a fifth of the action, and keeps a log of the actions."""

    def __init__(self, reward=lambda position, action: 0.0, steps=50):
        super().__init__(Task(Domain("point", 2, 2, steps), "", 1, Point), seed=0)
        self.actions = []
        self._reward = reward

    def begin(self):
        self._position = np.zeros(2)
        return self._position

    def advance(self, action):
        self.actions.append(action.copy())
        self._position = np.clip(self._position + action / 5, -1, 1)
        return self._position, self._reward(self._position, action), False


class SingleRunLoop(EnvironmentLoop):
    """One run, which raises the error that it fails with."""

    def __init__(self, compiled, env, seed):
        super().__init__(compiled, EpisodicVector([env]), [seed], [compiled.init(seed)])

    def run_until_step(self, step):
        super().run_until_step(step)
        return self._get_result(self.pop_metrics())

    def evaluate(self, env, episode_count):
        return self._get_result(evaluate_policies(self, EpisodicVector([env]), episode_count))

    def _get_result(self, results):
        if self.pool.failures:
            raise self.pool.failures[0].error
        return results[0]


def compile_point_agent(agent, warmup_steps=200, run_count=1, precision="float32", **changes):
    schedule = Schedule(warmup_steps, block_steps=50, block_updates=25, replay_steps=10_000)
    defaults = {"episode_steps": 50, "schedule": schedule, "hidden_dim": 32, "learning_rate": 3e-3}
    return CompiledAgent(agent, make_setting(2, 2, **defaults | changes), run_count, precision)


def make_point_loop(agent, env, warmup_steps=200, **changes):
    return SingleRunLoop(compile_point_agent(agent, warmup_steps, **changes), env, 100)


def trees_equal(first, second):
    return all(map(np.array_equal, jax.tree.leaves(first), jax.tree.leaves(second)))
