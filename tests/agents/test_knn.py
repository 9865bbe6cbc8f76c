import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from urlb.agents.knn import knn_distances, l2_normalize, safe_norm
from urlb.agents.methods.proto import sample_categorical

nearest_five = jax.jit(lambda x, references=None: knn_distances(x, 5, references))


@given(st.integers(0, 1000), st.sampled_from([0, 100]))
def test_neighbours_match_scipy_with_ties_and_a_large_offset(seed, offset):
    rng = np.random.default_rng(seed)
    x, y = (rng.integers(0, 4, (n, 3)).astype(np.float32) + offset for n in (20, 30))
    own = nearest_five(x)
    assert (own[:, 0] == 0).all()
    np.testing.assert_allclose(own**2, np.sort(cdist(x, x))[:, :5] ** 2, atol=1e-5)
    np.testing.assert_allclose(nearest_five(x, y) ** 2, np.sort(cdist(x, y))[:, :5] ** 2, atol=1e-5)


def test_knn_distances_are_equal_on_accelerator_and_cpu(monkeypatch):
    x = np.random.default_rng(0).normal(size=(20, 3))
    on_cpu = knn_distances(x, 5)
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda x, cpu, default: default(x))
    np.testing.assert_array_equal(knn_distances(x, 5), on_cpu)


def test_zero_vectors_give_no_nan():
    zero = jnp.zeros(3)
    assert jax.grad(safe_norm)(zero).tolist() == l2_normalize(zero).tolist() == [0, 0, 0]
    assert np.isfinite(jax.jacobian(l2_normalize)(zero)).all()
    assert np.isnan(safe_norm(jnp.array([np.nan, 1])))  # A real NaN is not hidden.


def test_categorical_samples_follow_their_probabilities():
    samples = sample_categorical(
        jax.random.key(0), jnp.tile(jnp.array([0.2, 0, 0.5, 0.3]), (5000, 1))
    )
    assert np.bincount(samples) / 5000 == pytest.approx([0.2, 0, 0.5, 0.3], abs=0.02)
