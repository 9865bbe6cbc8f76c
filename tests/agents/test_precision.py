"""Dense layers compute the same function on every backend, and close to it in bfloat16."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.support import Point, make_point_loop
from urlb.agents import DDPG, MLP, Trunk
from urlb.agents.networks.matmul import PRECISION


class Network(nn.Module):
    @nn.compact
    def __call__(self, obs, shared_row):
        return MLP((32, 3))(Trunk(32)(obs, shared_row))


INPUTS = jax.random.normal(jax.random.key(0), (64, 7)), jnp.linspace(0, 1, 5)


def compute_outputs_and_gradients(params):
    outputs, backward = jax.vjp(lambda params: Network().apply(params, *INPUTS), params)
    return outputs, backward(outputs)


@pytest.mark.parametrize(
    ("backend", "precision", "min_error", "max_error"),
    # bfloat16 has 8 significant bits, so one rounding is up to 2^-8 = 0.004.
    [("gpu", "float32", 0, 1e-5), ("gpu", "bfloat16", 1e-4, 0.05)],
)
def test_outputs_and_gradients_match_the_cpus_float32(
    backend, precision, min_error, max_error, monkeypatch
):
    params = Network().init(jax.random.key(1), *INPUTS)
    expected = jax.jit(compute_outputs_and_gradients)(params)
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    with PRECISION(precision):
        actual = jax.jit(lambda params: compute_outputs_and_gradients(params))(params)
    for leaf, expected_leaf in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
        assert leaf.dtype == jnp.float32
        error = np.linalg.norm(leaf - expected_leaf) / np.linalg.norm(expected_leaf)
        assert min_error <= error < max_error


def test_every_product_has_bfloat16_operands_and_the_output_is_not_rounded():
    params = Network().init(jax.random.key(1), *INPUTS)
    with PRECISION("bfloat16"):
        text = jax.jit(compute_outputs_and_gradients).lower(params).as_text()
        outputs = Network().apply(params, *INPUTS)
    operands = [line.partition(" -> ")[0] for line in text.splitlines() if "dot_general" in line]
    # Three layers have three forward products, three for kernels and two for inputs.
    assert len(operands) == 8 and all(line.count("xbf16>") == 2 for line in operands)
    assert (outputs.astype(jnp.bfloat16) != outputs).mean() > 0.9


def test_the_loop_applies_the_precision_and_the_backbone_still_learns():
    def train(precision):
        env = Point(lambda position, action: position[0])
        loop = make_point_loop(DDPG(), env, stage="finetune", precision=precision)
        loop.run_until_step(1500)
        return loop.state.actor.params, loop.evaluate(env, 1)[0]

    (params, score), (float32_params, _) = train("bfloat16"), train("float32")
    # The best policy reaches x = 1 in five steps: 0.2 + 0.4 + 0.6 + 0.8 + 46.
    assert 45 < score <= 48
    for leaf, other in zip(*map(jax.tree.leaves, (params, float32_params)), strict=True):
        assert leaf.dtype == jnp.float32 and (leaf != other).any()
