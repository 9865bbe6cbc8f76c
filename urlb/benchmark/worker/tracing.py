"""Traces an agent's methods without running them, and hashes the programs that they compute."""

import contextlib
import dataclasses
import functools
import hashlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from urlb.agents import Agent, Context, Outcome, Setting
from urlb.benchmark.config.protocol import Protocol
from urlb.benchmark.config.run import RunSpec, Stage
from urlb.benchmark.training import loader
from urlb.benchmark.training.compiled_agent import INIT, CompiledAgent, make_stream_key
from urlb.benchmark.training.settings import make_setting
from urlb.errors import InputError
from urlb.tasks import Domain

_ADDRESS = re.compile(r"0x[0-9a-f]+")
_INDEX = jax.ShapeDtypeStruct((), jnp.int32)


class Tracer:
    """Calls functions on abstract values of an agent's state, carry and replay."""

    def __init__(self, agent: Agent, setting: Setting, precision: str = "float32") -> None:
        self.agent = agent
        self._compiled = CompiledAgent(agent, setting, precision=precision)
        self.setting = self._compiled.setting
        self.init_program, self.state = self._trace_function(
            lambda seed: agent.init(make_stream_key(seed, INIT), self.setting), _INDEX
        )

    def trace_method(self, method: Callable[..., Any], *args: Any) -> ClosedJaxpr:
        """Traces `method(state, key, context, *args)`."""

        def call_method(state: Any, seed: Any, step: Any, episode_step: Any, *args: Any) -> Any:
            context = Context(self.setting, step, episode_step)
            return method(state, make_stream_key(seed, INIT), context, *args)

        return self._trace_function(call_method, self.state, _INDEX, _INDEX, _INDEX, *args)[0]

    @functools.cached_property
    def replay(self) -> Any:
        return jax.eval_shape(self._compiled.make_replay)

    def iterate_programs(self) -> Iterator[ClosedJaxpr]:
        """Yields every program of the stage, the cheapest to trace first."""
        agent, setting = self.agent, self.setting
        obs, action = setting.obs_spec.generate_value(), setting.action_spec.generate_value()
        carry, scalar = agent.init_carry(setting), np.float32(0)
        outcome = Outcome(*(obs, action, scalar, scalar, obs, np.False_))  # type: ignore[arg-type]

        def run_step(state: Any, key: Any, context: Context, carry: Any, outcome: Outcome) -> Any:
            return [
                (
                    agent.begin_episode(state, carry, key, outcome.obs, mode),
                    agent.act(state, carry, key, outcome.obs, mode),
                    agent.observe(state, carry, outcome, mode),
                )
                for mode in (context, dataclasses.replace(context, evaluating=True))
            ]

        yield self.init_program
        yield self._trace_function(lambda: agent.init_carry(setting))[0]
        if setting.pretrained:
            yield self._trace_function(agent.transfer, self.state, self.state)[0]
        yield self.trace_method(run_step, carry, outcome)
        if setting.zero_shot and not setting.pretraining:
            yield self.trace_method(
                lambda state, key, _, obs, reward: agent.infer_task(
                    state, key, obs, reward, setting
                ),
                np.zeros((setting.batch_size, setting.obs_dim), np.float32),
                np.zeros(setting.batch_size, np.float32),
            )
            return
        for hook in agent.end_block, agent.update:
            yield self.trace_method(
                lambda state, key, context, replay, hook=hook: hook(state, key, replay, context),
                self.replay,
            )

    def _trace_function(self, function: Callable[..., Any], *args: Any) -> tuple[ClosedJaxpr, Any]:
        at_precision = self._compiled.vmap_over_runs(function)
        return jax.make_jaxpr(at_precision, return_shape=True)(*args)


def hash_run(run: RunSpec) -> str | None:
    with contextlib.suppress(InputError):  # The run raises this again, and records it.
        return hash_stage(loader.instantiate(run.agent_spec), run.protocol, run.domain, run.stage)
    return None


@functools.lru_cache(maxsize=8)
def hash_stage(agent: Agent, protocol: Protocol, domain: Domain, stage: Stage) -> str | None:
    """Hashes all that an agent computes in a stage, constants included.

    Hashes compare only within one JAX version and backend, so they include both. Returns None if
    the agent raises, which its run reports, or if it calls Python code that a trace does not show.
    """
    with contextlib.suppress(Exception):
        tracer = Tracer(agent, make_setting(agent, protocol, domain, stage), protocol.precision)
        paths = [path for path, _ in jax.tree.leaves_with_path(tracer.state)]
        header = jax.__version__, jax.default_backend(), tracer.setting.schedule, paths
        return hash_programs(header, *tracer.iterate_programs())
    return None


def hash_programs(*values: Any) -> str:
    """Hashes jaxprs and plain values. Names of variables and functions do not count."""
    digest = hashlib.sha256()
    for token in _iterate_tokens(values):
        digest.update(token)
    return digest.hexdigest()[:16]


def _iterate_tokens(value: Any) -> Iterator[bytes]:
    if isinstance(value, ClosedJaxpr | Jaxpr):
        yield from _iterate_tokens(list(getattr(value, "consts", ())))
        yield from _iterate_jaxpr_tokens(getattr(value, "jaxpr", value))
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _iterate_tokens(item)
    elif hasattr(value, "__array__") and not isinstance(value, type):
        is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
        yield np.asarray(jax.random.key_data(value) if is_key else value).tobytes()
    elif not callable(value):  # Such as a custom derivative, which tracing has already applied
        yield _ADDRESS.sub("", repr(value)).encode()
    yield b";"


def _iterate_jaxpr_tokens(jaxpr: Jaxpr) -> Iterator[bytes]:
    indices: dict[Any, int] = {}

    def describe_atoms(atoms: Any) -> list[Any]:
        return [
            (str(x.aval), x.val if isinstance(x, Literal) else indices.setdefault(x, len(indices)))
            for x in atoms
        ]

    yield from _iterate_tokens(describe_atoms([*jaxpr.constvars, *jaxpr.invars]))
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        if name in ("pure_callback", "io_callback"):
            raise ValueError(f"the result of {name} is not part of the trace")
        atoms = describe_atoms([*equation.invars, *equation.outvars])
        parameters = sorted(item for item in equation.params.items() if item[0] != "name")
        yield from _iterate_tokens((name, atoms, parameters))
    yield from _iterate_tokens(describe_atoms(jaxpr.outvars))
