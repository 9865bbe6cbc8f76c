"""One update of each agent against the reference implementation's (see tests/data/README.md)."""

import re

import jax
import numpy as np
import optax
import pytest
from flax.traverse_util import flatten_dict, unflatten_dict

from tests import DATA
from tests.support import make_agent, make_batch, make_context, make_setting
from urlb.agents import DDPG
from urlb.agents.ddpg import Carry
from urlb.agents.methods import aps, cesd, cic, proto
from urlb.agents.normalization import RunningMeanStd

NAMES = sorted(path.stem for path in (DATA / "vectors").glob("*.npz"))
SIZES = {
    "proto": {"feature_dim": 6, "num_prototypes": 8, "queue_size": 32},
    "smm": {"vae_hidden_dim": 20, "vae_code_dim": 5},
    "diayn": {"skill_dim": 5},
    "aps": {"skill_dim": 4},
    "cic": {"skill_dim": 6},
    "moss": {"skill_dim": 6},
    "becl": {"fits_per_update": 1},
    "cesd": {"skill_dim": 4},
}
# From the path of one of our parameters to the reference's name for it.
MODEL_NAME = {"rnd": "predictor/", "diayn": "discriminator/", "aps": "features/"}
RENAMES = [
    (r"^encoder/", "embed/trunk/"),
    (r"trunk/dense", "trunk"),
    (r"trunk/norm", "ln"),
    (r"head/|dynamics/", ""),
    (r"(q\d)/", r"\1_"),
    (r"(member\d)_", r"\1/"),
    (r"^vae/(encoder|decoder)", r"vae_\1"),
    (r"^vae/", "vae_encoder/"),
    (r"^(predictor\w*)/(kernel|bias)", r"\1/fc0/\2"),
    (r"^prototypes", "prototypes/fc0/kernel"),
]


def assert_close(actual, expected_value, name=""):
    np.testing.assert_allclose(actual, expected_value, rtol=2e-5, atol=2e-5, err_msg=name)


class Vector:
    def __init__(self, name):
        self.arrays = dict(np.load(DATA / "vectors" / f"{name}.npz"))
        self.compared = set()

    def __getitem__(self, key):
        return self.arrays[key]

    def load_params(self, group, net, template):
        loaded = {}
        for path in flatten_dict(template):
            name = net + "/".join(path)
            for pattern, replacement in RENAMES:
                name = re.sub(pattern, replacement, name)
            array = self[f"{group}/{name}"]
            loaded[path] = array.T if path == ("prototypes",) else array
            self.compared.add(f"{group}/{name}")
        return unflatten_dict(loaded)

    def load_learner(self, net, learner):
        return learner.replace(params=self.load_params("params", net, learner.params))

    def assert_params(self, group, net, actual):
        expected_value = flatten_dict(self.load_params(group, net, actual))
        for path, leaf in flatten_dict(actual).items():
            assert_close(leaf, expected_value[path], f"{group}/{net}{path}")

    def assert_stepped(self, net, learner):
        self.assert_params("out/params", net, learner.params)
        # After one step from zero, Adam's first moment is a tenth of the gradient.
        grads = {}
        for _, moment in optax.tree_utils.tree_get_all_with_path(learner.opt_state, "mu"):
            grads |= {k: v for k, v in moment.items() if jax.tree.leaves(v)}
        self.assert_params("out/grads", net, jax.tree.map(lambda x: 10 * x, grads))

    def load_batch(self):
        keys = "obs", "action", "next_obs", "skill", "reward", "discount"
        inputs = {key: self.arrays.get(f"in/{key}") for key in keys}
        if inputs["action"] is None:
            inputs["action"] = np.zeros((32, 3))
        return make_batch(**inputs)

    def load_moments(self, side):
        return RunningMeanStd(*(self[f"{side}/rms_{name}"] for name in ("mean", "var", "count")))


def load_case(name):
    vector, agent = Vector(name), make_agent(name, **SIZES.get(name, {}))
    setting = make_setting(embedding_dim=12 if name == "proto" else 6)
    if name == "cesd":
        setting = make_setting(batch_size=96, domain="jaco")
    shapes = jax.eval_shape(lambda key: agent.init(key, setting), jax.random.key(0))
    state = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    if name != "moss":
        state = state.replace(
            actor=vector.load_learner("actor/", state.actor),
            critic=vector.load_learner("critic/", state.critic),
            target_critic=vector.load_params("params", "critic_target/", state.target_critic),
        )
    if name == "ddpg":
        return vector, agent, setting, state
    model = vector.load_learner(MODEL_NAME.get(name, ""), state.model)
    memory = model.memory
    if name == "rnd":
        memory = memory._replace(target=vector.load_params("params", "target/", memory.target))
    if name == "proto":
        target = vector.load_params("params", "predictor_target/", memory.target_predictor)
        memory = proto.ExtraState(target, vector["in/queue"], vector["in/queue_ptr"])
    if name == "cesd":
        initial = jax.jit(lambda key: agent.init(key, setting).model.memory)(jax.random.key(0))
        memory = initial._replace(prototypes=vector.load_learner("clusters/", initial.prototypes))
    if "in/rms_mean" in vector.arrays:
        moments = vector.load_moments("in")
        memory = moments if isinstance(memory, RunningMeanStd) else memory._replace(moments=moments)
    return vector, agent, setting, state.replace(model=model.replace(memory=memory))


@pytest.mark.parametrize("name", NAMES)
def test_one_update_matches_the_reference(name, monkeypatch):
    vector, agent, setting, state = load_case(name)
    monkeypatch.setattr(cic, "REFERENCE_BATCH_SIZE", setting.batch_size)  # The released weight

    def normal(key, shape):
        if shape == (32, 5):
            return vector["in/vae_noise"]
        if name == "moss":  # Its vector leaves the backbone out.
            return np.zeros(shape, np.float32)
        return np.stack([vector["in/target_noise"], vector["in/actor_noise"]]).ravel()

    captured = {}

    def sample_categorical(key, probabilities):
        captured["candidate_probs"] = probabilities
        return vector["in/candidates"]

    def update_actor_critic(self, state, batch, noise, original=DDPG.update_actor_critic):
        captured["intrinsic_reward"] = batch.reward
        return original(self, state, batch, noise)

    monkeypatch.setattr(jax.random, "normal", normal)
    for module in proto, cesd:
        monkeypatch.setattr(module, "sample_categorical", sample_categorical)
    monkeypatch.setattr(DDPG, "sample", lambda *_: vector.load_batch())
    monkeypatch.setattr(DDPG, "update_actor_critic", update_actor_critic)
    update = jax.jit(
        lambda s, key: (*agent.update(s, key, None, make_context(setting, 0)), captured)
    )
    state, metrics, captured = update(state, jax.random.key(0))

    scalars = {
        "aux_loss": "model/loss",
        "vae_loss": "model/vae_loss",
        "discriminator_loss": "model/discriminator_loss",
        "prototype_loss": "prototypes/loss",
        "critic_loss": "critic/loss",
        "actor_loss": "actor/loss",
        "td_target_mean": "critic/target",
    }
    for key, actual in {**{k: metrics.get(v) for k, v in scalars.items()}, **captured}.items():
        if f"out/{key}" in vector.arrays:
            assert_close(actual, vector[f"out/{key}"], key)
    if name != "moss":
        vector.assert_stepped("actor/", state.actor)
        vector.assert_stepped("critic/", state.critic)
        vector.assert_params("out/params", "critic_target/", state.target_critic)
    if name != "ddpg":
        vector.assert_stepped(MODEL_NAME.get(name, ""), state.model)
    if "out/rms_mean" in vector.arrays:
        moments = getattr(state.model.memory, "moments", state.model.memory)
        assert_close(jax.tree.leaves(moments), jax.tree.leaves(vector.load_moments("out")))
    if name == "proto":
        target, queue, pointer = state.model.memory
        vector.assert_params("out/params", "predictor_target/", target)
        assert_close(queue, vector["out/queue"])
        assert pointer == vector["out/queue_ptr"]
    if name == "cesd":
        vector.assert_stepped("clusters/", state.model.memory.prototypes)
    weights = {key for key in vector.arrays if key.startswith(("out/params", "out/grads"))}
    assert weights <= vector.compared


def test_cesd_fine_tunes_all_heads_as_the_reference_does():
    vector, agent, _, fresh = load_case("cesd")
    memory = fresh.model.memory._replace(head_mask=np.eye(4)[vector["in/candidates"]])
    state = agent.transfer(fresh, fresh.replace(model=fresh.model.replace(memory=memory)))
    noise = np.stack([vector["in/target_noise"], vector["in/actor_noise"]])
    _, metrics = jax.jit(agent.update_actor_critic)(state, vector.load_batch(), noise)
    for part in "critic", "actor":
        assert_close(metrics[f"{part}/loss"], vector[f"out/finetune_{part}_loss"])


def test_acting_matches_the_reference(monkeypatch):
    vector, agent, setting, state = load_case("ddpg")
    obs, carry, key = vector["in/obs"], Carry(np.zeros((32, 0))), jax.random.key(0)
    mean, _ = agent.act(state, carry, key, obs, make_context(setting, 4000, evaluating=True))
    assert_close(mean, vector["out/mean_action"])
    monkeypatch.setattr(jax.random, "normal", lambda *_: vector["in/explore_noise"])
    noisy, _ = agent.act(state, carry, key, obs, make_context(setting, 4000))
    assert_close(noisy, vector["out/explore_action"])


def test_aps_fits_the_references_task():
    vector, _, _, state = load_case("aps")
    obs = vector["in/fit_obs"]
    batch = make_batch(obs, obs, obs, reward=vector["in/fit_reward"])
    assert_close(aps.fit_task(state.model, batch), vector["out/fit_task"])
