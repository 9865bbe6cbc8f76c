"""The contract between an agent and the training loop."""

import abc
import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from jax import Array

from urlb.agents.replay import Replay
from urlb.agents.setting import Schedule, Setting

Metrics = dict[str, Array]


class ContractError(TypeError):
    """One of an agent's methods returned something that the loop cannot use."""

    def __init__(self, method: Callable[..., Any], problem: str) -> None:
        super().__init__(f"`{method.__name__}` {problem}")
        self.method = method


def prefix_metrics(part: str, metrics: Metrics) -> Metrics:
    return {f"{part}/{name}": value for name, value in metrics.items()}


def finetune_only[T](default: T) -> T:
    """A field that pretraining never reads, so that its variants share one pretraining run."""
    return dataclasses.field(default=default, metadata={"finetune_only": True})


@dataclass(frozen=True)
class Context:
    """A run's progress. `setting` and `evaluating` are plain values that code may branch on."""

    setting: Setting
    step: Array
    """Training steps taken before this one. It is constant during an evaluation."""
    episode_step: Array
    """Steps taken in this episode before this one."""
    evaluating: bool = False

    @property
    def warming_up(self) -> Array:
        return self.step < self.setting.schedule.warmup_steps


class Outcome(NamedTuple):
    """One environment transition."""

    obs: Array
    action: Array
    reward: Array
    """Always 0 in pretraining."""
    discount: Array
    """0 if the episode terminated; 1 otherwise, also at the time limit."""
    next_obs: Array
    last: Array


@dataclass(frozen=True)
class Agent(abc.ABC):
    """Hyper-parameters, with pure functions that the loop compiles.

    The *state* is a pytree of what the agent has learned; only updates change it. The *carry* is
    a small pytree of what it is doing now, such as a skill or a goal. The carry lasts across
    episodes, and the one that `act` returns is stored in the replay beside its action.
    """

    takes_pixels: ClassVar[bool] = False
    """Whether it can learn from images. If not, it is rejected under a protocol of pixels."""
    zero_shot_only: ClassVar[bool] = False
    """Whether it needs a dataset. If so, only zero-shot protocols accept it."""

    @property
    def pretrains(self) -> bool:
        """False for an agent that always learns from scratch."""
        return True

    def validate(self, setting: Setting) -> None:  # noqa: B027
        """Raises `ValueError` if this agent cannot train in `setting`."""

    def schedule(self, setting: Setting) -> Schedule:
        """The warm-up, update rate and replay size. `setting` holds the protocol's."""
        return setting.schedule

    @abc.abstractmethod
    def init(self, key: Array, setting: Setting) -> Any:
        """An untrained state."""

    def transfer(self, fresh: Any, pretrained: Any) -> Any:
        """The state that fine-tuning starts from. Optimiser states are fresh in both arguments."""
        return pretrained

    def init_carry(self, setting: Setting) -> Any:
        """The carry before the first episode."""
        return ()

    def begin_episode(
        self, state: Any, carry: Any, key: Array, obs: Array, context: Context
    ) -> Any:
        """The carry for a new episode. All episodes of one evaluation get the same key."""
        return carry

    @abc.abstractmethod
    def act(
        self, state: Any, carry: Any, key: Array, obs: Array, context: Context
    ) -> tuple[Array, Any]:
        """An action for one observation, and the carry that chose it."""

    def observe(self, state: Any, carry: Any, outcome: Outcome, context: Context) -> Any:
        """The carry after a step. `context` is the one that `act` saw for that step."""
        return carry

    @abc.abstractmethod
    def update(
        self, state: Any, key: Array, replay: Replay, context: Context
    ) -> tuple[Any, Metrics]:
        """One learning step, with scalar metrics."""

    def end_block(self, state: Any, key: Array, replay: Replay, context: Context) -> Any:
        """Work that is due once after a block of updates, rather than in each."""
        return state

    def infer_task(
        self, state: Any, key: Array, obs: Array, reward: Array, setting: Setting
    ) -> Any:
        """The carry that solves a task, given the rewards [N] for reaching the states `obs` [N, D].

        Only zero-shot protocols call it, and they reject an agent that does not define it.
        """
        raise NotImplementedError
