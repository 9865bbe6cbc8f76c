"""Proto-RL."""

from dataclasses import dataclass
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from urlb.agents import MLP, Batch, Explorer, Learner, Metrics, Params, Setting
from urlb.agents.ddpg import State
from urlb.agents.knn import knn_distances, l2_normalize
from urlb.agents.networks.encoder import encode_batch, random_shift
from urlb.agents.networks.layers import Dense


class Prototypes(nn.Module):
    feature_dim: int
    projector_dim: int
    num_prototypes: int

    def setup(self) -> None:
        self.predictor = Dense(self.feature_dim)
        self.projector = MLP((self.projector_dim, self.feature_dim))
        shape = self.num_prototypes, self.feature_dim
        self.prototypes = self.param("prototypes", nn.initializers.orthogonal(), shape)

    def __call__(self, obs: Array) -> Array:
        return l2_normalize(self.projector(self.predictor(obs))) @ self.prototypes.T  # [B, K]

    def embed(self, obs: Array) -> Array:
        return l2_normalize(self.predictor(obs))


class ExtraState(NamedTuple):
    target_predictor: Params
    queue: Array  # [N, D]
    pointer: Array


@dataclass(frozen=True)
class Proto(Explorer):
    """Rewards states that are far from recent examples of prototypes (Yarats et al., 2021)."""

    feature_dim: int = 128
    """Dimensions of a prototype."""
    num_prototypes: int = 512
    """Clusters that states are assigned to."""
    queue_size: int = 2048
    """Examples that distances are measured to; a multiple of num_prototypes."""
    temperature: float = 0.1
    """Divides the similarities to prototypes."""
    knn_k: int = 3
    """The reward is the distance to the neighbour of this rank."""
    predictor_rate: float = 0.05
    """The Polyak averaging rate of the target predictor and encoder."""

    def validate(self, setting: Setting) -> None:
        super().validate(setting)
        if min(self.feature_dim, self.num_prototypes, self.temperature) <= 0:
            raise ValueError("feature_dim, num_prototypes and temperature must be positive")
        if self.queue_size % self.num_prototypes or not 1 <= self.knn_k <= self.queue_size:
            raise ValueError("queue_size must be a multiple of num_prototypes, and knn_k within it")

    def init_model(self, key: Array, example: Batch, setting: Setting) -> Learner:
        network = Prototypes(self.feature_dim, setting.embedding_dim, self.num_prototypes)
        model = Learner.create(key, network, optax.adam(setting.learning_rate), example.obs)
        queue = jnp.zeros((self.queue_size, self.feature_dim))
        return model.replace(memory=ExtraState(model.params["predictor"], queue, jnp.int32(0)))

    def init_encoder(self, key: Array, setting: Setting) -> Learner:
        """Its memory is the target encoder."""
        encoder = super().init_encoder(key, setting)
        return encoder.replace(memory=encoder.params)

    def fit(self, state: State, batch: Batch, key: Array) -> tuple[State, Batch, Metrics]:
        state, features, metrics = super().fit(_normalize_prototypes(state), batch, key)
        encoder = state.encoder
        target = optax.incremental_update(encoder.params, encoder.memory, self.predictor_rate)
        state = state.replace(encoder=encoder.replace(memory=target))
        return _normalize_prototypes(state), features, metrics

    def encode_for_loss(self, state: State, batch: Batch, key: Array) -> Batch:
        target = state.encoder.replace(params=state.encoder.memory)
        return batch.replace(obs=state.encoder(batch.obs), next_obs=target(batch.next_obs))

    def encode_for_reward(
        self, state: State, batch: Batch, features: Batch, key: Array
    ) -> tuple[Batch, Batch]:
        encoded_batch = encode_batch(state.encoder, random_shift(key, batch))
        return encoded_batch, encoded_batch

    def loss(self, model: Learner, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        target = model.replace(params={**model.params, "predictor": model.memory.target_predictor})
        scores = target(batch.next_obs, method="embed") @ model.params["prototypes"].T  # [B, K]
        assignments = run_sinkhorn(jax.lax.stop_gradient(scores) / self.temperature)
        logits = model(batch.obs) / self.temperature
        return optax.softmax_cross_entropy(logits, assignments).mean(), {}

    def reward(self, model: Learner, batch: Batch, key: Array) -> tuple[Array, ExtraState]:
        target_predictor, queue, pointer = model.memory
        features = model(batch.next_obs, method="embed")  # [B, D]
        probabilities = jax.nn.softmax(model.params["prototypes"] @ features.T)  # [K, B]
        queue = jax.lax.dynamic_update_slice_in_dim(
            queue, features[sample_categorical(key, probabilities)], pointer, 0
        )
        memory = ExtraState(
            optax.incremental_update(
                model.params["predictor"], target_predictor, self.predictor_rate
            ),
            queue,
            (pointer + self.num_prototypes) % self.queue_size,
        )
        return knn_distances(features, self.knn_k, references=queue)[:, -1], memory

    def transfer_critic(self, fresh: Learner, pretrained: Learner) -> Learner:
        return pretrained


def run_sinkhorn(scores: Array, iteration_count: int = 3) -> Array:
    """Soft assignments [B, K] whose rows sum to 1, and that use the prototypes about equally."""
    weights = jnp.exp(scores - scores.max())
    # Constant factors cancel in the next division, so they are left out.
    for _ in range(iteration_count):
        weights /= weights.sum(axis=0, keepdims=True)
        weights /= weights.sum(axis=1, keepdims=True)
    return weights


def sample_categorical(key: Array, probabilities: Array) -> Array:
    """Samples an index for each row, from one random number per row rather than per element."""
    exceeded = probabilities.cumsum(axis=1)[:, :-1] <= jax.random.uniform(
        key, (len(probabilities), 1)
    )
    return exceeded.sum(axis=1)


def _normalize_prototypes(state: State) -> State:
    params = {**state.model.params, "prototypes": l2_normalize(state.model.params["prototypes"])}
    return state.replace(model=state.model.replace(params=params))
