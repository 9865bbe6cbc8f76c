"""Runs a jitted function one equation at a time, so that different agents share compiled code.

Most of an `init` is one `jax.random.orthogonal` call for each layer. Compiled whole, it takes
seconds for each agent. Here each call is compiled once for its shape, and gives the same values.
"""

import functools

import jax
from jax.interpreters.partial_eval import dce_jaxpr


class SplitJit:
    """`jitted` takes arrays and returns a pytree. It is traced once for each input type."""

    def __init__(self, jitted):
        self._jitted = jitted
        self.eval_shape = jitted.eval_shape

    def __call__(self, *args):
        if jax.config.jax_disable_jit:
            return self._jitted(*args)
        traced = self._jitted.trace(*args)
        outputs = jax.core.eval_jaxpr(remove_dead_code(traced.jaxpr), traced.jaxpr.consts, *args)
        # Updates donate their inputs, so no two leaves may share a buffer.
        leaves = [jax.device_put(output, may_alias=False) for output in outputs]
        return jax.tree.unflatten(traced.out_tree, leaves)


@functools.lru_cache(maxsize=4)
def remove_dead_code(closed_jaxpr):
    """Removes the forward passes that Flax traces to find the shapes of parameters."""
    jaxpr = closed_jaxpr.jaxpr
    return dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars), instantiate=True)[0]
