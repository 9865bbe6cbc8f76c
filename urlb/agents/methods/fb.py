"""Forward-backward representations, for the zero-shot protocols."""

import math
from dataclasses import dataclass
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from urlb.agents import MLP, Agent, Batch, Context, Learner, Metrics, Replay, Setting, Trunk
from urlb.agents.ddpg import Carry, perturb_action, sample_normal
from urlb.agents.interface import finetune_only, prefix_metrics
from urlb.agents.knn import l2_normalize


def project_to_sphere(x: Array) -> Array:
    """Scales x [..., Z] to the norm sqrt(Z). Zero stays zero."""
    return math.sqrt(x.shape[-1]) * l2_normalize(x)


class TwoBranchNetwork(nn.Module):
    """Heads on the features of the observation with the action, if any, and with the skill."""

    hidden_dim: int
    feature_dim: int
    output_dims: tuple[int, ...]

    @nn.compact
    def __call__(self, obs: Array, skill: Array, *action: Array) -> list[Array]:
        features = [
            nn.relu(MLP((self.feature_dim,))(Trunk(self.hidden_dim)(obs, *other)))
            for other in (action, (skill,))
        ]
        return [MLP((self.hidden_dim, dim))(*features) for dim in self.output_dims]


class Representation(nn.Module):
    """Two estimates of F(s, a, z), and B(s). F . B is the successor measure of the policy of z."""

    hidden_dim: int
    feature_dim: int
    skill_dim: int

    def setup(self) -> None:
        self.forward = TwoBranchNetwork(self.hidden_dim, self.feature_dim, (self.skill_dim,) * 2)
        self.backward_trunk = Trunk(self.feature_dim)
        self.backward_head = MLP((self.feature_dim, self.skill_dim))

    def __call__(self, batch: Batch, skill: Array) -> tuple[list[Array], Array]:
        return self.forward(batch.obs, skill, batch.action), self.embed_states(batch.next_obs)

    def embed_states(self, obs: Array) -> Array:
        return project_to_sphere(self.backward_head(self.backward_trunk(obs)))

    def compute_value(self, obs: Array, skill: Array, action: Array) -> Array:
        return jnp.minimum(*((x * skill).sum(axis=-1) for x in self.forward(obs, skill, action)))


class State(struct.PyTreeNode):
    actor: Learner
    model: Learner
    """Its memory is its target weights."""


@dataclass(frozen=True)
class FB(Agent):
    """Learns a policy for every reward from reward-free data (Touati and Ollivier, 2021)."""

    zero_shot_only: ClassVar[bool] = True

    skill_dim: int | None = None
    """Dimensions of a task's embedding z. By default the lesser of 50 and hidden_dim / 5."""
    center_rewards: bool = finetune_only(True)
    """Whether inference subtracts the mean reward. The released code does not."""
    goal_fraction: float = 0.5
    """The fraction of a batch whose z embeds a state of the dataset. The rest are uniform."""
    orthonormality_weight: float = 1.0
    noise_std: float = 0.2
    """Standard deviation of the noise on actions in updates."""
    noise_clip: float = 0.3
    """Bound on that noise."""
    target_rate: float = 0.01
    """The Polyak averaging rate of the target F and B."""

    def get_skill_dim(self, setting: Setting) -> int:
        return min(50, setting.hidden_dim // 5) if self.skill_dim is None else self.skill_dim

    def validate(self, setting: Setting) -> None:
        if (skill_dim := self.get_skill_dim(setting)) < 1:
            raise ValueError(f"skill_dim must be at least 1, not {skill_dim}")
        if min(self.noise_std, self.noise_clip, self.orthonormality_weight) < 0:
            raise ValueError("noise_std, noise_clip and orthonormality_weight cannot be negative")
        if not (0 < self.target_rate <= 1 and 0 <= self.goal_fraction <= 1):
            raise ValueError("target_rate must be in (0, 1], and goal_fraction in [0, 1]")

    def init(self, key: Array, setting: Setting) -> State:
        actor_key, model_key = jax.random.split(key)
        obs, action = jnp.zeros(setting.obs_dim), jnp.zeros(setting.action_dim)
        skill, example = self.init_carry(setting).skill, Batch(obs, action, obs[0], obs[0], obs, ())
        widths = setting.hidden_dim, setting.embedding_dim
        adam = optax.adam(setting.learning_rate)
        actor = TwoBranchNetwork(*widths, (setting.action_dim,))
        representation = Representation(*widths, len(skill))
        model = Learner.create(model_key, representation, adam, example, skill)
        return State(
            Learner.create(actor_key, actor, adam, obs, skill), model.replace(memory=model.params)
        )

    def init_carry(self, setting: Setting) -> Carry:
        return Carry(jnp.zeros(self.get_skill_dim(setting)))

    def infer_task(
        self, state: State, key: Array, obs: Array, reward: Array, setting: Setting
    ) -> Carry:
        if self.center_rewards:  # A constant changes no optimal policy, but would dominate z.
            reward -= reward.mean()
        # z = E[r(s) B(s)]. Far from a goal, rewards are so small that their squares underflow.
        weights = reward / jnp.maximum(jnp.abs(reward).max(), jnp.finfo(reward.dtype).tiny)
        return Carry(project_to_sphere(weights @ state.model(obs, method="embed_states")))

    def begin_episode(
        self, state: State, carry: Carry, key: Array, obs: Array, context: Context
    ) -> Carry:
        """A pretrained agent that has been given no task follows a uniform z."""
        if not context.setting.pretraining:
            return carry
        uniform = project_to_sphere(jax.random.normal(key, carry.skill.shape))
        return Carry(jnp.where(carry.skill.any(), carry.skill, uniform))

    def act(
        self, state: State, carry: Carry, key: Array, obs: Array, context: Context
    ) -> tuple[Array, Carry]:
        return jnp.tanh(*state.actor(obs, carry.skill)), carry

    def update(
        self, state: State, key: Array, replay: Replay, context: Context
    ) -> tuple[State, Metrics]:
        sample_key, skill_key, noise_key = jax.random.split(key, 3)
        batch_size = context.setting.batch_size
        batch = replay.transitions(sample_key, batch_size, 1, context.setting.discount)
        # Rows are independent, so the last rows' states are random goals for the first rows.
        goal_count = round(self.goal_fraction * batch_size)
        goals = state.model(batch.obs[::-1][:goal_count], method="embed_states")
        uniform = sample_normal(skill_key, (batch_size - goal_count, goals.shape[-1]))
        skill = jnp.concatenate([goals, project_to_sphere(uniform)])
        noise = sample_normal(noise_key, (2, *batch.action.shape))
        return self.update_networks(state, batch, skill, noise)

    def update_networks(
        self, state: State, batch: Batch, skill: Array, noise: Array
    ) -> tuple[State, Metrics]:
        """Updates F and B, then the actor. `noise` [2, B, A] is standard normal."""

        def sample_action(actor: Learner, obs: Array, noise: Array) -> Array:
            mean = jnp.tanh(*actor(obs, skill))
            return perturb_action(mean, self.noise_std * noise, self.noise_clip)

        next_action = sample_action(state.actor, batch.next_obs, noise[0])
        target_model = state.model.replace(params=state.model.memory)
        heads, features = target_model(batch.replace(obs=batch.next_obs, action=next_action), skill)
        target = batch.discount[:, None] * jnp.minimum(*(x @ features.T for x in heads))  # [B, B]
        model, model_metrics = state.model.descend(
            lambda model: self.compute_model_loss(model, batch, skill, target)
        )

        def compute_actor_loss(actor: Learner) -> tuple[Array, Metrics]:
            action = sample_action(actor, batch.obs, noise[1])
            return -model(batch.obs, skill, action, method="compute_value").mean(), {}

        actor, actor_metrics = state.actor.descend(compute_actor_loss)
        memory = optax.incremental_update(model.params, model.memory, self.target_rate)
        metrics = prefix_metrics("model", model_metrics) | prefix_metrics("actor", actor_metrics)
        return State(actor, model.replace(memory=memory)), metrics

    def compute_model_loss(
        self, model: Learner, batch: Batch, skill: Array, target: Array
    ) -> tuple[Array, Metrics]:
        heads, features = model(batch, skill)

        def compute_off_diagonal_mean(matrix: Array) -> Array:
            size = len(matrix)
            return jnp.where(jnp.eye(size, dtype=bool), 0, matrix).sum() / (size * (size - 1))

        # M_ij = F(s_i, a_i, z_i) . B(s'_j), and the loss is (M_ij - target_ij)^2 / 2 - M_ii.
        bellman = sum(
            compute_off_diagonal_mean((x @ features.T - target) ** 2) / 2
            - (x * features).sum(axis=-1).mean()
            for x in heads
        )
        # The term -2 |B|^2 is constant on the sphere.
        covariance = compute_off_diagonal_mean((features @ features.T) ** 2)
        orthonormality = covariance - 2 * features.shape[-1]
        metrics = {"bellman": jnp.asarray(bellman), "orthonormality": orthonormality}
        return bellman + self.orthonormality_weight * orthonormality, metrics
