"""The layers that Flax lacks, or has in forms that XLA runs more slowly."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from pqn.rewrite.barrier import stored_on_a_cpu
from pqn.rewrite.convolution import patch_product

KERNEL = 3
LAYER_NORM_EPSILON = 1e-6
_MOST_DEVIATIONS = 10


class PatchConv(nn.Module):
    """A 3×3 valid convolution. With the batch as the last axis, a norm over channels is vectorised."""

    features: int
    stride: int = 1
    kernel_init: jax.nn.initializers.Initializer = nn.initializers.lecun_normal()
    dtype: Any = jnp.float32
    centred: bool = False  # subtract the output's mean over features, for a centred `LayerNorm`

    @nn.compact
    def __call__(self, x: Float[Array, "channels height width batch"]) -> Float[Array, "features h w batch"]:
        kernel = self.param("kernel", self.kernel_init, (KERNEL, KERNEL, len(x), self.features), jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (self.features,), jnp.float32)
        if self.centred:  # on the few weights, not the many outputs
            kernel, bias = kernel - kernel.mean(-1, keepdims=True), bias - bias.mean()
        product = patch_product(x.astype(self.dtype), kernel.astype(self.dtype), (self.stride, self.stride))
        return product + bias[:, None, None, None]


class LayerNorm(nn.Module):
    """`nn.LayerNorm` over one axis of a matrix. A `centred` input already has a mean of zero along it."""

    axis: int = 1
    centred: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "rows columns"]) -> Float[Array, "rows columns"]:
        scale = self.param("scale", nn.initializers.ones, (x.shape[self.axis],), jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (x.shape[self.axis],), jnp.float32)
        normalised: Array = _normalise(x, self.axis, self.centred)
        return normalised * jnp.expand_dims(scale, 1 - self.axis) + jnp.expand_dims(bias, 1 - self.axis)


def _normalised_and_factor(x: Array, axis: int, centred: bool) -> tuple[Array, Array]:
    square = jnp.mean(x * x, axis, keepdims=True)
    if not centred:
        mean = x.mean(axis, keepdims=True)
        x, square = x - mean, jnp.maximum(square - mean * mean, 0)
    factor = jax.lax.rsqrt(square + LAYER_NORM_EPSILON)
    return x * factor, factor


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def _normalise(x: Array, axis: int, centred: bool) -> Array:
    return _normalised_and_factor(x, axis, centred)[0]


@_normalise.defjvp
def _normalise_jvp(axis: int, centred: bool, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """The closed form takes fewer passes over the activations than JAX's own derivative."""
    (normalised, factor), (tangent,) = _normalised_and_factor(primals[0], axis, centred), tangents
    radial = normalised * jnp.mean(normalised * tangent, axis, keepdims=True)
    return normalised, factor * (tangent - radial if centred else tangent - tangent.mean(axis, keepdims=True) - radial)


def head(features: int, **options: Any) -> nn.Dense:
    """A dense layer with few outputs."""
    return nn.Dense(features, dot_general=_narrow_product, **options)


def _narrow_product(x: Array, kernel: Array, *arguments: Any, **options: Any) -> Array:
    """A CPU takes ten times as long over a [wide, narrow] gradient as over its transpose."""
    flat = stored_on_a_cpu(kernel.T.ravel())
    return jax.lax.dot_general(x, flat.reshape(kernel.shape[::-1]).T, *arguments, **options)


class Standardize(nn.Module):
    """Each feature less its mean, over its deviation, as seen in all of training so far.

    Batch norm would learn on a minibatch's own statistics and act on running ones. Those differ widely
    when parallel episodes move in step.
    """

    @nn.compact
    def __call__(self, x: Float[Array, "*batch features"], train: bool) -> Float[Array, "*batch features"]:
        mean = self.variable("batch_stats", "mean", jnp.zeros, x.shape[-1:], jnp.float32)
        variance = self.variable("batch_stats", "var", jnp.ones, x.shape[-1:], jnp.float32)
        batches = self.variable("batch_stats", "batches", jnp.zeros, (), jnp.float32)
        if train:
            rows = x.reshape(-1, x.shape[-1])
            batches.value += 1
            share, shift = 1 / batches.value, rows.mean(0) - mean.value
            mean.value += share * shift
            variance.value = (1 - share) * (variance.value + share * shift**2) + share * rows.var(0)
        # A feature that has been constant so far must not explode when it first moves.
        return jnp.clip((x - mean.value) * jax.lax.rsqrt(variance.value + 1e-8), -_MOST_DEVIATIONS, _MOST_DEVIATIONS)
