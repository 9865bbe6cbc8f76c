"""Loads an agent or a suite from a built-in name, `module:NAME` or `file.py:NAME`."""

import dataclasses
import functools
import inspect
from typing import Any, NamedTuple

from urlb.agents import Agent
from urlb.benchmark.config import overrides
from urlb.benchmark.config.protocol import Protocol
from urlb.benchmark.config.run import AgentSpec, NamedConfig, Stage
from urlb.benchmark.config.selection import BUILT_IN_AGENTS
from urlb.benchmark.config.suites import SUITES, Suite
from urlb.benchmark.storage import agent_classes, fingerprints
from urlb.benchmark.training import settings
from urlb.benchmark.training.importing import import_location
from urlb.benchmark.training.user_errors import format_user_error
from urlb.errors import InputError, make_unknown_name_error
from urlb.tasks import Domain

RENAMED_HOOKS = {
    "example_batch": "make_example_batch",
    "has_one_skill": "has_constant_skill",
    "improve": "update_actor_critic",
    "improve_actor": "update_actor",
    "improve_critic": "update_critic",
    "kept_critic": "transfer_critic",
    "manager_batch": "sample_manager_batch",
    "perturb": "add_clipped_noise",
    "renew_skill": "resample_skill",
    "review": "encode_for_reward",
    "rewards_before_fit": "reward_before_update",
    "sweeps": "uses_sweep",
    "view": "encode_for_loss",
    "warms_up_randomly": "uses_random_warmup",
    "with_archive": "mix_in_archive",
    "worker_action": "compute_worker_action",
    "worker_batch": "sample_worker_batch",
}
"""An agent that overrides an old name would silently train another algorithm under its version."""


class LoadedAgent(NamedTuple):
    name: str
    default: Agent
    fingerprint: str
    digests: dict[str, str]


@functools.cache
def load_agent(import_path: str) -> LoadedAgent:
    """Imports an agent once, so that later edits to its files do not reach this process."""
    location, _, class_name = BUILT_IN_AGENTS.get(import_path, import_path).rpartition(":")
    module, sources = import_location(location)
    agents = {n: c for n, c in vars(module).items() if inspect.isclass(c) and issubclass(c, Agent)}
    if class_name not in agents and hasattr(module, class_name):
        source_location = _get_source_location(getattr(module, class_name))
        raise InputError(
            f"{source_location}: {class_name} must subclass urlb.agents.Agent or Explorer."
        )
    if class_name not in agents:
        raise make_unknown_name_error(f"agent class in {location}", class_name, agents)
    origin = getattr(module, agent_classes.ORIGIN_ATTRIBUTE, module.__name__)
    name = import_path if import_path in BUILT_IN_AGENTS else f"{origin}.{class_name}"
    return LoadedAgent(
        name,
        _instantiate_default(agents[class_name]),
        fingerprints.compute_fingerprint(sources),
        fingerprints.compute_digests(sources),
    )


@functools.cache
def load_suite(import_path: str) -> tuple[str, Suite]:
    """Returns the name and the suite. A user's name includes the fingerprint of its code."""
    if import_path in SUITES:
        return import_path, SUITES[import_path]
    location, _, name = import_path.rpartition(":")
    module, sources = import_location(location)
    suites = {key: value for key, value in vars(module).items() if isinstance(value, Suite)}
    if name not in suites:
        raise make_unknown_name_error(f"urlb.Suite in {location}", name, suites)
    return f"{module.__name__}.{name}~{fingerprints.compute_fingerprint(sources)}", suites[name]


def clear_caches() -> None:
    """Makes the next calls import agents and suites again, and trace them again."""
    settings.compile_agent.cache_clear()
    load_agent.cache_clear()
    load_suite.cache_clear()


def _get_source_location(definition: Any) -> str:
    try:
        return f"{inspect.getsourcefile(definition)}:{inspect.getsourcelines(definition)[1]}"
    except (TypeError, OSError):
        return repr(definition)


def _instantiate_default(cls: type[Agent]) -> Agent:
    def make_error(problem: str) -> InputError:
        return InputError(f"{_get_source_location(cls)}: {cls.__name__} {problem}.")

    if inspect.isabstract(cls):
        raise make_error(f"must define {', '.join(sorted(cls.__abstractmethods__))}")
    fields = {field.name for field in dataclasses.fields(cls)}
    for name in sorted(fields):
        if any(inspect.isfunction(getattr(base, name, None)) for base in cls.__mro__[1:]):
            raise make_error(f"must rename its field {name}, which hides the method of that name")
    for old_name, name in RENAMED_HOOKS.items():
        if hasattr(cls, old_name) and hasattr(cls, name) and old_name not in fields:
            raise make_error(f"defines `{old_name}`, which is never called: the hook is `{name}`")
    for base in cls.__mro__:
        # Without the decorator, or without a type, an inherited field would keep its old default.
        annotations = inspect.get_annotations(base) if "__dataclass_fields__" in vars(base) else {}
        if unannotated_fields := sorted((fields & vars(base).keys()) - annotations.keys()):
            raise make_error(
                f"must be a @dataclass(frozen=True) and give {unannotated_fields[0]} a type"
            )
    try:
        agent = cls()
    except Exception as error:
        raise make_error(f"cannot be made without arguments. {format_user_error(error)}") from None
    for name in fields:
        if not _is_plain(getattr(agent, name)):
            raise make_error(f"must give {name} a default made of numbers, strings and tuples")
    return agent


def _is_plain(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str)


def instantiate(agent_spec: AgentSpec) -> Agent:
    loaded = load_agent(agent_spec.import_path)
    if loaded.fingerprint != agent_spec.fingerprint:
        raise InputError(f"{loaded.name} was edited after the command started. Run it again.")
    fingerprints.check_unchanged(agent_spec)
    return dataclasses.replace(loaded.default, **agent_spec.overrides)


def describe_agent(import_path: str) -> tuple[str, dict[str, Any]]:
    """Returns an agent's one-line description, and its fields with their defaults."""
    agent = load_agent(import_path).default
    return inspect.cleandoc(agent.__doc__ or "").partition("\n")[0], dataclasses.asdict(agent)


def resolve_agent(
    import_path: str, field_values: dict[str, Any], protocols: dict[Domain, Protocol]
) -> AgentSpec:
    """Applies the `--set` values. Raises `InputError` if the agent cannot train with them."""
    name, default, fingerprint, digests = load_agent(import_path)
    try:
        changes = overrides.convert_overrides(type(default), field_values, overrides.AGENT_PREFIX)
    except InputError as error:
        raise InputError(f"Agent {name}: {error}") from None
    try:
        agent = dataclasses.replace(default, **changes)
        pretrains = agent.pretrains and all(p.pretrain_frames for p in protocols.values())
        stages: list[Stage] = ["pretrain", "finetune"] if pretrains else ["finetune"]
        for domain, protocol in protocols.items():
            for stage in stages:
                settings.validate_setting(
                    agent, settings.make_setting(agent, protocol, domain, stage)
                )
    except Exception as error:
        reason = str(error) if type(error) is ValueError else format_user_error(error)
        raise InputError(f"{name} cannot train with these settings: {reason}.") from None

    def make_config(stage: Stage) -> NamedConfig:
        values = {
            field.name: getattr(agent, field.name)
            for field in dataclasses.fields(agent)
            if stage == "finetune" or not field.metadata.get("finetune_only")
        }
        return NamedConfig(overrides.derive_name(name, vars(default), values), name, values)

    configs = {stage: make_config(stage) for stage in stages}
    return AgentSpec(import_path, changes, configs, pretrains, fingerprint, fingerprint, digests)
