"""What an agent's methods must return. These checks run while tracing, so they cost no time."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from urlb.agents.interface import ContractError

Method = Callable[..., Any]


def is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(jnp.result_type(leaf), jax.dtypes.prng_key)


def check_pair(method: Method, form: str, value: Any) -> tuple[Any, Any]:
    if type(value) is not tuple or len(value) != 2:
        raise ContractError(method, f"must return {form}")
    return value


def check_same_structure(method: Method, root: str, actual: Any, expected: Any) -> None:
    """Raises `ContractError` unless both pytrees have the same paths, shapes and types."""

    def describe_leaves(tree: Any) -> dict[str, str]:
        return {
            root + jax.tree_util.keystr(path): f"{jnp.result_type(leaf)}{list(jnp.shape(leaf))}"
            for path, leaf in jax.tree.leaves_with_path(tree)
        }

    actual_types, expected_types = describe_leaves(actual), describe_leaves(expected)
    for name in expected_types | actual_types:
        if actual_types.get(name) != expected_types.get(name):
            raise ContractError(
                method,
                f"returned {name} as {actual_types.get(name, 'absent')}, "
                f"but it must be {expected_types.get(name, 'absent')}",
            )


def check_scalars(method: Method, metrics: Any) -> None:
    if not isinstance(metrics, dict) or any(map(jnp.ndim, metrics.values())):
        shapes = jax.tree.map(jnp.shape, metrics)
        raise ContractError(method, f"must return metrics as a dict of scalars, not {shapes}")
