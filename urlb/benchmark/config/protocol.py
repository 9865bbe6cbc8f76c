"""The budgets and sizes under which scores are comparable."""

import dataclasses
from collections.abc import Container
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from msgspec import Meta

from urlb.errors import InputError

Positive = Annotated[int, Meta(gt=0, le=10**9)]
Count = Annotated[int, Meta(ge=0, le=10**9)]

# No change to these alters what pretraining learns.
FINETUNE_ONLY = frozenset(
    [
        *("finetune_frames", "finetune_from", "inference_states"),
        *("eval_every_frames", "eval_episodes", "score_episodes"),
    ]
)


@dataclass(frozen=True)
class Protocol:
    """The defaults are URLB's. docs/protocols.md describes each field."""

    pretrain_frames: Count = 2_000_000
    snapshot_frames: tuple[Positive, ...] = (100_000, 500_000, 1_000_000)
    finetune_from: Count = 0
    finetune_frames: Positive = 100_000
    warmup_frames: Count = 4_000
    block_steps: Positive = 2
    block_updates: Positive = 1
    hidden_dim: Positive = 1024
    embedding_dim: Positive = 512
    batch_size: Annotated[int, Meta(ge=2, le=10**9)] = 1024
    learning_rate: Annotated[float, Meta(gt=0)] = 1e-4
    n_step: Annotated[int, Meta(gt=0, le=100)] = 3
    discount: Annotated[float, Meta(ge=0, le=1)] = 0.99
    replay_steps: Positive = 1_000_000
    eval_every_frames: Count = 10_000
    eval_episodes: Positive = 10
    score_episodes: Positive = 10
    precision: Literal["float32", "bfloat16"] = "float32"

    def get_frame_budget(self, stage: str) -> int:
        return self.pretrain_frames if stage == "pretrain" else self.finetune_frames

    def get_dataset_episodes(self) -> int:
        """Returns 0 unless the protocol is zero-shot."""
        return 0

    def get_snapshot_frames(self, stage: str) -> list[int]:
        """Returns the frames at which a run of this stage is saved."""
        earlier = self.snapshot_frames if stage == "pretrain" else ()
        return sorted(
            {
                min(frame, self.get_frame_budget(stage))
                for frame in (*earlier, self.get_frame_budget(stage))
            }
        )

    def get_evaluation_episodes(self, stage: str) -> dict[int, int]:
        """Returns the episode count of each evaluation of this stage, by frame."""
        budget, interval = self.get_frame_budget(stage), self.eval_every_frames
        counts = dict.fromkeys(
            range(0, budget + 1, interval) if interval else (), self.eval_episodes
        )
        return counts | ({budget: self.score_episodes} if stage == "finetune" else {})

    @property
    def start_frame(self) -> int:
        """The pretraining frame that fine-tuning starts from."""
        return self.finetune_from or self.pretrain_frames

    def get_stage_fields(self, stage: str) -> dict[str, Any]:
        """Returns the fields that a run of this stage depends on."""
        excluded = FINETUNE_ONLY if stage == "pretrain" else ()
        return {k: v for k, v in dataclasses.asdict(self).items() if k not in excluded}

    def changed(self, changes: dict[str, Any], action_repeat: int = 1) -> Self:
        """Returns a copy with `changes`. Raises `InputError` if it could not train."""
        result = dataclasses.replace(self, **changes)
        if result.finetune_from == result.pretrain_frames:
            result = dataclasses.replace(result, finetune_from=0)
        result._validate_budgets(action_repeat)
        return result

    def _validate_budgets(self, action_repeat: int) -> None:
        aligned = [
            ("pretrain_frames", self.pretrain_frames),
            ("finetune_frames", self.finetune_frames),
            ("warmup_frames", self.warmup_frames),
            ("eval_every_frames", self.eval_every_frames),
            *(("snapshot_frames", frame) for frame in self.get_snapshot_frames("pretrain")),
        ]
        for name, frames in aligned:
            if frames % (self.block_steps * action_repeat):
                times = f" times the {action_repeat} frames of a step" if action_repeat > 1 else ""
                raise InputError(
                    f"{name} ({frames}) must be a multiple of block_steps ({self.block_steps})"
                    f"{times}."
                )
        for stage in ("pretrain", "finetune"):
            if 0 < self.get_frame_budget(stage) <= self.warmup_frames:
                raise InputError(
                    f"{stage}_frames ({self.get_frame_budget(stage)}) must exceed warmup_frames "
                    f"({self.warmup_frames}), or the agent would never update."
                )
        if self.start_frame not in self.get_snapshot_frames("pretrain"):
            raise InputError(
                f"finetune_from ({self.finetune_from}) must be a frame at which pretraining saves "
                f"a snapshot: {', '.join(map(str, self.get_snapshot_frames('pretrain')))}."
            )


@dataclass(frozen=True)
class ZeroShotProtocol(Protocol):
    """Pretraining on a dataset, then task inference. docs/zero-shot.md describes each field.

    No environment is stepped in training, so a frame stands for one update.
    """

    pretrain_frames: Positive = 1_000_000
    finetune_frames: Count = 0
    warmup_frames: Count = 0
    block_steps: Positive = 10
    block_updates: Positive = 10
    n_step: Annotated[int, Meta(gt=0, le=100)] = 1
    discount: Annotated[float, Meta(ge=0, le=1)] = 0.98
    replay_steps: Count = 0
    eval_every_frames: Count = 100_000
    collection: Literal["collect", "collect-lite", "collect-smoke"] = "collect"
    dataset_episodes: Annotated[int, Meta(gt=0, le=100_000)] = 5000
    inference_states: Annotated[int, Meta(gt=0, le=10**7)] = 10_000

    def get_dataset_episodes(self) -> int:
        return self.dataset_episodes

    def _validate_budgets(self, action_repeat: int) -> None:
        for name in ("finetune_frames", "warmup_frames", "replay_steps"):
            if getattr(self, name):
                raise InputError(
                    f"{name} does not apply to a zero-shot protocol, which learns only from a "
                    "dataset. Its budgets are pretrain_frames and dataset_episodes."
                )
        super()._validate_budgets(action_repeat)


def get_protocol_class(stored_fields: Container[str]) -> type[Protocol]:
    return ZeroShotProtocol if "dataset_episodes" in stored_fields else Protocol


LITE = Protocol(
    pretrain_frames=100_000,
    block_steps=50,
    block_updates=25,
    hidden_dim=128,
    embedding_dim=128,
    batch_size=128,
    learning_rate=1e-3,
    eval_episodes=1,
)
