"""A network together with its parameters and optimiser."""

from collections.abc import Callable
from typing import Any, Self

import flax.linen as nn
import jax
import optax
from flax import struct
from jax import Array

from urlb.agents.interface import Metrics

Params = Any


class Learner(struct.PyTreeNode):
    """Calling a learner applies its network with its parameters."""

    params: Params
    opt_state: optax.OptState
    memory: Any
    """Whatever else is learned, but not by gradients: running moments, a queue, target weights."""
    network: nn.Module = struct.field(pytree_node=False)
    optimizer: optax.GradientTransformation = struct.field(pytree_node=False)

    @classmethod
    def create(
        cls,
        key: Array,
        network: nn.Module,
        optimizer: optax.GradientTransformation,
        *example_inputs: Any,
        memory: Any = None,
    ) -> Self:
        params = network.init(key, *example_inputs)["params"]
        return cls(params, optimizer.init(params), memory, network, optimizer)

    def __call__(self, *inputs: Any, method: str | None = None) -> Any:
        return self.network.apply({"params": self.params}, *inputs, method=method)

    def descend(self, loss: Callable[[Self], tuple[Array, Metrics]]) -> tuple[Self, Metrics]:
        """One optimiser step on `loss`. Gradients flow only through the learner passed to it."""
        (value, metrics), grads = jax.value_and_grad(
            lambda params: loss(self.replace(params=params)), has_aux=True
        )(self.params)
        return self.apply_gradients(grads), {"loss": value, **metrics}

    def apply_gradients(self, grads: Params) -> Self:
        updates, opt_state = self.optimizer.update(grads, self.opt_state, self.params)
        return self.replace(params=optax.apply_updates(self.params, updates), opt_state=opt_state)
