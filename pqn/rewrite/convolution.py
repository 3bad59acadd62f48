"""Convolutions as slices and one matrix product.

On a CPU, XLA's gradient of a convolution inside a loop takes some twenty times as long. Under a vmap over
runs this stays a matrix product, where a convolution becomes a slow grouped one.
"""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from pqn.rewrite.interpreter import Call

_LARGEST_WINDOW = 64  # cells; each is a slice to compile


def patch_product(
    x: Float[Array, "channels height width batch"],
    kernel: Float[Array, "rows columns channels features"],
    strides: Sequence[int],
) -> Float[Array, "features h w batch"]:
    """Without padding. The batch is the last axis, so that slices are long runs of memory."""
    (_, height, width, _), (rows, columns, _, features) = x.shape, kernel.shape
    shifted = [
        x[:, i : height - rows + 1 + i : strides[0], j : width - columns + 1 + j : strides[1]]
        for i in range(rows)
        for j in range(columns)
    ]
    patches = jnp.concatenate(shifted)
    product = kernel.reshape(-1, features).T @ patches.reshape(patches.shape[0], -1)
    return product.reshape(features, *patches.shape[1:])


def convolution_as_product(equation: Any, inputs: list[Any], call: Call) -> list[Array] | None:
    if equation.primitive.name != "conv_general_dilated":
        return None
    (x, kernel), params, result = inputs, equation.params, equation.outvars[0].aval
    spreads = (params["feature_group_count"], params["batch_group_count"])
    spreads += (*params["lhs_dilation"], *params["rhs_dilation"])
    if x.ndim != 4 or set(spreads) != {1} or x.dtype != result.dtype or not result.size:
        return None
    (batch, channels, *plane), (features, inward, *window), (out_batch, *out_rest) = params["dimension_numbers"]
    if kernel.shape[window[0]] * kernel.shape[window[1]] > _LARGEST_WINDOW:
        return None
    padding = [(0, 0, 0), *((low, high, 0) for low, high in params["padding"]), (0, 0, 0)]
    x = lax.pad(jnp.transpose(x, (channels, *plane, batch)), jnp.zeros((), x.dtype), padding)
    product = patch_product(x, jnp.transpose(kernel, (*window, inward, features)), params["window_strides"])
    return [jnp.moveaxis(product, range(4), (*out_rest, out_batch))]
