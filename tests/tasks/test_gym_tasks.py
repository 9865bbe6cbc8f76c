import sys

import gymnasium
import numpy as np
import pytest

from urlb import InputError, tasks
from urlb.tasks.gym import IDS


@pytest.mark.parametrize("domain", IDS)
def test_an_episode_is_gymnasiums_and_its_delayed_twin_pays_all_at_the_end(domain):
    stock = gymnasium.make(IDS[domain])
    dense, delayed = (tasks.make(f"{domain}_{goal}", 5) for goal in ("dense", "delayed"))
    assert dense.task.expert_score == stock.spec.reward_threshold
    np.testing.assert_allclose(dense.reset().observation, stock.reset(seed=5)[0], rtol=1e-6)
    delayed.reset()
    stock.action_space.seed(0)
    total, over = 0, False
    while not over:
        action = np.asarray(stock.action_space.sample())
        obs, reward, terminated, truncated, _ = stock.step(action[()])
        total, over = total + reward, terminated or truncated
        now, late = dense.step(action), delayed.step(action)
        np.testing.assert_allclose(now.observation, obs, rtol=1e-6)
        assert (now.reward, now.last(), now.discount) == (reward, over, not terminated)
        assert late.reward == pytest.approx(total if over else 0)


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium", None)
    with pytest.raises(InputError, match=r"\[gym\]"):
        tasks.make("swimmer_dense", 1)


def test_an_unstable_simulation_raises_rather_than_resetting_silently(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes a log file.
    env = tasks.make("swimmer_dense", 1)
    env.reset()
    env._env.data.qvel[:] = 1e30
    with pytest.raises(RuntimeError, match="unstable"):
        env.step(np.zeros(2))
