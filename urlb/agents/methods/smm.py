"""State Marginal Matching."""

from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from urlb.agents import MLP, Batch, Learner, Metrics, Setting
from urlb.agents.ddpg import State
from urlb.agents.networks.layers import Dense
from urlb.agents.skills import DiscreteSkillExplorer


class VAE(nn.Module):
    """Calling it returns the squared error of each input [B, D], and the KL divergence [B]."""

    hidden_dim: int
    code_dim: int

    @nn.compact
    def __call__(self, x: Array, noise: Array) -> tuple[Array, Array]:
        hidden = nn.relu(MLP((self.hidden_dim, self.hidden_dim), name="encoder")(x))
        mean = Dense(self.code_dim, name="mean")(hidden)
        log_var = jnp.clip(Dense(self.code_dim, name="logvar")(hidden), -20, 20)
        decoder = MLP((self.hidden_dim, self.hidden_dim, x.shape[-1]), name="decoder")
        decoded = decoder(mean + jnp.exp(log_var / 2) * noise)
        return (x - decoded) ** 2, -0.5 * (1 + log_var - mean**2 - jnp.exp(log_var)).sum(axis=-1)


class SMMNetworks(nn.Module):
    """Calling it returns the VAE's two terms, and the discriminator's cross-entropy [B]."""

    vae: VAE
    discriminator: MLP

    def __call__(self, batch: Batch, key: Array) -> tuple[Array, Array, Array]:
        noise = jax.random.normal(key, (len(batch.obs), self.vae.code_dim))
        error, kl = self.vae(jnp.concatenate([batch.obs, batch.skill], axis=-1), noise)
        logits = self.discriminator(jax.lax.stop_gradient(batch.obs))  # It trains no encoder.
        return error, kl, optax.softmax_cross_entropy(logits, batch.skill)


@dataclass(frozen=True)
class SMM(DiscreteSkillExplorer):
    """Rewards states of low density under the skill (Lee et al., 2019)."""

    skill_dim: int = 4
    skill_steps: int = 0
    vae_hidden_dim: int = 150
    """Width of the density model."""
    vae_code_dim: int = 128
    """Dimensions of its code."""
    vae_beta: float = 0.5
    """Weight of its KL term."""
    vae_learning_rate: float = 1e-2
    """The method's own, under every protocol."""
    discriminator_learning_rate: float = 1e-3
    """The method's own, under every protocol."""

    def init_model(self, key: Array, example: Batch, setting: Setting) -> Learner:
        network = SMMNetworks(
            VAE(self.vae_hidden_dim, self.vae_code_dim),
            MLP((setting.hidden_dim, setting.hidden_dim, self.skill_dim)),
        )
        rates = {"vae": self.vae_learning_rate, "discriminator": self.discriminator_learning_rate}
        adams = optax.partition({n: optax.adam(r) for n, r in rates.items()}, {n: n for n in rates})
        key, noise_key = jax.random.split(key)
        memory = jnp.zeros_like(example.reward)
        return Learner.create(key, network, adams, example, noise_key, memory=memory)

    def loss(self, model: Learner, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        error, kl, cross_entropy = model(batch, key)
        losses = {
            "vae_loss": self.vae_beta * kl.mean() + error.mean(),
            "discriminator_loss": cross_entropy.mean(),
        }
        # The paper subtracts the cross-entropy. The released code adds it, as we do.
        reward = error.sum(axis=-1) + jnp.log(self.skill_dim) + cross_entropy
        return losses["vae_loss"] + losses["discriminator_loss"], {**losses, "reward": reward}

    def fit(self, state: State, batch: Batch, key: Array) -> tuple[State, Batch, Metrics]:
        """The reward comes from the pass that gave the loss, so `memory` caches it."""
        state, features, metrics = super().fit(state, batch, key)
        model = state.model.replace(memory=metrics.pop("reward"))
        return state.replace(model=model), features, metrics

    def reward(self, model: Learner, batch: Batch, key: Array) -> tuple[Array, Array]:
        return model.memory, model.memory
