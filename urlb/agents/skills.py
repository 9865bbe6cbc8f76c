"""Explorers whose policy is conditioned on a skill: skill sampling and selection."""

import abc
from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array

from urlb.agents.ddpg import Carry, State
from urlb.agents.explorer import Explorer
from urlb.agents.interface import Context, ContractError, Outcome, finetune_only
from urlb.agents.learner import Learner
from urlb.agents.networks.encoder import encode_batch
from urlb.agents.replay import Batch, Replay
from urlb.agents.setting import Setting

INFERENCE_BATCH_SIZE = 4096
"""Transitions that a skill is inferred from. From pixels it is one batch, to bound memory."""


@dataclass(frozen=True)
class SkillExplorer(Explorer):
    """Subclasses add a distribution over skills, which updates find in `batch.skill`."""

    skill_dim: int = 16
    """Dimensions of a skill."""
    skill_steps: int = 50
    """A skill is sampled at each episode's start and every this many steps; 0 for starts only."""
    skill_choice: Literal["reference", "sweep"] = finetune_only("reference")
    """How fine-tuning selects skills: as the released code does, or by trying candidates
    during the warm-up and keeping the one of highest reward."""
    sweep_steps: int = finetune_only(50)
    """Steps that a sweep holds each candidate for."""

    @abc.abstractmethod
    def draw_skill(self, key: Array, context: Context) -> Array:
        """A skill [Z] from the pretraining distribution."""

    @abc.abstractmethod
    def candidates(self, count: int) -> Array:
        """The skills [K, Z] that a sweep tries in turn. It has time for `count` trials."""

    def finetune_skill(self, state: State, key: Array, context: Context) -> Array:
        """The method's own choice of skill in fine-tuning."""
        return self.draw_skill(key, context)

    def infer_finetune_skill(self, model: Learner, batch: Batch, key: Array) -> Array:
        """The skill [Z] for the task's rewards in `batch`, or zeros to keep `finetune_skill`'s.

        Fine-tuning calls this once, after its first block of updates, and then holds the skill.
        """
        return jnp.zeros(self.skill_dim)

    def uses_sweep(self, setting: Setting) -> bool:
        return not setting.pretraining and self.skill_choice == "sweep"

    def validate(self, setting: Setting) -> None:
        super().validate(setting)
        if self.skill_dim < 1 or self.sweep_steps < 1 or self.skill_steps < 0:
            raise ValueError("skill_dim and sweep_steps must be at least 1, skill_steps at least 0")
        if self.uses_sweep(setting):
            required_steps = max(len(self._get_candidates(setting)), 2) * self.sweep_steps
            if setting.schedule.warmup_steps < required_steps:
                raise ValueError(
                    f"the sweep needs {required_steps} steps, but the warm-up has "
                    f"{setting.schedule.warmup_steps}; lower sweep_steps"
                )

    def init(self, key: Array, setting: Setting) -> State:
        state = super().init(key, setting)
        if type(self).infer_finetune_skill is SkillExplorer.infer_finetune_skill:
            return state
        return state.replace(inferred_skill=jnp.zeros(self.skill_dim))

    def end_block(self, state: State, key: Array, replay: Replay, context: Context) -> State:
        state, setting = super().end_block(state, key, replay, context), context.setting
        if state.inferred_skill is None or setting.pretraining or self.uses_sweep(setting):
            return state

        def infer_from_replay() -> Array:
            sample_key, infer_key = jax.random.split(key)
            batch_size = setting.batch_size if setting.pixels else INFERENCE_BATCH_SIZE
            batch = self.sample_for_model(sample_key, replay, batch_size, setting)
            features = encode_batch(state.encoder, batch)
            skill = self.infer_finetune_skill(state.model, features, infer_key)
            if jnp.shape(skill) != (self.skill_dim,):
                problem = f"must return a skill of shape ({self.skill_dim},)"
                raise ContractError(self.infer_finetune_skill, f"{problem}, not {jnp.shape(skill)}")
            return jnp.asarray(skill, jnp.float32)

        is_due = context.step == setting.schedule.warmup_steps + setting.schedule.block_steps
        skill = jax.lax.cond(is_due, infer_from_replay, lambda: state.inferred_skill)
        return state.replace(inferred_skill=skill)

    def init_carry(self, setting: Setting) -> Carry:
        search = (
            jnp.zeros((2, len(self._get_candidates(setting)))) if self.uses_sweep(setting) else None
        )
        return Carry(jnp.zeros(self.skill_dim), search)

    def uses_random_warmup(self, setting: Setting) -> bool:
        return not self.uses_sweep(setting)

    def begin_episode(
        self, state: State, carry: Carry, key: Array, obs: Array, context: Context
    ) -> Carry:
        return carry.replace(skill=self._choose_skill(state, carry, key, context))

    def resample_skill(self, state: State, carry: Carry, key: Array, context: Context) -> Carry:
        if self.uses_sweep(context.setting):
            return carry.replace(skill=self._choose_skill(state, carry, key, context))
        carry = carry.replace(skill=_prefer_inferred_skill(state, carry.skill))
        if not self.skill_steps:
            return carry
        skill = jax.lax.cond(
            context.step % self.skill_steps == 0,
            lambda: self._choose_skill(state, carry, key, context),
            lambda: carry.skill,
        )
        return carry.replace(skill=skill)

    def observe(self, state: State, carry: Carry, outcome: Outcome, context: Context) -> Carry:
        if context.evaluating or not self.uses_sweep(context.setting):
            return carry
        increment = jnp.where(context.warming_up, jnp.array([outcome.reward, 1]), 0)
        return carry.replace(
            search=carry.search.at[:, self._get_candidate_index(carry, context)].add(increment)
        )

    def _choose_skill(self, state: State, carry: Carry, key: Array, context: Context) -> Array:
        if context.setting.pretraining:
            return self.draw_skill(key, context)
        if not self.uses_sweep(context.setting):
            return _prefer_inferred_skill(state, self.finetune_skill(state, key, context))
        reward, steps = carry.search
        best = jnp.argmax(reward / jnp.maximum(steps, 1))  # the earliest on a tie
        index = jnp.where(context.warming_up, self._get_candidate_index(carry, context), best)
        return self._get_candidates(context.setting)[index]

    def _get_candidate_index(self, carry: Carry, context: Context) -> Array:
        return context.step // self.sweep_steps % carry.search.shape[1]

    def _get_candidates(self, setting: Setting) -> Array:
        with jax.ensure_compile_time_eval():
            return self.candidates(setting.schedule.warmup_steps // self.sweep_steps)


def _prefer_inferred_skill(state: State, default: Array) -> Array:
    if state.inferred_skill is None:
        return default
    return jnp.where(state.inferred_skill.any(), state.inferred_skill, default)


@dataclass(frozen=True)
class DiscreteSkillExplorer(SkillExplorer):
    """Skills are one-hot and equally likely."""

    def draw_skill(self, key: Array, context: Context) -> Array:
        return jax.nn.one_hot(jax.random.randint(key, (), 0, self.skill_dim), self.skill_dim)

    def candidates(self, count: int) -> Array:
        return jnp.eye(self.skill_dim)
