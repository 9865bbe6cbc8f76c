"""The harness decides an agent's track from what the agent computes."""

import dataclasses
import shutil
from dataclasses import dataclass

import jax
import optax
import pandas as pd
import pytest

from tests import DATA
from tests.data.track_agents import DeclaredTrack, ExtraUpdates
from tests.support import URL_FAMILY, make_agent
from urlb.agents import DDPG, MLP, Learner
from urlb.agents.methods.icm import ICM
from urlb.benchmark.config.suites import SUITES
from urlb.benchmark.worker.track import list_open_reasons


def get_reasons(agent, protocol="smoke"):
    suite = SUITES[protocol]
    return list_open_reasons(agent, {suite.tasks[0].domain: suite.protocol})


class FinetuningBonus(ICM):
    def relabel(self, state, batch, key, context):
        state, batch, metrics = super().relabel(state, batch, key, context)
        return state, batch.replace(reward=batch.reward + 0.1), metrics


class ShorterHorizon(DDPG):
    def relabel(self, state, batch, key, context):
        return state, batch.replace(discount=0.5 * batch.discount), {}


class ResetTarget(DDPG):
    def end_block(self, state, key, replay, context):
        return state.replace(target_critic=state.critic.params)


class FasterActor(ICM):
    def transfer(self, fresh, pretrained):
        return pretrained.replace(actor=pretrained.actor.replace(optimizer=optax.adam(0.1)))


class NoiselessActorLoss(DDPG):
    def actor_loss(self, actor, critic, batch, noise):
        return super().actor_loss(actor, critic, batch, 0 * noise)


class ScaledReward(DDPG):
    def sample(self, key, replay, batch_size, setting):
        batch = super().sample(key, replay, batch_size, setting)
        return batch.replace(reward=10 * batch.reward)


class LaterMixin(ICM, ScaledReward):
    pass


class DeepEncoder(DDPG):
    def init_encoder(self, key, setting):
        return Learner.create(key, MLP((8, 8)), optax.adam(1), setting.obs_spec.generate_value())


def test_a_replaced_encoder_is_on_track_open():
    assert get_reasons(DeepEncoder()) == ["`init_encoder` replaces the backbone's encoder"]


class TrainedEncoder(ICM):
    critic_trains_encoder = True


@dataclass(frozen=True)
class PretrainingOnlyChanges(ICM):
    def relabel(self, state, batch, key, context):
        state, batch, metrics = super().relabel(state, batch, key, context)
        if context.setting.pretraining:
            batch = batch.replace(reward=2 * batch.reward)
        return state, batch, metrics | {"reward_max": batch.reward.max()}

    def end_block(self, state, key, replay, context):
        return state.replace(model=jax.tree.map(lambda x: x // 2, state.model))

    def transfer(self, fresh, pretrained):
        return fresh.replace(actor=pretrained.actor)


@pytest.mark.parametrize("protocol", ["smoke", "smoke-pixels"])
def test_url_methods_and_changes_outside_fine_tuning_are_standard(protocol):
    agents = [*map(make_agent, URL_FAMILY), make_agent("cic", knn_k=8), PretrainingOnlyChanges()]
    assert [get_reasons(agent, protocol) for agent in agents] == [[]] * len(agents)


@pytest.mark.parametrize(
    ("agent", "expected"),
    [
        (FinetuningBonus(), "`relabel` changes"),
        (ShorterHorizon(), "`relabel` changes"),
        (ExtraUpdates(), "`end_block` changes"),
        (DeclaredTrack(), "noise_std is 0.6, not 0.2"),
        (ResetTarget(), "`end_block` changes"),
        (FasterActor(), "`transfer` replaces"),
        (NoiselessActorLoss(), "overrides `actor_loss`"),
        (LaterMixin(), "overrides `sample`"),
        (TrainedEncoder(), "critic_trains_encoder is True, not False"),
        (dataclasses.replace(ICM(), noise_std=0.1), "noise_std is 0.1, not 0.2"),
        (make_agent("reprise"), "does not use the DDPG backbone"),
    ],
)
def test_a_changed_backbone_is_open_for_a_stated_reason(agent, expected):
    [reason] = get_reasons(agent)
    assert expected in reason


def test_patching_the_backbone_itself_is_open(monkeypatch):
    monkeypatch.setattr(DDPG, "add_clipped_noise", lambda self, mean, noise: mean)
    assert get_reasons(ICM()) == ["it overrides `add_clipped_noise`"]


@pytest.mark.usefixtures("toy_physics")
def test_results_show_the_harness_decision(run_cli):
    shutil.copy(DATA / "track_agents.py", ".")
    options = "--protocol smoke --tasks walker_walk --set finetune_frames=1050 --name short"
    run_cli(f"bench --agent track_agents.py:DeclaredTrack {options}")
    assert pd.read_csv("results/short/scores.csv")["track"].tolist() == ["open"]


@pytest.mark.usefixtures("toy_physics")
def test_check_says_why_an_agent_is_open(run_cli):
    sizes = "warmup_frames=250 pretrain_frames=300 finetune_frames=300"
    output = run_cli(f"check toy_agents.py:RandomWalkAgent --tasks jaco --set {sizes}").err
    assert "RandomWalkAgent is on track open: it does not use the DDPG backbone." in output
