"""Chooses actions for all environments in one call, and steps them."""

from typing import Any

import numpy as np

from urlb.agents.interface import ContractError
from urlb.benchmark.training.compiled_agent import CompiledAgent
from urlb.benchmark.training.failures import DivergenceError, make_divergence_error
from urlb.benchmark.training.step_buffer import StepBuffer
from urlb.tasks.vector import StepErrors, VectorEnvironment


class RolloutActor:
    """Call `dispatch_actions`, then `wait_for_actions`. Work dispatched in between overlaps."""

    def __init__(self, compiled: CompiledAgent, state: Any, packed: Any, evaluating: bool) -> None:
        # Under a zero-shot protocol, rewards would let an agent adapt in its scored episodes.
        hides_reward = compiled.setting.pretraining or compiled.setting.zero_shot
        self.buffer = StepBuffer(compiled.packer, packed, hides_reward)
        self._compiled = compiled
        self._act = compiled.get_act_function(state, self.buffer.packed, evaluating)
        self.set_params(state)

    def set_params(self, state: Any) -> None:
        self._params = self._act.select_leaves(state)

    def dispatch_actions(self) -> None:
        self._result = self._act.call(self._params, self.buffer.packed)
        self._result.copy_to_host_async()

    def wait_for_actions(self) -> StepErrors:
        """Writes the actions to the buffer. Returns an error for each one outside the spec."""
        self.buffer.packed[...] = self._result
        in_bounds = self.buffer.fields.in_bounds
        if np.count_nonzero(in_bounds) == len(in_bounds):
            return {}
        return {index: self._make_error(index) for index in np.flatnonzero(in_bounds == 0).tolist()}

    def step_environment(self, env: VectorEnvironment, active: np.ndarray) -> StepErrors:
        """Steps the `active` environments whose action is valid, and records the outcome."""
        if errors := self.wait_for_actions():
            errors = {index: error for index, error in errors.items() if active[index]}
            active = active & (self.buffer.fields.in_bounds != 0)
        errors |= env.step(self.buffer.fields.action, active)
        self.buffer.record_outcome(env.observation, env.reward, env.terminated, env.last)
        return errors

    def _make_error(self, index: int) -> Exception:
        action, spec = self.buffer.fields.action[index], self._compiled.setting.action_spec
        if not np.isfinite(action).all():
            if not np.isfinite(self.buffer.fields.obs[index]).all():
                return DivergenceError("the task's observation is not finite")
            return make_divergence_error("the action", action, self._compiled.agent.act)
        problem = f"returned {action}, outside [{spec.minimum}, {spec.maximum}]"
        return ContractError(self._compiled.agent.act, problem)
