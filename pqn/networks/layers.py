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
_MOST_WRITTEN_OUT = 32  # features


class PatchConv(nn.Module):
    """A 3×3 valid convolution. With the batch as the last axis, a norm over channels is vectorised."""

    features: int
    stride: int = 1
    kernel_init: jax.nn.initializers.Initializer = nn.initializers.lecun_normal()
    dtype: Any = jnp.float32
    centred: bool = False  # subtract the output's mean over features, for a centred `LayerNorm`

    @nn.compact
    def __call__(self, x: Float[Array, "height width channels batch"]) -> Float[Array, "h w features batch"]:
        kernel = self.param("kernel", self.kernel_init, (KERNEL, KERNEL, x.shape[2], self.features), jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (self.features,), jnp.float32)
        if self.centred:  # on the few weights, not the many outputs
            kernel, bias = kernel - kernel.mean(-1, keepdims=True), bias - bias.mean()
        product = patch_product(x.astype(self.dtype), kernel.astype(self.dtype), (self.stride, self.stride))
        return product + bias[:, None]


class LayerNorm(nn.Module):
    """`nn.LayerNorm` over axis 1. A `centred` input already has a mean of zero along it."""

    centred: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "rows features *rest"]) -> Float[Array, "rows features *rest"]:
        scale = self.param("scale", nn.initializers.ones, (x.shape[1],), jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (x.shape[1],), jnp.float32)
        normalised: Array = _normalise(x, self.centred)
        shape = (-1, *[1] * (x.ndim - 2))
        return normalised * scale.reshape(shape) + bias.reshape(shape)


def _split_features(x: Array) -> list[Array]:
    """A grid's few features one by one, and anything else whole.

    A sum that is written out fuses with the products in it, where a reduction has them stored first.
    """
    return jnp.split(x, x.shape[1] if x.ndim > 2 and x.shape[1] <= _MOST_WRITTEN_OUT else 1, 1)


def _normalised_and_factor(x: Array, centred: bool) -> tuple[Array, Array]:
    square = sum(jnp.sum(part * part, 1, keepdims=True) for part in _split_features(x)) / x.shape[1]
    if not centred:
        mean = x.mean(1, keepdims=True)
        x, square = x - mean, jnp.maximum(square - mean * mean, 0)
    factor = jax.lax.rsqrt(square + LAYER_NORM_EPSILON)
    return x * factor, factor


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _normalise(x: Array, centred: bool) -> Array:
    return _normalised_and_factor(x, centred)[0]


@_normalise.defjvp
def _normalise_jvp(centred: bool, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """The closed form takes fewer passes over the activations than JAX's own derivative."""
    (normalised, factor), (tangent,) = _normalised_and_factor(primals[0], centred), tangents
    along = stored_on_a_cpu(jnp.mean(normalised * tangent, 1, keepdims=True))
    radial = jnp.concatenate([part * along for part in _split_features(normalised)], 1)
    return normalised, factor * (tangent - radial if centred else tangent - tangent.mean(1, keepdims=True) - radial)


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
