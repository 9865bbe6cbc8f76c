"""Decides an agent's track. `standard` is the unchanged DDPG backbone on the task's own reward."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
from jax.interpreters.partial_eval import dce_jaxpr

from urlb.agents import DDPG, Agent, Context, Explorer, SkillExplorer
from urlb.benchmark.config.protocol import Protocol
from urlb.benchmark.training.settings import make_setting
from urlb.benchmark.worker.tracing import Tracer, hash_programs
from urlb.tasks import Domain

BACKBONE_METHODS = (
    "schedule",
    "init",
    "act",
    "update",
    "sample",
    "update_actor_critic",
    "critic_loss",
    "compute_next_value",
    "actor_loss",
    "add_clipped_noise",
)
"""Overriding one of these changes the backbone."""
RESTRICTED_METHODS = "relabel", "end_block", "transfer", "init_encoder"
"""An override of these is traced, to see that it leaves the backbone's fine-tuning unchanged."""


def list_open_reasons(agent: Agent, protocols: Mapping[Domain, Protocol]) -> list[str]:
    """Returns why an agent is on track `open`, or nothing if it is on track `standard`."""
    if not isinstance(agent, DDPG):
        return ["it does not use the DDPG backbone"]
    base = Explorer if isinstance(agent, Explorer) else DDPG
    defaults = {field.name: field.default for field in dataclasses.fields(DDPG)}
    defaults["critic_trains_encoder"] = base.critic_trains_encoder
    reasons = [
        f"{name} is {getattr(agent, name)}, not {default}"
        for name, default in defaults.items()
        if getattr(agent, name) != default
    ]
    reasons += [
        f"it overrides `{name}`" for name in BACKBONE_METHODS if _is_overridden(agent, name)
    ]
    overridden = [name for name in RESTRICTED_METHODS if _is_overridden(agent, name)]
    if reasons or not overridden:
        return reasons
    for domain, protocol in protocols.items():
        try:
            tracer = Tracer(agent, make_setting(agent, protocol, domain, "finetune"))
            reasons = list(_iterate_traced_reasons(tracer, base, overridden))
        except Exception:  # The run raises this again, and records it.
            reasons = ["its fine-tuning cannot be traced"]
        if reasons:
            break
    return reasons


def _is_overridden(agent: Agent, name: str) -> bool:
    """Goes by where the code is defined, so that replacing DDPG's own attribute counts too.

    Every base class counts, since the library's methods reach a later mixin through `super()`.
    """
    library_files = set(map(inspect.getfile, (Agent, DDPG, Explorer, SkillExplorer)))
    methods = (vars(owner)[name] for owner in (agent, *type(agent).__mro__) if name in vars(owner))
    codes = (getattr(method, "__code__", None) for method in methods)
    return any(not code or code.co_filename not in library_files for code in codes)


def _iterate_traced_reasons(tracer: Tracer, base: type[DDPG], names: list[str]) -> Iterator[str]:
    agent, setting = tracer.agent, tracer.setting
    assert isinstance(agent, DDPG)

    def select_backbone(state: Any) -> Any:
        return state.actor, state.critic, state.target_critic, state.encoder

    def hash_output(method: Callable[..., Any], *args: Any) -> str:
        program = tracer.trace_method(method, *args).jaxpr
        # Constants become arguments, so that the unused ones are dropped too.
        program = program.replace(constvars=[], invars=[*program.constvars, *program.invars])
        return hash_programs(dce_jaxpr(program, [True] * len(program.outvars))[0])

    def hash_relabel(relabel: Callable[..., Any]) -> str:
        def call_relabel(state: Any, key: Any, context: Context, replay: Any) -> Any:
            batch = agent.sample(key, replay, setting.batch_size, setting)
            state, batch, _ = relabel(state, batch, key, context)
            return select_backbone(state), batch

        return hash_output(call_relabel, tracer.replay)

    def hash_end_block(end_block: Callable[..., Any]) -> str:
        def call_end_block(state: Any, key: Any, context: Context, replay: Any) -> Any:
            return select_backbone(end_block(state, key, replay, context))

        return hash_output(call_end_block, tracer.replay)

    if "relabel" in names and hash_relabel(agent.relabel) != hash_relabel(
        base.relabel.__get__(agent)
    ):
        yield "`relabel` changes the backbone or its batch, such as the reward, in fine-tuning"
    if "end_block" in names and hash_end_block(agent.end_block) != hash_end_block(lambda s, *_: s):
        yield "`end_block` changes the actor, the critic or the encoder in fine-tuning"
    if "init_encoder" in names:
        expected = jax.eval_shape(
            lambda key: DDPG.init_encoder(agent, key, setting), jax.random.key(0)
        )
        if tracer.state.encoder.network != expected.network:
            yield "`init_encoder` replaces the backbone's encoder"
    if "transfer" in names and setting.pretrained:
        transferred = jax.eval_shape(agent.transfer, tracer.state, tracer.state)
        if len({jax.tree.structure(select_backbone(s)) for s in (tracer.state, transferred)}) > 1:
            yield "`transfer` replaces one of the backbone's networks or optimisers"
