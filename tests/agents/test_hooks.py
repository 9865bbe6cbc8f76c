"""The hooks that change how an explorer's model trains and how its skill is chosen."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from tests.support import (
    Point,
    SingleRunLoop,
    compile_point_agent,
    make_agent,
    make_context,
    make_point_loop,
    make_setting,
)
from urlb.agents import DiscreteSkillExplorer, Learner, Replay, Scalar
from urlb.agents.ddpg import Carry
from urlb.agents.interface import ContractError
from urlb.agents.replay import Trajectory
from urlb.benchmark.config.suites import SUITES
from urlb.benchmark.worker.track import list_open_reasons

KEY = jax.random.key(100)
SETTING = make_setting(1, 1, hidden_dim=2, batch_size=8, discount=0.5)


@dataclass(frozen=True)
class Probe(DiscreteSkillExplorer):
    """Each `fit` adds 1 to the model. The reward is s', and the memory counts its calls."""

    one_step_model: bool = False
    fits_per_update: int = 1
    skill_dim: int = 2

    def init_model(self, key, example, setting):
        return Learner.create(key, Scalar(), optax.sgd(1), memory=jnp.int32(0))

    def loss(self, model, batch, key):
        return -model(), {"step_count": (batch.next_obs - batch.obs).mean()}

    def reward(self, model, batch, key):
        return batch.next_obs[:, 0], model.memory + 1


def make_replay(length, terminated=False):
    """One episode, whose observation is its time."""
    episode = Trajectory(
        obs=np.arange(length + 1, dtype=np.float32)[:, None],
        action=np.zeros((length, 1), np.float32),
        reward=np.zeros(length, np.float32),
        discount=np.float32([1] * (length - 1) + [not terminated]),
        carry=Carry(np.zeros((length, 2), np.float32)),
        length=np.int32(length),
    )
    return jax.jit(lambda: Replay.empty(1, episode).add(episode))()


@pytest.mark.parametrize(
    ("terminated", "expected"),
    [
        # By start: s1 + s2 / 2 + s3 / 4, and the discount of the last observation's value.
        (False, {0: (2.75, 0.125), 1: (4.5, 0.125)}),
        (True, {0: (2.75, 0.125), 1: (4.5, 0), 2: (5, 0), 3: (4, 0)}),
    ],
)
def test_a_one_step_model_gives_the_critic_n_step_intrinsic_returns(terminated, expected):
    agent = Probe(one_step_model=True)

    @jax.jit
    def relabel_batch(replay):
        batch = agent.sample(KEY, replay, 64, SETTING)
        return agent.relabel(agent.init(KEY, SETTING), batch, KEY, make_context(SETTING, 0))

    state, batch, metrics = jax.device_get(relabel_batch(make_replay(4, terminated)))
    assert set(zip(batch.obs[:, 0], batch.reward, batch.discount, strict=True)) == {
        (start, *values) for start, values in expected.items()
    }
    assert (batch.next_obs == np.minimum(batch.obs + 3, 4)).all()
    assert (metrics["model/step_count"], state.model(), state.model.memory) == (1, 1, 3)


def test_each_fit_of_an_update_gets_a_new_batch():
    batches = []

    class Recorder(Probe):
        def fit(self, state, batch, key):
            jax.debug.callback(batches.append, batch)
            return super().fit(state, batch, key)

    agent = Recorder(fits_per_update=3)
    state, _ = jax.jit(
        lambda replay: agent.update(agent.init(KEY, SETTING), KEY, replay, make_context(SETTING, 0))
    )(make_replay(100))
    assert state.model() == 3
    jax.effects_barrier()
    assert len({np.asarray(batch.obs).tobytes() for batch in batches}) == 3
    assert all((batch.next_obs - batch.obs == SETTING.n_step).all() for batch in batches)


def test_a_fit_count_below_one_is_rejected():
    with pytest.raises(ValueError, match="fits_per_update must be between 1 and 1000, not 0"):
        Probe(fits_per_update=0).validate(SETTING)


@dataclass(frozen=True)
class InferringProbe(Probe):
    def finetune_skill(self, state, key, context):
        return jnp.array([-1.0, -1.0])

    def infer_finetune_skill(self, model, batch, key):
        return jnp.array([batch.reward.min(), batch.reward.max()])


def test_fine_tuning_infers_a_skill_once_and_holds_it_unless_it_is_zero():
    agent = InferringProbe(one_step_model=True, skill_steps=0)
    compiled = compile_point_agent(agent, 50, stage="finetune", episode_steps=40, hidden_dim=2)
    for early_reward, expected in (2.0, [2, 2]), (0.0, [-1, -1]):
        rewards = iter([early_reward] * 100 + [9.0] * 100)
        loop = SingleRunLoop(compiled, Point(lambda *_, rewards=rewards: next(rewards), 40), 100)
        loop.run_until_step(200)
        skills = np.asarray(loop.replay.episodes.carry.skill)[:5].reshape(200, 2)
        assert skills.tolist() == [[-1, -1]] * 100 + [expected] * 100
        context = make_context(compiled.setting, 200, evaluating=True)
        carry = agent.begin_episode(loop.state, Carry(np.zeros(2)), KEY, np.zeros(2), context)
        assert carry.skill.tolist() == expected


def test_an_inferred_skill_of_another_shape_is_rejected():
    agent, setting = InferringProbe(skill_dim=3), make_setting(1, 1, stage="finetune")
    state = jax.eval_shape(lambda: agent.init(KEY, setting))
    with pytest.raises(ContractError, match=r"`infer_finetune_skill` must .* \(3,\), not \(2,\)"):
        jax.eval_shape(
            lambda state: agent.end_block(state, KEY, make_replay(4), make_context(setting, 0)),
            state,
        )


def test_the_hooks_are_on_track_standard_and_another_critic_loss_is_not():
    suite = SUITES["smoke"]
    protocols = {suite.tasks[0].domain: suite.protocol}
    for agent in InferringProbe(one_step_model=True), make_agent("becl"), make_agent("metra"):
        assert list_open_reasons(agent, protocols) == []
    assert "it overrides `critic_loss`" in list_open_reasons(make_agent("cesd"), protocols)


def test_random_acts_uniformly_in_training_and_evaluation():
    env, evaluated = Point(), Point()
    loop = make_point_loop(make_agent("random"), env)
    loop.run_until_step(1000)
    loop.evaluate(evaluated, 20)
    for actions in env.actions, evaluated.actions:
        fractions = np.histogram(actions, 4, (-1, 1))[0] / 2000
        assert fractions == pytest.approx([0.25] * 4, abs=0.04)
