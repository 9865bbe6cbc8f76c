"""Compiled functions that are passed only the leaves they read.

Acting reads about 8 of an agent's 130 arrays, and passing the rest would triple its time.
"""

from collections.abc import Callable
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.interpreters.partial_eval import dce_jaxpr


class PrunedFunction:
    """`function(tree, packed)` for trees of one structure."""

    def __init__(self, function: Callable[[Any, Any], Array], tree: Any, packed: Any) -> None:
        leaves, structure = jax.tree.flatten(jax.eval_shape(lambda: tree))
        jaxpr = jax.make_jaxpr(function)(tree, packed).jaxpr
        self._is_read = dce_jaxpr(jaxpr, [True])[1][: len(leaves)]

        def call_pruned(read_leaves: list[Array], packed: Array) -> Array:
            remaining = iter(read_leaves)
            pairs = zip(leaves, self._is_read, strict=True)
            full = [next(remaining) if read else jnp.zeros_like(leaf) for leaf, read in pairs]
            return function(jax.tree.unflatten(structure, full), packed)

        self.call = jax.jit(call_pruned)

    def select_leaves(self, tree: Any) -> list[Array]:
        """Returns the first argument of `call`."""
        return list(compress(jax.tree.leaves(tree), self._is_read))
