"""A run that diverges names the first quantity that was not finite."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import optax
import pytest

from tests.data.toy_agents import RandomWalkAgent
from tests.support import Point, SingleRunLoop, compile_point_agent
from urlb.agents import DiscreteSkillExplorer, Learner, Scalar
from urlb.benchmark.training.failures import DivergenceError

FAULTS = "none", "loss", "gradient", "reward", "infinite reward", "metric"


@dataclass(frozen=True)
class FaultyExplorer(DiscreteSkillExplorer):
    """Its fault starts mid-block. The memory selects it, so that all faults share one program."""

    def init_model(self, key, example, setting):
        memory = {"count": jnp.int32(0), "fault": jnp.int32(0), "mean": jnp.float32(0)}
        return Learner.create(key, Scalar(), optax.sgd(0.01), memory=memory)

    def has_fault(self, model, name):
        return (model.memory["fault"] == FAULTS.index(name)) & (model.memory["count"] >= 30)

    def loss(self, model, batch, key):
        loss = jnp.sqrt(0 * model() + ~self.has_fault(model, "gradient"))
        loss += jnp.where(self.has_fault(model, "loss"), jnp.nan, 0)
        return loss, {"extra": jnp.where(self.has_fault(model, "metric"), jnp.nan, 0)}

    def reward(self, model, batch, key):
        reward = batch.obs[:, 0] + model()
        reward += jnp.where(self.has_fault(model, "reward"), jnp.nan, 0)
        reward += jnp.where(self.has_fault(model, "infinite reward"), jnp.inf, 0)
        return reward, model.memory | {"count": model.memory["count"] + 1, "mean": reward.mean()}

    def infer_finetune_skill(self, model, batch, key):
        return jnp.full(self.skill_dim, jnp.nan)


class MemoryReadingExplorer(FaultyExplorer):
    def loss(self, model, batch, key):
        return (model() - model.memory["mean"]) ** 2, {}


def run_until_failure(loop):
    with pytest.raises(DivergenceError) as caught:
        loop.run_until_step(200)
    return caught.value


def make_faulty_loop(compiled, fault):
    loop = SingleRunLoop(compiled, Point(), 100)
    loop.state.model.memory["fault"] = jnp.int32(FAULTS.index(fault))
    return loop


def test_pretraining_names_the_quantity_and_its_method():
    agent = FaultyExplorer()
    compiled = compile_point_agent(agent, 50, hidden_dim=2)
    for fault, message, method in (
        ("loss", "the model's loss from `loss` is NaN", agent.loss),
        ("gradient", "the gradient of the model's loss from `loss` is NaN", agent.loss),
        ("reward", "the intrinsic reward from `reward` is NaN", agent.reward),
        ("infinite reward", "the intrinsic reward from `reward` is infinite", agent.reward),
        ("metric", "the metric model/extra from `update` is NaN", agent.update),
    ):
        error = run_until_failure(make_faulty_loop(compiled, fault))
        assert (str(error), error.method) == (message, method)


def test_a_reward_that_spreads_to_the_weights_through_the_memory_is_still_named():
    loop = make_faulty_loop(
        compile_point_agent(MemoryReadingExplorer(), 50, hidden_dim=2), "reward"
    )
    assert str(run_until_failure(loop)) == "the intrinsic reward from `reward` is NaN"
    assert np.isnan(loop.state.model())


def test_fine_tuning_names_the_task_or_the_inferred_skill():
    compiled = compile_point_agent(FaultyExplorer(), 50, hidden_dim=2, stage="finetune")
    for reward, message in (
        (np.nan, "the task's reward is NaN"),
        (1e30, "the critic's loss from `critic_loss` is infinite"),
        (0.0, "the skill from `infer_finetune_skill` is NaN"),
    ):
        loop = SingleRunLoop(compiled, Point(lambda *_, reward=reward: reward), 100)
        assert str(run_until_failure(loop)) == message


class SilentUpdate(RandomWalkAgent):
    def update(self, state, key, replay, context):
        return state * jnp.nan, {}


class FaultyAction(RandomWalkAgent):
    def act(self, state, carry, key, obs, context):
        return state * jnp.nan, carry


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (SilentUpdate(), "state from `update` or `end_block` is NaN"),
        (FaultyAction(), "the action from `act` is NaN"),
    ],
)
def test_a_whole_agent_names_its_state_or_its_action(agent, message):
    loop = SingleRunLoop(compile_point_agent(agent, 50), Point(), 100)
    assert str(run_until_failure(loop)) == message
