import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import DATA
from urlb import tasks
from urlb.errors import InputError
from urlb.tasks.control.rewards import gaussian_tolerance, linear_tolerance


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("name", tasks.TASKS)
def test_replays_the_original_trajectory(name, seed):
    recorded = np.load(DATA / "trajectories.npz")
    env = tasks.make(name, seed)
    steps = [env.reset(), *map(env.step, recorded[f"{name}/{seed}/action"])]
    observations = [step.observation for step in steps]
    env.observation_spec().validate(observations[0])
    np.testing.assert_allclose(observations, recorded[f"{name}/{seed}/observation"], atol=5e-3)
    rewards = [step.reward for step in steps[1:]]
    np.testing.assert_allclose(rewards, recorded[f"{name}/{seed}/reward"], atol=1e-4)


def make_stock(task, seed, monkeypatch):
    from dm_control import composer, suite
    from dm_control.manipulation import reach
    from dm_control.manipulation.shared.workspaces import BoundingBox

    if task.domain.name != "jaco":
        return suite.load(task.domain.name, task.variant, task_kwargs={"random": seed})
    corner = (0.09, -0.09, 0.001)
    workspace = reach._DUPLO_WORKSPACE._replace(target_bbox=BoundingBox(corner, corner))
    monkeypatch.setattr(reach, "_DUPLO_WORKSPACE", workspace)
    return composer.Environment(reach.reach_duplo_features(), time_limit=10, random_state=seed)


@pytest.mark.parametrize(
    "name",
    [
        "walker_stand",
        "walker_walk",
        "walker_run",
        "quadruped_walk",
        "quadruped_run",
        "jaco_reach_bottom_right",
    ],
)
def test_two_whole_episodes_match_stock_dm_control(name, monkeypatch):
    task = tasks.TASKS[name]
    ours, stock = tasks.make(name, 7), make_stock(task, 7, monkeypatch)
    low, high = stock.action_spec().minimum, stock.action_spec().maximum
    length = task.domain.episode_steps + 1
    actions = np.random.default_rng(0).uniform(-1, 1, (2 * length, len(low)))

    # A step before the first reset, or after an episode's last, starts an episode.
    actual = [ours.step(action) for action in actions]
    controls = (low + (high - low) / 2 * (actions + 1)).astype(np.float32)
    expected = [stock.step(control) for control in controls]

    assert [step.step_type for step in actual] == [step.step_type for step in expected]
    assert [step.discount for step in actual] == [step.discount for step in expected]
    assert actual[length - 1].last()
    flat = [np.concatenate([np.ravel(x) for x in step.observation.values()]) for step in expected]
    np.testing.assert_allclose([step.observation for step in actual], flat, rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(
        [step.reward or 0 for step in actual], [step.reward or 0 for step in expected], atol=1e-9
    )


@given(st.floats(-20, 20), st.floats(0.1, 8), st.floats(0.1, 8), st.sampled_from([0.0, 0.5]))
def test_tolerances_equal_those_of_dm_control(value, target, margin, at_margin):
    from dm_control.utils.rewards import tolerance

    bounds = (target, np.inf)
    linear = tolerance(value, bounds, margin, "linear", at_margin)
    assert linear_tolerance(value, target, margin, at_margin) == pytest.approx(linear, abs=1e-12)
    assert gaussian_tolerance(target - value, margin) == pytest.approx(
        tolerance(value, bounds, margin)
    )


@pytest.mark.parametrize("action", [np.full(6, np.nan), np.zeros(5), np.zeros(1)])
def test_a_malformed_action_is_rejected(action):
    env = tasks.make("walker_stand", 1)
    env.reset()
    with pytest.raises(ValueError, match="6 finite action values"):
        env.step(action)


def test_an_unstable_simulation_raises(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env = tasks.make("walker_stand", 1)
    env.reset()
    env.vector.batch.qvel[:] = 1e30
    with pytest.raises(RuntimeError, match="unstable"):
        env.step(np.zeros(6))
    env.reset()
    assert env.step(np.zeros(6)).mid()


def test_an_unknown_task_names_the_nearest():
    with pytest.raises(InputError, match="Did you mean 'walker_walk'"):
        tasks.make("walker_wlak", 1)
