import jax
import jax.numpy as jnp
import numpy as np
import pytest

from urlb.agents.normalization import ObservationNormalizer, RunningMeanStd
from urlb.agents.replay import Replay, Trajectory


def test_running_moments_equal_those_of_all_values():
    values = np.random.default_rng(0).normal(3, 2, (4, 50))
    moments = RunningMeanStd.create()
    for part in values:
        moments = moments.update(jnp.asarray(part), ddof=0)
    assert (moments.mean, moments.var) == pytest.approx((values.mean(), values.var()), rel=1e-4)


def test_the_normalizer_fits_once_and_bounds_the_standard_deviation():
    def make_replay(obs):
        episode = Trajectory(jnp.array(obs, float), *[jnp.ones(2)] * 3, (), jnp.int32(2))
        return Replay.empty(1, episode).add(episode)

    key, initial = jax.random.key(0), ObservationNormalizer.create(2)
    normalizer = initial.fit_once(key, make_replay([[1, 7], [5, 7], [0, 0]]))
    normalizer = normalizer.fit_once(key, make_replay([[0, 0]] * 3))
    # The means are 3 and 7. The standard deviations are 2 and 0, which is raised to 0.1.
    assert normalizer(np.array([5, 8])).tolist() == pytest.approx([1, 10], abs=0.05)
