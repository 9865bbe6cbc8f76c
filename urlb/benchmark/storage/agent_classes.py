"""The import path by which a worker process loads an agent class that was passed as an object."""

import re
import sys
from pathlib import Path
from typing import Any

import platformdirs

from urlb.benchmark.config.selection import BUILT_IN_AGENTS
from urlb.benchmark.storage import files, sources
from urlb.errors import InputError

ORIGIN_ATTRIBUTE = "__urlb_origin__"
"""In a module that was generated from `__main__`: the module name that results show."""


def get_import_path(agent: Any) -> str:
    """Returns the `--agent` value for an agent class or instance. Text is returned unchanged."""
    if isinstance(agent, str):
        return agent
    cls = agent if isinstance(agent, type) else type(agent)
    if not any(base.__module__ == "urlb.agents.interface" for base in cls.__mro__):
        raise InputError(
            "agent must be a name, an import path, or a subclass or an instance of "
            f"urlb.agents.Agent, not {agent!r}."
        )
    for name, import_path in BUILT_IN_AGENTS.items():
        module_name, _, class_name = import_path.partition(":")
        if getattr(sys.modules.get(module_name), class_name, None) is cls:
            return name
    if cls.__qualname__ != cls.__name__:
        raise InputError(
            f"{cls.__qualname__} must be defined at the top level of a module, script or "
            "notebook, so that a worker process can import it."
        )
    module = sys.modules.get(cls.__module__)
    if getattr(module, cls.__name__, None) is not cls:
        raise InputError(
            f"This {cls.__name__} is not the current {cls.__module__}.{cls.__name__}. "
            "If the class was redefined, pass the new class or a new instance."
        )
    file = getattr(module, "__file__", None)
    if cls.__module__ == "__main__":
        return f"{_write_main_module(cls.__name__, file)}:{cls.__name__}"
    return f"{file if file and not module.__package__ else cls.__module__}:{cls.__name__}"  # type: ignore[union-attr]


def _write_main_module(class_name: str, script: str | None) -> Path:
    from urlb.benchmark.storage.main_module import build_module_source  # It imports cloudpickle.

    origin = re.sub(r"\W", "_", Path(script).stem) if script else "notebook"
    content = f"{build_module_source(class_name)}\n{ORIGIN_ATTRIBUTE} = {origin!r}\n".encode()
    directory = platformdirs.user_cache_path("urlb-jax") / "agents"
    path = directory / f"{origin}_{sources.compute_digest(content)}.py"
    files.write_atomic(path, content)
    return path
