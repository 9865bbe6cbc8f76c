"""The Unsupervised Reinforcement Learning Benchmark in JAX."""

import importlib
from typing import Any

from urlb.errors import InputError

# Imported on first use, so that `urlb.tasks` loads no JAX and `urlb.agents` no pandas.
_NAMES = {
    "bench": "urlb.benchmark.api",
    "pretrain": "urlb.benchmark.api",
    "finetune": "urlb.benchmark.api",
    "leaderboard": "urlb.benchmark.api",
    "compare": "urlb.benchmark.api",
    "report": "urlb.benchmark.api",
    "video": "urlb.benchmark.api",
    "status": "urlb.benchmark.api",
    "perf": "urlb.benchmark.api",
    "check": "urlb.benchmark.api",
    "LITE": "urlb.benchmark.config.protocol",
    "Suite": "urlb.benchmark.config.suites",
    "load_policy": "urlb.benchmark.training.policy",
    "EpisodeDataset": "urlb.benchmark.storage.episodes",
    "relabel_episodes": "urlb.tasks.relabeling",
}
__all__ = ["InputError", *_NAMES]


def __getattr__(name: str) -> Any:
    if name not in _NAMES:
        raise AttributeError(f"module 'urlb' has no attribute {name!r}")
    return getattr(importlib.import_module(_NAMES[name]), name)
