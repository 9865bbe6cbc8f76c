"""Converts between an agent's pytrees and the named arrays of a snapshot."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from urlb.benchmark.training.contract import is_key
from urlb.benchmark.training.failures import DivergenceError
from urlb.errors import InputError

NOT_SAVED = "opt_state"
"""Optimiser states would triple a snapshot, and fine-tuning starts them afresh."""


def flatten(tree: Any, include: Callable[[Any], bool] = lambda path: True) -> dict[str, np.ndarray]:
    """Returns leaves by path. On a CPU they share memory that the next update overwrites."""
    return {
        _format_path(path): np.asarray(_unwrap_key(leaf))
        for path, leaf in jax.tree.leaves_with_path(tree)
        if include(path)
    }


def get_shapes(tree: Any) -> dict[str, jax.ShapeDtypeStruct]:
    """Returns the shapes and types of the arrays that `flatten` returns."""
    unwrapped = jax.eval_shape(lambda tree: jax.tree.map(_unwrap_key, tree), tree)
    return {_format_path(path): leaf for path, leaf in jax.tree.leaves_with_path(unwrapped)}


def unflatten(
    arrays: dict[str, np.ndarray], template: Any, include: Callable[[Any], bool] = lambda path: True
) -> Any:
    """Returns `template` with each included leaf replaced by the array of its name."""
    expected = get_shapes(template)

    def restore_leaf(path: Any, leaf: Any) -> Any:
        if not include(path):
            return leaf
        name = _format_path(path)
        shape = expected[name].shape
        if name not in arrays or arrays[name].shape != shape:
            raise InputError(f"The snapshot has no {name} of shape {shape}, which the agent needs.")
        array = jnp.array(arrays[name])
        if is_key(leaf):
            return jax.random.wrap_key_data(array, impl=jax.random.key_impl(leaf))
        return array

    return jax.tree.map_with_path(restore_leaf, template)


def to_arrays(**trees: Any) -> dict[str, np.ndarray]:
    arrays = {name: array.copy() for name, array in flatten(trees, is_saved).items()}
    for name, array in arrays.items():
        if np.isnan(array).any():
            raise DivergenceError(f"{name} holds NaN")
    return arrays


def from_arrays(arrays: dict[str, np.ndarray], root: str, template: Any) -> Any:
    return unflatten(arrays, {root: template}, is_saved)[root]


def is_saved(path: Any) -> bool:
    return NOT_SAVED not in _format_path(path).split("/")


def _format_path(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def _unwrap_key(leaf: Any) -> Any:
    return jax.random.key_data(leaf) if is_key(leaf) else leaf
