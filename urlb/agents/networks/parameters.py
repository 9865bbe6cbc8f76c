"""A base class for layers that reads existing parameters without tracing their initialisers."""

from typing import Any

import flax.linen as nn


class FastParamModule(nn.Module):
    """On each `apply`, Flax traces every initialiser to find the shape that is already given."""

    @nn.nowrap
    def param(self, name: str, init_fn: Any, *args: Any, **kwargs: Any) -> Any:
        """`args` starts with the shape. A missing or mismatched parameter is left to Flax."""
        value: Any = self.get_variable("params", name)
        if getattr(value, "shape", None) == tuple(args[0]):
            return value
        return super().param(name, init_fn, *args, **kwargs)
