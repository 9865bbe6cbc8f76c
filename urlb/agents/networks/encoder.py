"""URLB's image encoder and its random shift augmentation. States pass unchanged."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array

from urlb.agents.interface import Metrics
from urlb.agents.learner import Learner
from urlb.agents.networks.convolution import convolve
from urlb.agents.networks.parameters import FastParamModule
from urlb.agents.replay import Batch

CHANNELS = 32
STRIDES = 2, 1, 1, 1
SHIFT_PIXELS = 4


class Encoder(FastParamModule):
    """Four 3x3 convolutions, from [..., H, W, C] to [..., D]. Floats are taken as they are."""

    @nn.compact
    def __call__(self, images: Array) -> Array:
        layers, inputs = [], images.shape[-1]
        for index in range(len(STRIDES)):
            shape = 3, 3, inputs, CHANNELS
            kernel = self.param(f"kernel{index}", nn.initializers.orthogonal(2**0.5), shape)
            layers.append((kernel, self.param(f"bias{index}", nn.initializers.zeros, (CHANNELS,))))
            inputs = CHANNELS
        features = convolve(STRIDES, layers, images.reshape(-1, *images.shape[-3:]))
        return features.reshape(*images.shape[:-3], -1)


class Identity(nn.Module):
    def __call__(self, obs: Array) -> Array:
        return obs


IDENTITY = Learner({}, optax.EmptyState(), None, Identity(), optax.identity())
"""The encoder of states."""


def random_shift(key: Array, batch: Batch) -> Batch:
    """Shifts each image by up to 4 pixels each way, with its edges repeated."""
    if batch.obs.ndim == 2:
        return batch
    offsets = jax.random.randint(key, (2, len(batch.obs), 2), 0, 2 * SHIFT_PIXELS + 1)
    obs, next_obs = map(jax.vmap(_crop_padded), (batch.obs, batch.next_obs), offsets)
    return batch.replace(obs=obs, next_obs=next_obs)


def _crop_padded(image: Array, offset: Array) -> Array:
    padded = jnp.pad(image, [(SHIFT_PIXELS, SHIFT_PIXELS)] * 2 + [(0, 0)], mode="edge")
    return jax.lax.dynamic_slice(padded, (*offset, 0), image.shape)


def stop_gradient_params(encoder: Learner) -> Learner:
    return encoder.replace(params=jax.lax.stop_gradient(encoder.params))


def encode_batch(encoder: Learner, batch: Batch, through_next: bool = False) -> Batch:
    """Gradients reach the encoder through one of the two observations."""
    first, second = (
        (stop_gradient_params(encoder), encoder)
        if through_next
        else (encoder, stop_gradient_params(encoder))
    )
    return batch.replace(obs=first(batch.obs), next_obs=second(batch.next_obs))


def update_with_encoder(
    learner: Learner,
    encoder: Learner,
    encode: Callable[[Learner], Batch],
    loss: Callable[[Learner, Batch], tuple[Array, Metrics]],
) -> tuple[Learner, Learner, Batch, Metrics]:
    """Updates both on a loss of the features from `encode`, and returns those features too."""

    def joint_loss(params: tuple) -> tuple[Array, tuple[Batch, Metrics]]:
        features = encode(encoder.replace(params=params[1]))
        value, metrics = loss(learner.replace(params=params[0]), features)
        return value, (features, {"loss": value, **metrics})

    grads, (features, metrics) = jax.grad(joint_loss, has_aux=True)(
        (learner.params, encoder.params)
    )
    return learner.apply_gradients(grads[0]), encoder.apply_gradients(grads[1]), features, metrics
