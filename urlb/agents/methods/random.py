"""Uniform random actions."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

from jax import Array

from urlb.agents import Agent, Context, Metrics, Replay, Schedule, Setting


@dataclass(frozen=True)
class Random(Agent):
    """Acts uniformly at random and learns nothing: the baseline for scores and state coverage."""

    takes_pixels: ClassVar[bool] = True

    def schedule(self, setting: Setting) -> Schedule:
        """A block is one empty update, and the replay holds one episode."""
        return replace(setting.schedule, block_updates=1, replay_steps=1)

    def init(self, key: Array, setting: Setting) -> tuple[()]:
        return ()

    def act(
        self, state: Any, carry: Any, key: Array, obs: Array, context: Context
    ) -> tuple[Array, Any]:
        return context.setting.sample_random_action(key), carry

    def update(
        self, state: Any, key: Array, replay: Replay, context: Context
    ) -> tuple[Any, Metrics]:
        return state, {}

    def infer_task(
        self, state: Any, key: Array, obs: Array, reward: Array, setting: Setting
    ) -> Any:
        return ()
