"""What `--protocol` names: tasks, with the protocol that they are run under."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from urlb.benchmark.config.protocol import LITE, Protocol, ZeroShotProtocol
from urlb.tasks import Domain, Task, registry


@dataclass(frozen=True)
class Suite:
    tasks: Sequence[Task]
    protocol: Protocol = LITE
    seeds: str = "1"
    domain_overrides: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Fields of the protocol that have other values in some domains."""
    description: str = ""

    def __post_init__(self) -> None:
        if not self.tasks or len({task.name for task in self.tasks}) < len(self.tasks):
            raise ValueError("a suite needs at least one task, and a different name for each")
        if any("pretrain_frames" in overrides for overrides in self.domain_overrides.values()):
            raise ValueError("pretrain_frames must be the same in all of a suite's domains")
        if self.zero_shot and not set(self.tasks) <= set(registry.CONTROL_TASKS):
            raise ValueError("a zero-shot suite can only have built-in tasks from states")

    def protocol_for(self, domain: Domain, overrides: dict[str, Any]) -> Protocol:
        overrides = self.domain_overrides.get(domain.name, {}) | overrides
        return self.protocol.changed(overrides, domain.action_repeat)

    @property
    def pixels(self) -> bool:
        return any(task.domain.pixels for task in self.tasks)

    @property
    def zero_shot(self) -> bool:
        return isinstance(self.protocol, ZeroShotProtocol)

    def pretraining_task(self, domain: Domain) -> Task:
        tasks = [task for task in self.tasks if task.domain == domain]
        return next((task for task in tasks if task.name == domain.pretrain_task), tasks[0])


_SMOKE = {
    "pretrain_frames": 2_000,
    "finetune_frames": 2_000,
    "warmup_frames": 1_000,
    "hidden_dim": 32,
    "embedding_dim": 16,
    "batch_size": 32,
    "eval_every_frames": 0,
    "score_episodes": 1,
}
_HIRO = {
    "pretrain_frames": 0,
    "finetune_frames": 10_000_000,
    "warmup_frames": 2_500,
    "hidden_dim": 300,
    "batch_size": 100,
    "n_step": 1,
    "replay_steps": 200_000,
    "eval_every_frames": 50_000,
    "eval_episodes": 10,
    "score_episodes": 50,
}
_POINT = {"finetune_frames": 300_000, "hidden_dim": 64, "eval_every_frames": 20_000}
_GYM = {
    "pretrain_frames": 0,
    "finetune_frames": 300_000,
    "warmup_frames": 10_000,
    "batch_size": 512,
    "eval_every_frames": 50_000,
    "eval_episodes": 10,
    "score_episodes": 50,
}
_LANDER = {"finetune_frames": 1_500_000}
_EXTRA_DOMAINS = "Cheetah, Hopper and the point-mass maze"
_ZERO_SHOT_LITE = ZeroShotProtocol(
    pretrain_frames=160_000,
    block_steps=50,
    block_updates=50,
    hidden_dim=128,
    embedding_dim=64,
    batch_size=128,
    learning_rate=7e-4,
    eval_every_frames=10_000,
    eval_episodes=1,
    collection="collect-lite",
    dataset_episodes=500,
)
_ZERO_SHOT_SMOKE = _SMOKE | {
    "pretrain_frames": 200,
    "finetune_frames": 0,
    "warmup_frames": 0,
    "collection": "collect-smoke",
    "dataset_episodes": 2,
    "inference_states": 100,
}
_MAZE_DISCOUNT = {registry.POINT_MASS_MAZE.name: {"discount": 0.99}}
_COLLECT = {"snapshot_frames": (), "eval_every_frames": 0}

SUITES = {
    "urlb": Suite(registry.URLB, Protocol(), "1-10", description="for papers, and needs a GPU"),
    "lite": Suite(registry.URLB, LITE, description="for development on a laptop"),
    "smoke": Suite(
        registry.URLB, LITE.changed(_SMOKE), description="for checking that everything runs"
    ),
    "urlb-pixels": Suite(
        registry.URLB_PIXELS,
        Protocol(batch_size=256),
        "1-10",
        description="for papers on learning from images, and needs a GPU",
    ),
    "smoke-pixels": Suite(
        registry.URLB_PIXELS,
        LITE.changed(_SMOKE | {"block_updates": 2}),
        description="for checking that everything runs from images",
    ),
    "urlb-extra": Suite(
        registry.EXTRA, Protocol(), "1-10", description=f"for papers on {_EXTRA_DOMAINS}"
    ),
    "lite-extra": Suite(registry.EXTRA, LITE, description=f"for development on {_EXTRA_DOMAINS}"),
    "hiro-ant": Suite(
        registry.HIRO, LITE.changed(_HIRO), "1", {"point_maze": _POINT}, "for HIRO's own tasks"
    ),
    "udrl-gym": Suite(
        registry.GYM, LITE.changed(_GYM), "1", {"lunar_lander": _LANDER}, "for UDRL's own tasks"
    ),
    "zero-shot": Suite(
        registry.ZERO_SHOT,
        ZeroShotProtocol(),
        "1-10",
        _MAZE_DISCOUNT,
        "for papers on zero-shot RL, and needs a GPU",
    ),
    "zero-shot-lite": Suite(
        registry.ZERO_SHOT, _ZERO_SHOT_LITE, "1", _MAZE_DISCOUNT, "for zero-shot RL on a laptop"
    ),
    "zero-shot-smoke": Suite(
        registry.ZERO_SHOT,
        _ZERO_SHOT_LITE.changed(_ZERO_SHOT_SMOKE),
        description="for checking that zero-shot RL runs",
    ),
    "collect": Suite(
        registry.ZERO_SHOT,
        Protocol(pretrain_frames=5_000_000).changed(_COLLECT),
        description="for collecting the dataset of zero-shot",
    ),
    "collect-lite": Suite(
        registry.ZERO_SHOT,
        LITE.changed(_COLLECT | {"pretrain_frames": 500_000, "block_updates": 5}),
        description="for collecting the dataset of zero-shot-lite",
    ),
    "collect-smoke": Suite(
        registry.ZERO_SHOT,
        LITE.changed(_COLLECT | _SMOKE),
        description="for collecting the dataset of zero-shot-smoke",
    ),
}
UNASSIGNED = "unassigned"
"""The protocol of scores whose file names none."""


def get_comparability_warning(protocol_name: str) -> str:
    """Returns what a reader must know before quoting scores of this protocol."""
    if protocol_name in ("urlb", "urlb-pixels", "zero-shot"):
        return ""
    if protocol_name == UNASSIGNED:
        return (
            "These scores name no protocol, so they rank apart; --assign-protocol gives them one."
        )
    suite = SUITES.get(protocol_name)
    description = suite.description if suite else "not a standard protocol"
    base = SUITES.get(protocol_name.partition("+")[0])
    if base and base.zero_shot:
        return f"{protocol_name} is {description}. Only zero-shot has the published sizes."
    if base and base.tasks not in (registry.URLB, registry.URLB_PIXELS):
        return f"{protocol_name} is {description}. Its tasks are never ranked with URLB's 12."
    published = "urlb-pixels" if "-pixels" in protocol_name else "urlb"
    return f"{protocol_name} is {description}. Only {published} scores compare with published ones."
