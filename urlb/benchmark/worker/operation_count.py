"""Counts the arithmetic of a traced function, without compiling it."""

import itertools
import math
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import jaxprs_in_params
from jax.interpreters.partial_eval import dce_jaxpr

FREE_PRIMITIVES = frozenset(
    ["broadcast_in_dim", "convert_element_type", "copy", "reshape", "squeeze", "stop_gradient"]
)
# These write into an array in place. The value is the index of the operand that is written.
IN_PLACE_PRIMITIVES = {"dynamic_update_slice": 1, "scatter": 2, "scatter-add": 2}


class OperationCount(NamedTuple):
    matmul_flops: float
    """Of matrix products and convolutions."""
    elements: float
    """Written by all other operations."""


def count_live_operations(function: Any, *args: Any) -> OperationCount:
    """Counts what the outputs of a jitted function depend on."""
    jaxpr = function.trace(*args).jaxpr.jaxpr
    return count_operations(dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[0])


def count_operations(jaxpr: Any) -> OperationCount:
    """Branches count as equally likely, and a `while_loop` as one iteration."""
    return OperationCount(*np.sum([(0, 0), *map(_count_equation, jaxpr.eqns)], axis=0).tolist())


def _count_equation(equation: Any) -> tuple[float, float]:
    name, params = equation.primitive.name, equation.params
    inputs, outputs = ([x.aval for x in part] for part in (equation.invars, equation.outvars))
    if name == "dot_general":
        contracted = (inputs[0].shape[axis] for axis in params["dimension_numbers"][0][0])
        return 2 * outputs[0].size * math.prod(contracted), 0
    if name == "conv_general_dilated":
        kernel, axes = inputs[1], params["dimension_numbers"].rhs_spec
        return 2 * outputs[0].size * kernel.size / kernel.shape[axes[0]], 0
    if name == "cond" and (platforms := params.get("branches_platforms")):
        applies = (not names or jax.default_backend() in names for names in platforms)
        return count_operations(next(itertools.compress(params["branches"], applies)).jaxpr)
    if inner := [count_operations(part) for part in jaxprs_in_params(params)]:
        flops, elements = np.mean(inner, axis=0) * (params["length"] if name == "scan" else 1)
        return flops, elements
    if name in IN_PLACE_PRIMITIVES:
        return 0, inputs[IN_PLACE_PRIMITIVES[name]].size
    return 0, 0 if name in FREE_PRIMITIVES else sum(getattr(x, "size", 0) for x in outputs)
