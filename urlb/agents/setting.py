"""The static description of a run that an agent is given."""

from dataclasses import dataclass
from typing import Literal

import jax
from dm_env import specs

Stage = Literal["pretrain", "finetune"]


@dataclass(frozen=True)
class Schedule:
    """When a run updates, and the size of its replay."""

    warmup_steps: int
    """Steps before the first block."""
    block_steps: int
    """Steps between two blocks of updates."""
    block_updates: int
    """Updates in a block."""
    replay_steps: int
    """The replay's capacity, which is rounded up to whole episodes of the longest length."""
    keeps: Literal["newest", "best"] = "newest"
    """Which episodes a full replay keeps: the newest, or those of the highest return."""


@dataclass(frozen=True)
class Setting:
    """The domain, the budget and the protocol's sizes. It never names the task."""

    domain: str
    obs_spec: specs.Array
    action_spec: specs.BoundedArray
    episode_steps: int
    """The maximum episode length."""
    stage: Stage
    pretrained: bool
    """Whether this run starts from a snapshot."""
    total_steps: int
    schedule: Schedule
    hidden_dim: int
    embedding_dim: int
    batch_size: int
    learning_rate: float
    n_step: int
    discount: float
    action_repeat: int = 1
    """Frames in a step."""
    zero_shot: bool = False
    """Whether the replay is a fixed dataset, and `infer_task` replaces fine-tuning."""

    @property
    def pixels(self) -> bool:
        """Whether an observation is a stack of images [H, W, C] of bytes, rather than a vector."""
        return len(self.obs_spec.shape) == 3

    @property
    def pretraining(self) -> bool:
        return self.stage == "pretrain"

    @property
    def obs_dim(self) -> int:
        return self.obs_spec.shape[-1]

    @property
    def action_dim(self) -> int:
        """Dimensions of an action or, if they are discrete, the number of actions."""
        return int(self.action_spec.num_values) if self.discrete else self.action_spec.shape[-1]

    @property
    def discrete(self) -> bool:
        return isinstance(self.action_spec, specs.DiscreteArray)

    def sample_random_action(self, key: jax.Array) -> jax.Array:
        if self.discrete:
            return jax.random.randint(key, (), 0, self.action_spec.num_values)
        return jax.random.uniform(key, self.action_spec.shape, minval=-1, maxval=1)
