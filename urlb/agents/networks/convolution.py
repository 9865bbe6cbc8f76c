"""A stack of unpadded 3x3 convolutions, each followed by ReLU."""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

from urlb.agents.networks.matmul import PRECISION

Layers = Sequence[tuple[Array, Array]]
"""Kernels [3, 3, C, O], each with its bias."""
CHUNK_IMAGES = 2
"""So few that a layer's work stays in a CPU's cache."""


def convolve(strides: Sequence[int], layers: Layers, images: Array) -> Array:
    """From [B, H, W, C] to [B, O, H', W']. Bytes are first mapped to [-0.5, 0.5]."""
    return jax.lax.platform_dependent(
        layers,
        images,
        cpu=functools.partial(conv_im2col, strides),
        default=functools.partial(conv_xla, strides),
    )


def conv_xla(strides: Sequence[int], layers: Layers, images: Array) -> Array:
    dtype, layouts = PRECISION.value, ("NHWC", "HWIO", "NHWC")
    x = _scale_images(images).astype(dtype)
    for stride, (kernel, bias) in zip(strides, layers, strict=True):
        x = jax.lax.conv_general_dilated(
            x, kernel.astype(dtype), (stride, stride), "VALID", dimension_numbers=layouts
        )
        x = jax.nn.relu((x + bias).astype(dtype))
    return x.transpose(0, 3, 1, 2).astype(jnp.float32)


def conv_im2col(strides: Sequence[int], layers: Layers, images: Array) -> Array:
    """Within a loop, XLA's gradient of a convolution takes a CPU 60 times as long as this."""

    def apply_layers(chunk: Array) -> Array:
        x = _scale_images(chunk.transpose(3, 1, 2, 0))  # [C, H, W, B]
        for stride, (kernel, bias) in zip(strides, layers, strict=True):
            x = jax.nn.relu(_apply_layer(x, kernel, stride) + bias[:, None, None, None])
        return x.transpose(3, 0, 1, 2)

    chunks = images.reshape(-1, math.gcd(len(images), CHUNK_IMAGES), *images.shape[1:])
    features = jax.lax.map(apply_layers, chunks)
    return features.reshape(len(images), *features.shape[2:])


@functools.partial(jax.checkpoint, static_argnums=2, prevent_cse=False)  # Copies are not kept.
def _apply_layer(x: Array, kernel: Array, stride: int) -> Array:
    def shift_axis(x: Array, offset: int, axis: int) -> Array:
        return jax.lax.slice_in_dim(x, offset, x.shape[axis] - 2 + offset, stride, axis)

    outputs = kernel.shape[-1]
    if stride > 1:
        patches = [
            shift_axis(shift_axis(x, row, 1), column, 2) for row in range(3) for column in range(3)
        ]
        return _matmul_channels(kernel.reshape(-1, outputs).T, jnp.concatenate(patches))
    # Columns are shifted before the product and rows after it, which copies a third as much.
    columns = jnp.concatenate([shift_axis(x, column, 2) for column in range(3)])
    rows = _matmul_channels(kernel.transpose(0, 3, 1, 2).reshape(3 * outputs, -1), columns)
    first, second, third = (shift_axis(part, row, 1) for row, part in enumerate(jnp.split(rows, 3)))
    return first + second + third


def _matmul_channels(matrix: Array, x: Array) -> Array:
    """`tensordot` would do, but its gradient copies a transpose."""
    return (matrix @ x.reshape(len(x), -1)).reshape(-1, *x.shape[1:])


def _scale_images(images: Array) -> Array:
    return images / 255 - 0.5 if images.dtype == jnp.uint8 else images
