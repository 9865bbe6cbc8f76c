"""The arithmetic of a dense layer, in the form that is fastest on each backend and precision."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

PRECISION = jax.make_user_context("float32")
"""`with PRECISION("bfloat16"):` sets the operand type of the layers that are traced inside it."""
ALIGNMENT = 16
"""Tensor cores need the contracted dimension padded to a multiple of this."""


def apply_dense(inputs: Sequence[Array], kernel: Array, bias: Array, hidden: bool) -> Array:
    """Returns concatenate(inputs) @ kernel + bias.

    Under bfloat16 a `hidden` layer's output is bfloat16 too. Other outputs, such as Q values, keep
    the float32 accumulator.
    """
    if PRECISION.value == "bfloat16":
        x, padding = _concatenate_inputs(inputs), -len(kernel) % ALIGNMENT
        x = jnp.pad(x.astype(jnp.bfloat16), [(0, 0)] * (x.ndim - 1) + [(0, padding)])
        kernel = jnp.pad(kernel.astype(jnp.bfloat16), [(0, padding), (0, 0)])
        if hidden:
            return (bias + x @ kernel).astype(jnp.bfloat16)
        return bias + _matmul_to_float32(x, kernel)
    if jax.default_backend() != "cpu":  # A GPU is bound by the traffic of summing partial products.
        return bias + _concatenate_inputs(inputs) @ kernel
    # With one product per input, an input that needs no gradient gets none, and a row that the
    # whole batch shares is multiplied once.
    ends = np.cumsum([x.shape[-1] for x in inputs])
    for x, rows in zip(inputs, jnp.split(kernel, ends[:-1]), strict=True):
        bias += cpu_matmul(x, rows)
    return bias


def _concatenate_inputs(inputs: Sequence[Array]) -> Array:
    batch_shape = jnp.broadcast_shapes(*(x.shape[:-1] for x in inputs))
    return jnp.concatenate([jnp.broadcast_to(x, (*batch_shape, x.shape[-1])) for x in inputs], -1)


@jax.custom_jvp
def _matmul_to_float32(x: Array, kernel: Array) -> Array:
    return jnp.matmul(x, kernel, preferred_element_type=jnp.float32)


# Without these rules the cotangent would stay float32, and so would both backward products.
_matmul_to_float32.defjvps(
    lambda tangent, _, x, kernel: (tangent @ kernel).astype(jnp.float32),
    lambda tangent, _, x, kernel: (x @ tangent).astype(jnp.float32),
)


@jax.custom_jvp
def cpu_matmul(x: Array, kernel: Array) -> Array:
    """Returns x [..., D] @ kernel [D, O]."""
    return x @ kernel


def _compute_kernel_tangent(tangent: Array, _: Array, x: Array, kernel: Array) -> Array:
    if x.ndim == 1 or kernel.shape[1] == 1:
        return x @ tangent
    # The kernel's gradient is x^T g. XLA's fast CPU routine takes no transposed left operand, and
    # the barrier makes it copy the transpose rather than fall back to a slower routine.
    return jnp.tensordot(jax.lax.optimization_barrier(jnp.moveaxis(x, -1, 0)), tangent, (0, 0))


cpu_matmul.defjvps(lambda tangent, _, x, kernel: tangent @ kernel, _compute_kernel_tangent)
