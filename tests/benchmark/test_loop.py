"""The loop on toy environments, with an agent that only records its calls."""

import dataclasses
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dm_env import specs
from hypothesis import given
from hypothesis import strategies as st

from tests.support import Point, SingleRunLoop, make_point_loop, make_setting, trees_equal
from urlb.agents import DDPG, Agent, Schedule
from urlb.benchmark.config.suites import SUITES
from urlb.benchmark.training import settings
from urlb.benchmark.training.compiled_agent import CompiledAgent
from urlb.benchmark.training.step_buffer import Packer
from urlb.tasks import DOMAINS, Domain, Episodic, Task


@dataclass(frozen=True)
class RecordingAgent(Agent):
    def init(self, key, setting):
        return {"updates": 0, "blocks": 0, "first_step": 0, "first_filled": 0}

    def init_carry(self, setting):
        return {"total_reward": 0.0, "observed": 0, "endings": 0, "seen_step": -1, "at": (0, 0)}

    def act(self, state, carry, key, obs, context):
        spec = context.setting.action_spec
        action = jax.random.randint(key, spec.shape, 0, 2).astype(spec.dtype)
        return action, carry | {"at": (context.step, context.episode_step)}

    def observe(self, state, carry, outcome, context):
        return carry | {
            "total_reward": carry["total_reward"] + outcome.reward,
            "observed": carry["observed"] + 1,
            "endings": carry["endings"] + outcome.last,
            "seen_step": context.step,
        }

    def update(self, state, key, replay, context):
        first = state["updates"] == 0
        return state | {
            "updates": state["updates"] + 1,
            "first_step": jnp.where(first, context.step, state["first_step"]),
            "first_filled": jnp.where(first, replay.size, state["first_filled"]),
        }, {}

    def end_block(self, state, key, replay, context):
        return state | {"blocks": state["blocks"] + 1}


class Countdown(Episodic):
    """Discrete actions. Episodes terminate after 1, 2 and 3 steps; the fourth times out at 4."""

    episodes = 0

    def begin(self):
        self.episodes += 1
        return [self.episodes]

    def advance(self, action):
        self.action_spec().validate(action)
        return [self.episodes - self.steps], 1.0, self.steps == self.episodes < 4


def make_countdown(finished_episodes=0):
    env = Countdown(Task(Domain("countdown", 1, 2, 4, discrete=True), "", 1, Countdown), seed=0)
    env.episodes = finished_episodes
    return env


@pytest.mark.parametrize(
    ("protocol", "first_step", "steps", "updates"),
    [("lite", 4050, 10_000, 3_000), ("urlb", 4002, 10_000, 3_000)],
)
def test_every_two_steps_after_the_warm_up_have_an_update(protocol, first_step, steps, updates):
    setting = settings.make_setting(
        RecordingAgent(), SUITES[protocol].protocol, DOMAINS["walker"], "finetune"
    )
    env = Point(steps=1000)
    setting = dataclasses.replace(
        setting, obs_spec=env.observation_spec(), action_spec=env.action_spec()
    )
    compiled = CompiledAgent(RecordingAgent(), setting)
    loop = SingleRunLoop(compiled, env, 1)
    loop.run_until_step(steps)
    assert len(env.actions) == loop.get_carry()["observed"] == steps
    assert loop.state["updates"] == loop.updates == updates
    assert (loop.state["first_step"], loop.state["first_filled"]) == (first_step, 4)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        # URLB updates after choosing the action of each even step from the warm-up on.
        (Schedule(4, 2, 1, 8), [0, 0, 0, 0, 0, 1, 1, 2, 2, 3]),
        # No episode has ended at step 2, so the update must wait for the end of its block.
        (Schedule(2, 2, 1, 8), [0, 0, 0, 0, 1, 1, 2, 2, 3, 3]),
        (Schedule(0, 4, 1, 8), [0, 0, 0, 0, 1, 1, 1, 1, 2, 2]),
    ],
)
def test_each_action_is_chosen_after_the_updates_that_are_due(schedule, expected):
    class UpdateCounter(RecordingAgent):
        def act(self, state, carry, key, obs, context):
            return jnp.full(2, state["updates"] / 8, jnp.float32), carry

    env = Point(steps=4)
    loop = make_point_loop(UpdateCounter(), env, episode_steps=4, schedule=schedule)
    loop.run_until_step(10)
    assert [8 * action[0] for action in env.actions] == expected
    assert loop.state["first_filled"] == 1


@pytest.mark.parametrize(("stage", "seen"), [("pretrain", 0), ("finetune", 1)])
def test_only_fine_tuning_shows_the_agent_and_its_replay_the_reward(stage, seen):
    loop = make_point_loop(RecordingAgent(), Point(lambda *_: 1.0), stage=stage)
    assert loop.run_until_step(100)["train/return"] == 50
    assert loop.get_carry()["total_reward"] == loop.replay.episodes.reward.sum() == 100 * seen


def test_episodes_of_any_length_with_discrete_actions_are_stored_as_they_happened():
    env = make_countdown()
    setting = make_setting(
        1, action_spec=env.action_spec(), episode_steps=4, schedule=Schedule(4, 2, 1, 16)
    )
    compiled = CompiledAgent(RecordingAgent(), setting)
    loop = SingleRunLoop(compiled, env, 1)
    loop.run_until_step(10)
    stored = loop.replay.episodes
    assert stored.length.tolist() == [1, 2, 3, 4]
    assert stored.obs[2, :4, 0].tolist() == [3, 2, 1, 0]
    assert [stored.discount[n, n] for n in range(4)] == [0, 0, 0, 1]
    assert stored.action.dtype == np.int32 and set(stored.action.ravel().tolist()) == {0, 1}
    assert [part[2, :3].tolist() for part in stored.carry["at"]] == [[3, 4, 5], [0, 1, 2]]
    assert (loop.get_carry()["endings"], loop.get_carry()["seen_step"]) == (4, 9)


def test_an_agent_may_declare_its_own_schedule():
    class Eager(RecordingAgent):
        def schedule(self, setting):
            return Schedule(warmup_steps=50, block_steps=10, block_updates=7, replay_steps=100)

    loop = make_point_loop(Eager(), Point())
    loop.run_until_step(200)
    assert (loop.state["updates"], loop.state["blocks"], loop.replay.capacity) == (105, 15, 2)


def test_evaluating_in_mid_episode_changes_nothing_in_training():
    plain, evaluated = (
        make_point_loop(RecordingAgent(), Point(lambda *_: 1.0), stage="finetune") for _ in "ab"
    )
    plain.run_until_step(300)
    for step in range(0, 301, 30):
        evaluated.run_until_step(step)
        assert evaluated.evaluate(Point(lambda *_: 2.0), 2) == [100, 100]
    assert trees_equal(*((t.state, t.get_carry(), t.replay) for t in (plain, evaluated)))


def test_a_score_that_is_not_finite_fails_the_run():
    with pytest.raises(ArithmeticError, match="scored nan"):
        make_point_loop(RecordingAgent(), Point()).evaluate(Point(lambda *_: np.nan), 1)


def test_ddpg_rejects_discrete_actions():
    with pytest.raises(ValueError, match="continuous actions"):
        settings.validate_setting(DDPG(), make_setting(action_spec=specs.DiscreteArray(2)))


@given(st.integers(-(2**31), 2**31 - 1), st.floats(width=32), st.booleans())
def test_packing_keeps_every_bit(integer, real, flag):
    tree = np.int32(integer), np.float32([[real, 1]]), np.bool_(flag), np.uint32(integer % 2**32)
    packer = Packer(tree)
    for actual, expected in zip(packer.unpack(packer.pack(tree)), tree, strict=True):
        assert actual.dtype == expected.dtype and actual.shape == expected.shape
        assert actual.tobytes() == expected.tobytes()
