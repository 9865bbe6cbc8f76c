"""BeCL's, CeSD's and METRA's ideas on toy data, and METRA's update by hand."""

import jax
import numpy as np
import pytest

from tests.agents.test_intrinsic_rewards import (
    BATCH_SIZE,
    KEY,
    SETTING,
    compute_reward,
    sample_points,
)
from tests.support import make_agent, make_batch, make_context, make_setting
from urlb.agents.ddpg import State
from urlb.agents.methods import cesd

CORNERS = np.array([[2, 2], [2, -2], [-2, 2], [-2, -2]])
LABELS = np.arange(BATCH_SIZE) % 4


def fit_model(agent, model, batch, fit_count):
    def fit_once(state, _):
        state, _, metrics = agent.fit(state, batch, KEY)
        return state, metrics

    state = State(None, None, None, model)
    state, metrics = jax.jit(lambda: jax.lax.scan(fit_once, state, length=fit_count))()
    return state.model, {name: float(values[-1]) for name, values in metrics.items()}


def train_new_model(agent, batch, fit_count):
    model = jax.jit(lambda: agent.init_model(KEY, batch, SETTING))()
    return fit_model(agent, model, batch, fit_count)[0]


def test_becl_rewards_states_where_their_skill_has_been():
    agent, obs = make_agent("becl", skill_dim=4), CORNERS[LABELS] + sample_points(0, 0.2)
    skill = np.eye(4)[LABELS]
    model = train_new_model(agent, make_batch(obs, obs, obs, skill), 100)
    obs[-1] = CORNERS[0]  # Its skill is 3.
    reward = compute_reward(agent, model, make_batch(obs, obs, obs, skill))
    assert reward[:-1].min() > 5 * reward[-1]


def test_cesd_rewards_outliers_within_a_cluster_and_clusters_of_their_own_skill(monkeypatch):
    clusters = np.array([0] * 31 + [1] * 31 + [2] * 2)
    monkeypatch.setattr(cesd, "sample_categorical", lambda *_: clusters)
    obs = sample_points(0, 0.05) + CORNERS[clusters]
    obs[0] = obs[31]  # It is far from its own cluster only.
    batch = make_batch(obs, obs, obs, np.eye(4)[np.zeros(BATCH_SIZE, int)])

    def compute_initial_reward(scale):
        agent = make_agent("cesd", skill_dim=4, constraint_scale=scale)
        return jax.jit(lambda: agent.reward(agent.init_model(KEY, batch, SETTING), batch, KEY)[0])()

    entropy = compute_initial_reward(0.0)
    assert entropy[0] > 2 * entropy[1:].max()
    # A batch of 64 has k = 2, and each of its samples counts as 16 of a batch of 1024.
    expected = [1] * 31 + [1 / (1 + 31 * 16)] * 31 + [0] * 2
    np.testing.assert_allclose(compute_initial_reward(1.0) - entropy, expected, atol=1e-5)


@pytest.mark.parametrize("name", ["becl", "cesd"])
def test_fine_tuning_holds_one_skill_that_depends_on_the_seed(name):
    agent, setting = make_agent(name), make_setting(stage="finetune")

    def choose_skills(key):
        state, context = agent.init(key, setting), make_context(setting, 0)
        return [agent.finetune_skill(state, jax.random.key(seed), context) for seed in (1, 2)]

    first, second = jax.jit(jax.vmap(choose_skills))(jax.random.split(KEY, 8))
    assert (first == second).all() and (first.sum(axis=1) == 1).all()
    assert len(np.unique(first, axis=0)) > 1


def make_linear_metra(constraint, kernels):
    """On positive states, phi(s) is s times the product of `kernels`. The steps are 0.5 and 2."""
    agent = make_agent("metra", skill_dim=2, constraint=constraint)
    batch = make_batch([[1], [1]], [[0], [0]], [[1.5], [3]], [[1, 0], [0.6, -0.8]])
    model = jax.jit(lambda: agent.init_model(KEY, batch, make_setting(1, hidden_dim=1)))()
    params = {
        name: layer | {"kernel": np.float32([kernel])}
        for (name, layer), kernel in zip(model.params.items(), kernels, strict=True)
    }
    return agent, model.replace(params=params), batch


def test_one_metra_update_matches_a_hand_calculation():
    agent, model, batch = make_linear_metra("temporal", [[1], [1], [1, 2]])
    model, metrics = fit_model(agent, model, batch, 1)
    # The displacements are (0.5, 1) and (2, 4), with mean squares 0.625 and 10.
    alignment, margin = (0.5 + 1.2 - 3.2) / 2, (0.001 - 9) / 2
    assert metrics == pytest.approx(
        {"alignment": alignment, "margin": margin, "multiplier": 30, "loss": 135.735}, rel=1e-5
    )
    # By the last kernel, the alignment's gradient is (0.85, -0.8) and the margin's (-2, -4).
    gradient = 10 * model.opt_state[0].mu["fc2"]["kernel"][0]
    np.testing.assert_allclose(gradient, [60 - 0.85, 120 + 0.8], rtol=1e-5)
    # Adam's first step is the learning rate, 0.01, against each gradient's sign.
    assert model.memory() == pytest.approx(np.log(30) + 0.01)
    expected = 0.99**2 * np.array([0.5 * 0.99, 2 * (0.6 * 0.99 - 0.8 * 1.99)])
    np.testing.assert_allclose(compute_reward(agent, model, batch), expected, rtol=1e-5)


def test_lsd_divides_each_kernel_by_its_spectral_norm():
    agent, model, batch = make_linear_metra("lipschitz", [[2], [3], [3, 4]])
    model, _ = fit_model(agent, model, batch, 1)
    # The step turns the last kernel towards the mean of 0.5 (1, 0) and 2 (0.6, -0.8).
    kernel = model.params["fc2"]["kernel"][0]
    np.testing.assert_allclose(np.abs(kernel - np.array([3, 4])), 0.01, rtol=1e-3)
    expected = np.array([[0.5, 0], [1.2, -1.6]]) @ kernel / np.linalg.norm(kernel)
    np.testing.assert_allclose(compute_reward(agent, model, batch), expected, rtol=1e-5)


@pytest.mark.parametrize(("constraint", "expected"), [("temporal", 1), ("lipschitz", 0.2)])
def test_metra_makes_a_step_one_unit_long_and_lsd_keeps_its_length(constraint, expected):
    agent = make_agent("metra", skill_dim=1, constraint=constraint, initial_multiplier=3.0)
    skill = np.where(LABELS % 2, 1, -1)[:, None]
    obs = sample_points(0, 0.5)
    batch = make_batch(obs, obs, obs + skill * [0.2, 0], skill)
    model = train_new_model(agent, batch, 500)
    assert compute_reward(agent, model, batch).mean() == pytest.approx(expected, rel=0.15)


def test_metra_infers_the_direction_in_which_the_reward_rises():
    agent, obs, next_obs = make_agent("metra", skill_dim=2), sample_points(0), sample_points(1)
    infer_skill = jax.jit(
        lambda reward: agent.infer_finetune_skill(
            lambda x: x, make_batch(obs, obs, next_obs).replace(reward=reward), KEY
        )
    )
    np.testing.assert_allclose(infer_skill(next_obs @ [3, -4] + 7), [0.6, -0.8], atol=1e-4)
    assert not infer_skill(np.full(BATCH_SIZE, 0.3)).any()
