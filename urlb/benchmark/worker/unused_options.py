"""Finds `--set` values that have no effect, by recording which fields the agents read."""

import dataclasses
import sys
import typing
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from urlb.agents import Agent, Setting
from urlb.benchmark.config.overrides import AGENT_PREFIX
from urlb.benchmark.config.protocol import Protocol
from urlb.benchmark.config.run import AgentSpec, Stage
from urlb.benchmark.training import loader
from urlb.benchmark.training.settings import make_setting
from urlb.benchmark.worker.tracing import Tracer
from urlb.tasks import Domain

Protocols = Mapping[Domain, Protocol]
_SETTING_FIELDS = Protocol.__dataclass_fields__.keys() & Setting.__dataclass_fields__.keys()
_SCHEDULE_FIELDS = {
    "warmup_frames": "warmup_steps",
    "block_steps": "block_steps",
    "block_updates": "block_updates",
    "replay_steps": "replay_steps",
}
_PRETRAINING_FIELDS = {"pretrain_frames", "snapshot_frames", "finetune_from"}


def list_warnings(
    agent_specs: Sequence[AgentSpec], protocol_keys: Sequence[str], protocols: Protocols
) -> list[str]:
    """Returns a warning for each overridden field that none of the agents reads."""
    agents = [loader.instantiate(spec) for spec in agent_specs]
    agent_keys = {AGENT_PREFIX + name for spec in agent_specs for name in spec.overrides}
    unread = agent_keys | set(protocol_keys)
    if any(protocol.eval_every_frames for protocol in protocols.values()):
        unread -= {"eval_episodes"}
    for agent in agents:
        unread = _find_unread_keys(agent, unread, protocols)
    names = dict.fromkeys(spec.base for spec in agent_specs)
    subject = f"{', '.join(names)} {'do' if len(names) > 1 else 'does'}"
    warnings = []
    for key in sorted(unread):
        condition = _find_condition(agents, key, protocols)
        reason = f"it applies only with {condition}" if condition else f"{subject} not read it"
        warnings.append(f"--set {key} has no effect: {reason}.")
    return warnings


def _find_unread_keys(agent: Agent, keys: set[str], protocols: Protocols) -> set[str]:
    """Traces only until all of `keys` have been read, which is usually in `init`."""
    traceable = _SETTING_FIELDS | _SCHEDULE_FIELDS.keys() | {"precision", "eval_episodes"}
    unread = {key for key in keys if key.startswith(AGENT_PREFIX) or key in traceable}
    if not agent.pretrains:
        unread |= keys & _PRETRAINING_FIELDS
    read: set[str] = set()
    try:
        for _ in _trace_reads(agent, protocols, read, "precision" in unread):
            if unread <= read:
                break
    except Exception:  # The run raises this again, and records it.
        return set()
    return unread - read


def _trace_reads(
    agent: Agent, protocols: Protocols, read: set[str], includes_precision: bool
) -> Iterator[None]:
    """Adds to `read` the keys that the agent reads, and yields after each part of the work."""
    agent = _record_reads(agent, read, AGENT_PREFIX)
    stages: list[Stage] = ["pretrain", "finetune"] if agent.pretrains else ["finetune"]
    yield
    for domain, protocol in sorted(protocols.items(), key=lambda item: -item[0].obs_dim):
        for stage in stages if protocol.pretrain_frames else stages[-1:]:
            setting = _record_reads(make_setting(agent, protocol, domain, stage), read)
            for key, name in _SCHEDULE_FIELDS.items():
                value = 2 * getattr(setting.schedule, name) + 2
                schedule = dataclasses.replace(setting.schedule, **{name: value})
                changed = dataclasses.replace(setting, schedule=schedule)
                if agent.schedule(changed) != agent.schedule(setting):
                    read.add(key)
            yield
            precision = "bfloat16" if includes_precision else protocol.precision
            for program in Tracer(agent, setting, precision).iterate_programs():
                if includes_precision and "bf16[" in str(program):
                    read.add("precision")
                yield


def _record_reads[T](instance: T, read: set[str], prefix: str = "") -> T:
    """Returns a copy of a dataclass instance that adds the fields read from it to `read`."""
    cls: Any = type(instance)
    values = {field.name: getattr(instance, field.name) for field in dataclasses.fields(cls)}

    def get_attribute(self: Any, name: str) -> Any:
        caller = sys._getframe(1)
        # `dataclasses.replace` only passes the values on, to another recording instance.
        if caller.f_globals is not vars(dataclasses) or "replace" not in caller.f_code.co_name:
            read.update(prefix + field for field in values if name in (field, "__dict__"))
        return cls.__getattribute__(self, name)

    return type(cls)(cls.__name__, (cls,), {"__getattribute__": get_attribute})(**values)


def _find_condition(agents: list[Agent], key: str, protocols: Protocols) -> str | None:
    """Returns a value of a boolean or literal field with which an agent would read `key`."""
    if key == "eval_episodes":
        return "eval_every_frames above 0"
    first_protocol = dict([next(iter(protocols.items()))])
    for agent in agents if key.startswith(AGENT_PREFIX) else ():
        for name, value in _iterate_alternatives(agent):
            changed = dataclasses.replace(agent, **{name: value})
            if not _find_unread_keys(changed, {key}, first_protocol):
                return f"{AGENT_PREFIX}{name}={value}"
    return None


def _iterate_alternatives(agent: Agent) -> Iterator[tuple[str, Any]]:
    """Yields the other values of the agent's boolean and literal fields."""
    for field in reversed(dataclasses.fields(agent)):
        is_literal = typing.get_origin(field.type) is typing.Literal
        values = typing.get_args(field.type) if is_literal else ()
        for value in (False, True) if field.type is bool else values:
            if value != getattr(agent, field.name):
                yield field.name, value
