"""Active Pretraining, in URLB's variant that learns its embedding with ICM."""

from dataclasses import dataclass

import flax.linen as nn
import optax
from jax import Array

from urlb.agents import Batch, Explorer, Learner, Metrics, Setting, Trunk
from urlb.agents.knn import compute_particle_reward, knn_distances, validate_knn_k
from urlb.agents.methods.icm import Dynamics, compute_dynamics_loss


class EmbeddedDynamics(nn.Module):
    hidden_dim: int
    embedding_dim: int

    def setup(self) -> None:
        self.encoder = Trunk(self.embedding_dim)
        self.dynamics = Dynamics(self.hidden_dim)

    def __call__(self, obs: Array, action: Array, next_obs: Array) -> tuple[Array, Array]:
        # As in the released code, gradients flow into the forward model's target too.
        return self.dynamics(self.embed(obs), action, self.embed(next_obs))

    def embed(self, obs: Array) -> Array:
        return self.encoder(obs)


@dataclass(frozen=True)
class APT(Explorer):
    """Rewards states that are far from their neighbours in an embedding (Liu & Abbeel, 2021)."""

    knn_k: int = 12
    """Neighbours in the entropy estimate."""

    def validate(self, setting: Setting) -> None:
        super().validate(setting)
        validate_knn_k(self.knn_k, setting)

    def init_model(self, key: Array, example: Batch, setting: Setting) -> Learner:
        network = EmbeddedDynamics(setting.hidden_dim, setting.embedding_dim)
        adam = optax.adam(setting.learning_rate)
        return Learner.create(key, network, adam, example.obs, example.action, example.next_obs)

    def loss(self, model: Learner, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        return compute_dynamics_loss(model, batch)

    def reward(self, model: Learner, batch: Batch, key: Array) -> tuple[Array, None]:
        return compute_particle_reward(
            knn_distances(model(batch.obs, method="embed"), self.knn_k), clip=0
        ), None
