"""Reprise's agent: a soft actor-critic with an archive of its pretraining steps."""

import dataclasses
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from urlb.agents import (
    Agent,
    Batch,
    Context,
    Learner,
    Metrics,
    Params,
    Replay,
    Schedule,
    Setting,
    finetune_only,
)
from urlb.agents.interface import prefix_metrics
from urlb.agents.knn import validate_knn_k
from urlb.agents.methods.reprise import archive, rewards
from urlb.agents.methods.reprise.networks import Actor, ScalarNetwork
from urlb.agents.methods.reprise.statistics import ObservationStatistics
from urlb.agents.replay import Trajectory

CRITIC_STEPS = 2
"""In an update, each on a batch of its own."""
STATISTICS_WINDOW_STEPS = 16_000
"""The maximum number of steps over which the statistics of observations are averaged."""
INITIAL_TEMPERATURE = 0.02
TEMPERATURE_RATE = 0.002
FINAL_RATE_FRACTION = 0.3
"""Learning rates decay to this fraction of the protocol's."""
WEIGHT_DECAY = 0.01


class State(struct.PyTreeNode):
    actor: Learner
    critic: Learner
    target_critic: Params
    log_temperature: Array
    senses: ObservationStatistics
    reward_model: Learner
    """Its memory is a range that holds 0, 1 and every reward that it has been trained on."""
    archive: Replay | None


@dataclass(frozen=True)
class Reprise(Agent):
    """A soft actor-critic that keeps its pretraining steps, and relabels them for each task."""

    pretrain: bool = finetune_only(True)
    """False to learn each task from scratch."""
    hold_steps: int = 2
    """The action repeat: steps for which an action is held."""
    return_holds: int = 2
    """The n of the n-step return, counted in held actions."""
    discount: float = 0.98
    """For each step."""
    critic_widths: int = 2
    """The critic's width, in multiples of the protocol's."""
    critic_depth: int = 3
    target_rate: float = 0.04
    """The target critic's Polyak averaging rate (tau)."""
    entropy: float = -0.3
    """The target entropy for each dimension of an action, until fine-tuning lowers it."""
    last_entropy: float = finetune_only(-1.0)
    """The target entropy at the end of fine-tuning."""
    knn_k: int = 8
    """Neighbours in the estimate of novelty."""
    archive_steps: int = 100_000
    """How many of pretraining's latest steps are kept."""
    archive_share: float = finetune_only(0.4)
    """The fraction of a batch that they fill when fine-tuning starts. It falls to 0 at the end."""
    faint_share: float = finetune_only(0.5)
    """The weight of the logarithmic term in the reward, which separates very small rewards."""

    @property
    def pretrains(self) -> bool:
        return self.pretrain

    def validate(self, setting: Setting) -> None:
        if setting.discrete:
            raise ValueError("it needs continuous actions")
        validate_knn_k(self.knn_k, setting)
        for name in "hold_steps", "return_holds", "critic_widths", "critic_depth", "archive_steps":
            if getattr(self, name) < 1:
                raise ValueError(f"{name} must be at least 1")
        for name in "discount", "target_rate", "archive_share", "faint_share":
            if not 0 <= getattr(self, name) <= 1:
                raise ValueError(f"{name} must be between 0 and 1")

    def schedule(self, setting: Setting) -> Schedule:
        """Learning starts after one episode. Exploring needs only half the updates."""
        base = setting.schedule
        return dataclasses.replace(
            base,
            warmup_steps=-(-setting.episode_steps // base.block_steps) * base.block_steps,
            block_updates=max(base.block_updates // (2 if setting.pretraining else 1), 1),
        )

    def init(self, key: Array, setting: Setting) -> State:
        actor_key, critic_key, reward_key = jax.random.split(key, 3)
        obs, action = jnp.zeros(setting.obs_dim), jnp.zeros(setting.action_dim)
        width, rate, schedule = setting.hidden_dim, setting.learning_rate, setting.schedule
        updates = setting.total_steps // schedule.block_steps * schedule.block_updates

        def make_optimizer(steps: int) -> optax.GradientTransformation:
            rates = optax.linear_schedule(rate, FINAL_RATE_FRACTION * rate, steps)
            return optax.adamw(rates, weight_decay=WEIGHT_DECAY)

        actor = Actor(width, setting.action_dim)
        value = ScalarNetwork(self.critic_widths * width, self.critic_depth)
        critic = Learner.create(
            critic_key, value, make_optimizer(CRITIC_STEPS * updates), obs, action
        )
        reward = ScalarNetwork(-(-width // 2), 2)
        has_archive = setting.pretraining or setting.pretrained
        return State(
            actor=Learner.create(actor_key, actor, make_optimizer(updates), obs, action),
            critic=critic,
            target_critic=critic.params,
            log_temperature=jnp.log(jnp.float32(INITIAL_TEMPERATURE)),
            senses=ObservationStatistics.create(setting.obs_dim),
            reward_model=Learner.create(
                reward_key, reward, optax.adam(2 * rate), obs, memory=jnp.arange(2.0)
            ),
            archive=archive.create_archive(setting, self.archive_steps) if has_archive else None,
        )

    def transfer(self, fresh: State, pretrained: State) -> State:
        return fresh.replace(senses=pretrained.senses, archive=pretrained.archive)

    def init_carry(self, setting: Setting) -> Array:
        """The action being held."""
        return jnp.zeros(setting.action_dim)

    def act(
        self, state: State, carry: Array, key: Array, obs: Array, context: Context
    ) -> tuple[Array, Array]:
        noise = jnp.zeros_like(carry) if context.evaluating else jax.random.normal(key, carry.shape)
        chosen = jnp.clip(state.actor(state.senses(obs), noise)[0], -1, 1)
        action = jnp.where(context.episode_step % self.hold_steps == 0, chosen, carry)
        return action, action

    def update(
        self, state: State, key: Array, replay: Replay, context: Context
    ) -> tuple[State, Metrics]:
        sample_key, archive_key, noise_key = jax.random.split(key, 3)
        setting = context.setting
        metrics: Metrics = {}
        steps = self.sample(sample_key, replay, CRITIC_STEPS * setting.batch_size)
        if setting.pretraining:
            novelty = state.senses.compute_novelty(steps.obs[:, self.hold_steps], self.knn_k)
            steps = steps.replace(reward=jnp.broadcast_to(novelty[:, None], steps.reward.shape))
        else:
            steps = steps.replace(reward=rewards.shape_reward(steps.reward, self.faint_share))
        if setting.pretrained:
            indices = slice(setting.batch_size)
            next_obs, reward = state.senses(steps.obs[indices, 1]), steps.reward[indices, 0]
            model, metrics = rewards.update_reward_model(state.reward_model, next_obs, reward)
            state = state.replace(reward_model=model)
            steps = self.mix_in_archive(state, steps, archive_key, replay, context)
        reward, discount = steps.compute_n_step_return(self.discount)
        obs, next_obs = state.senses(steps.obs[:, 0]), state.senses(steps.obs[:, -1])
        batch = Batch(obs, steps.action[:, 0], reward, discount, next_obs, ())
        # Sampled as one vector, since a CPU does not vectorise along an axis as short as an action.
        size = (CRITIC_STEPS + 1) * setting.batch_size * setting.action_dim
        noise = jax.random.normal(noise_key, (size,)).reshape(-1, setting.action_dim)
        state, critic_metrics = self.update_critic(state, batch, noise[: len(obs)])
        state, actor_metrics = self.update_actor(
            state, obs[::CRITIC_STEPS], noise[len(obs) :], context
        )
        metrics = prefix_metrics("reward", metrics) | prefix_metrics("critic", critic_metrics)
        return state, {
            "batch/reward": reward.mean(),
            **metrics,
            **prefix_metrics("actor", actor_metrics),
        }

    def sample(self, key: Array, replay: Replay, batch_size: int) -> Trajectory:
        """Sequences of steps that start where an action was chosen."""
        step_count = self.hold_steps * self.return_holds
        slot, start = replay.sample_start_indices(key, batch_size, step_count)
        return replay.read(slot, start - start % self.hold_steps, step_count).replace(carry=())

    def mix_in_archive(
        self, state: State, steps: Trajectory, key: Array, replay: Replay, context: Context
    ) -> Trajectory:
        """`steps`, with the first of them replaced by archived ones under the learned reward."""
        assert state.archive is not None
        max_count = int(self.archive_share * len(steps.length))
        archived = self.sample(key, state.archive, max_count)
        obs = archived.obs + archive.compute_observation_offset(state.archive, replay)
        reward = rewards.predict_reward(state.reward_model, state.senses(obs[:, 1:]))
        archived = archived.replace(obs=obs, reward=reward)
        indices = jnp.arange(max_count)
        due = indices < jnp.round(max_count * (1 - context.step / context.setting.total_steps))
        indices = jnp.where(due & (state.archive.size > 0), indices, len(steps.length))
        return jax.tree.map(
            lambda new, archived: new.at[indices].set(archived, mode="drop"), steps, archived
        )

    def update_critic(self, state: State, batch: Batch, noise: Array) -> tuple[State, Metrics]:
        critic = state.critic
        # y = R + D Q'(s', a'), with no entropy term and no minimum over critics.
        next_action, _ = state.actor(batch.next_obs, noise)
        next_value = critic.replace(params=state.target_critic)(batch.next_obs, next_action)
        assert batch.reward.shape == batch.discount.shape == next_value.shape
        target = batch.reward + batch.discount * next_value
        for first in range(CRITIC_STEPS):
            indices = slice(first, None, CRITIC_STEPS)

            def loss(critic: Learner, indices: slice = indices) -> tuple[Array, Metrics]:
                error = critic(batch.obs[indices], batch.action[indices]) - target[indices]
                return (error**2).mean(), {"target": target.mean()}

            critic, metrics = critic.descend(loss)
        target_critic = optax.incremental_update(
            critic.params, state.target_critic, self.target_rate
        )
        return state.replace(critic=critic, target_critic=target_critic), metrics

    def update_actor(
        self, state: State, obs: Array, noise: Array, context: Context
    ) -> tuple[State, Metrics]:
        temperature = jnp.exp(state.log_temperature)

        def loss(actor: Learner) -> tuple[Array, Metrics]:
            action, log_density = actor(obs, noise)
            entropy = -log_density.mean() / action.shape[-1]
            value = state.critic(obs, action)
            return (temperature * log_density - value).mean(), {"entropy": entropy}

        actor, metrics = state.actor.descend(loss)
        target_entropy: Array | float = self.entropy
        if not context.setting.pretraining:
            target_entropy += (
                (self.last_entropy - target_entropy) * context.step / context.setting.total_steps
            )
        increment = TEMPERATURE_RATE * jnp.clip(target_entropy - metrics["entropy"], -1, 1)
        state = state.replace(actor=actor, log_temperature=state.log_temperature + increment)
        return state, {**metrics, "temperature": temperature}

    def end_block(self, state: State, key: Array, replay: Replay, context: Context) -> State:
        setting, schedule = context.setting, context.setting.schedule
        if setting.pretrained:
            return state
        step_count = jnp.clip(context.step - schedule.warmup_steps, max=STATISTICS_WINDOW_STEPS)
        senses = state.senses.update(key, replay, jnp.minimum(schedule.block_steps / step_count, 1))
        buffer = None if state.archive is None else archive.append_episodes(state.archive, replay)
        return state.replace(senses=senses, archive=buffer)
