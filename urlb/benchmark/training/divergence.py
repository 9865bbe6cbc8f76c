"""Finds the first quantity of a failed run that was not finite. None of this runs before then."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr

from urlb.agents import DDPG, Context, Explorer, SkillExplorer
from urlb.benchmark.training import serialization
from urlb.benchmark.training.compiled_agent import PRNG_IMPL, CompiledAgent, UpdateMetrics
from urlb.benchmark.training.failures import DivergenceError, make_divergence_error


def diagnose_divergence(
    compiled: CompiledAgent, states: Any, blocks: Sequence[UpdateMetrics], run_index: int
) -> DivergenceError | None:
    """Returns None if the run's metrics in `blocks` are finite and its state holds no NaN."""
    agent, state = compiled.agent, compiled.select_run(states, run_index)
    metrics = _find_first_nonfinite_metrics(compiled, blocks, run_index)
    if isinstance(agent, DDPG) and (error := _diagnose_backbone(compiled, agent, state, metrics)):
        return error
    if metrics:
        names = " and ".join(metrics)
        return make_divergence_error(f"the metric {names}", list(metrics.values()), agent.update)
    for name, array in serialization.flatten({"state": state}).items():
        if np.isnan(array).any():  # A state may hold infinities by design.
            return DivergenceError(f"{name} from `update` or `end_block` is NaN", agent.update)
    return None


def _find_first_nonfinite_metrics(
    compiled: CompiledAgent, blocks: Sequence[UpdateMetrics], run_index: int
) -> dict[str, float]:
    """Returns the metrics that were not finite in the first update that had any."""
    for block in jax.device_get(blocks):
        values = zip(block.names, compiled.select_run(block.values, run_index), strict=True)
        if nonfinite := {name: value for name, value in values if not np.isfinite(value)}:
            return nonfinite
    return {}


def _diagnose_backbone(
    compiled: CompiledAgent, agent: DDPG, state: Any, metrics: dict[str, float]
) -> DivergenceError | None:
    """Checks the quantities in the order in which an update computes them."""
    if isinstance(agent, SkillExplorer) and _has_nan(state.inferred_skill) and not metrics:
        return make_divergence_error("the skill", np.nan, agent.infer_finetune_skill)
    if isinstance(agent, Explorer) and compiled.setting.pretraining:
        if "model/loss" in metrics:
            return make_divergence_error("the model's loss", metrics["model/loss"], agent.loss)
        # The loss was finite, and an update's reward uses the weights from after its step.
        if _has_nan(state.model.params) and not _fit_reads_nan_memory(compiled, state):
            return make_divergence_error("the gradient of the model's loss", np.nan, agent.loss)
        if "batch/reward" in metrics:
            reward = metrics["batch/reward"]
            return make_divergence_error("the intrinsic reward", reward, agent.reward)
    for name, quantity, method in (
        ("batch/reward", "the task's reward", None),
        ("critic/loss", "the critic's loss", agent.critic_loss),
        ("actor/loss", "the actor's loss", agent.actor_loss),
    ):
        if name in metrics:
            return make_divergence_error(quantity, metrics[name], method)
    return None


def _fit_reads_nan_memory(compiled: CompiledAgent, state: Any) -> bool:
    """Whether NaN in the model's memory, which `reward` writes, can reach the model's weights."""

    def update_weights(memory: Any, replay: Any) -> Any:
        before = state.replace(model=state.model.replace(memory=memory))
        context = Context(compiled.setting, np.int32(0), np.int32(0))  # type: ignore[arg-type]
        key = jax.random.key(0, impl=PRNG_IMPL)
        return compiled.agent.update(before, key, replay, context)[0].model.params

    replay = jax.eval_shape(lambda: compiled.select_run(compiled.make_replay(), 0))
    jaxpr = jax.make_jaxpr(update_weights)(state.model.memory, replay).jaxpr
    is_read = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[1]
    leaves = jax.tree.leaves(state.model.memory)
    return any(read and _has_nan(leaf) for leaf, read in zip(leaves, is_read, strict=False))


def _has_nan(tree: Any) -> bool:
    return any(np.isnan(array).any() for array in serialization.flatten(tree).values())
