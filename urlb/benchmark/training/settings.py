"""The setting that a protocol gives an agent, and whether the agent can train in it."""

import functools

from urlb.agents import Agent, Schedule, Setting
from urlb.benchmark.config.protocol import Protocol
from urlb.benchmark.config.run import Stage
from urlb.benchmark.training.compiled_agent import CompiledAgent
from urlb.tasks import Domain


def make_setting(agent: Agent, protocol: Protocol, domain: Domain, stage: Stage) -> Setting:
    steps = protocol.get_frame_budget(stage) // domain.action_repeat
    dataset_steps = protocol.get_dataset_episodes() * domain.max_episode_steps
    return Setting(
        domain=domain.name,
        obs_spec=domain.obs_spec,
        action_spec=domain.action_spec,
        episode_steps=domain.max_episode_steps,
        stage=stage,
        pretrained=stage == "finetune" and agent.pretrains and protocol.pretrain_frames > 0,
        total_steps=steps,
        schedule=Schedule(
            warmup_steps=protocol.warmup_frames // domain.action_repeat,
            block_steps=protocol.block_steps,
            block_updates=protocol.block_updates,
            replay_steps=dataset_steps or min(protocol.replay_steps, steps),
        ),
        hidden_dim=protocol.hidden_dim,
        embedding_dim=protocol.embedding_dim,
        batch_size=protocol.batch_size,
        learning_rate=protocol.learning_rate,
        n_step=protocol.n_step,
        discount=protocol.discount,
        action_repeat=domain.action_repeat,
        zero_shot=dataset_steps > 0,
    )


def validate_setting(agent: Agent, setting: Setting) -> None:
    """Raises `ValueError` with the reason why the agent cannot train."""
    if setting.pixels and not agent.takes_pixels:
        raise ValueError("it learns from states only, and this protocol is from pixels")
    if agent.zero_shot_only and not setting.zero_shot:
        raise ValueError(
            "it learns from a dataset, so give --protocol zero-shot-lite, zero-shot or "
            "zero-shot-smoke"
        )
    if setting.zero_shot and type(agent).infer_task is Agent.infer_task:
        raise ValueError(
            "a zero-shot protocol needs the method `infer_task`. To rank an exploration method, "
            "export its episodes and give them to --agent fb as --dataset"
        )
    agent.validate(setting)
    schedule = agent.schedule(setting)
    if min(schedule.block_steps, schedule.block_updates, schedule.replay_steps) < 1:
        raise ValueError(f"its blocks and replay cannot be empty, as they are in {schedule}")
    if setting.zero_shot and not setting.pretraining:
        return
    first_update = schedule.warmup_steps + schedule.block_steps
    if first_update < setting.episode_steps and not setting.zero_shot:
        raise ValueError(
            f"the first update comes after {first_update} steps, before an episode of "
            f"{setting.episode_steps} has finished; raise warmup_frames"
        )
    trained_steps = setting.total_steps - schedule.warmup_steps
    if trained_steps <= 0 or trained_steps % schedule.block_steps:
        raise ValueError(
            f"{setting.total_steps} steps are not its warm-up of {schedule.warmup_steps} "
            f"and then whole blocks of {schedule.block_steps}"
        )


@functools.lru_cache(maxsize=2)  # One for each stage
def compile_agent(
    agent: Agent, protocol: Protocol, domain: Domain, stage: Stage, run_count: int
) -> CompiledAgent:
    """Cached, since a domain's tasks and seeds share every compiled function."""
    setting = make_setting(agent, protocol, domain, stage)
    return CompiledAgent(agent, setting, run_count, protocol.precision)
