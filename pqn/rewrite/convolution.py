"""Convolutions as matrix products with their patches.

On a CPU, XLA's gradient of a convolution inside a loop takes some twenty times as long. Under a vmap over
runs this stays a matrix product, where a convolution becomes a slow grouped one.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from pqn.rewrite.interpreter import Call

_LARGEST_WINDOW = 64  # cells; each is a slice to compile
_FEWEST_ROWS = 32  # that fill a product of their own at each position

Grids = Float[Array, "height width channels batch"]
Kernel = Float[Array, "rows columns channels features"]
Features = Float[Array, "h w features batch"]


def patch_product(x: Grids, kernel: Kernel, strides: Sequence[int]) -> Features:
    """Without padding. With the batch last, a cell is one run of memory."""
    at_once = functools.partial(_at_once, strides=strides)
    if not isinstance(batch := x.shape[-1], int) or batch < _FEWEST_ROWS:  # an exported batch size is a symbol
        return at_once(x, kernel)
    by_position = functools.partial(_by_position, strides=strides)
    product: Array = lax.platform_dependent(x, kernel, cpu=by_position, default=at_once)
    return product


def _at_once(x: Grids, kernel: Kernel, strides: Sequence[int]) -> Features:
    (height, width, _, _), (rows, columns, _, features) = x.shape, kernel.shape
    planes = x.transpose(2, 0, 1, 3)
    shifted = [
        planes[:, i : height - rows + 1 + i : strides[0], j : width - columns + 1 + j : strides[1]]
        for i in range(rows)
        for j in range(columns)
    ]
    patches = jnp.concatenate(shifted)
    product = kernel.reshape(-1, features).T @ patches.reshape(patches.shape[0], -1)
    return product.reshape(features, *patches.shape[1:]).transpose(1, 2, 0, 3)


def _by_position(x: Grids, kernel: Kernel, strides: Sequence[int]) -> Features:
    """A small product for each position, which stays in a CPU's cache."""
    (height, width, channels, batch), (rows, columns, _, features) = x.shape, kernel.shape
    cells = np.arange(height * width, dtype=np.int32).reshape(height, width)
    windows = np.lib.stride_tricks.sliding_window_view(cells, (rows, columns))[:: strides[0], :: strides[1]]
    patches = x.reshape(cells.size, channels, batch).at[windows].get(mode="promise_in_bounds")
    product = _each_product(kernel.reshape(-1, features), patches.reshape(-1, rows * columns * channels, batch))
    return product.reshape(*windows.shape[:2], features, batch)


@jax.custom_jvp
def _each_product(weights: Float[Array, "k f"], patches: Float[Array, "p k b"]) -> Float[Array, "p f b"]:
    return jnp.broadcast_to(weights.T, (len(patches), *weights.T.shape)) @ patches


def _along_weights(change: Array, product: Array, weights: Array, patches: Array) -> Array:
    """The gradient takes longer if its sum over positions is fused with its products."""
    changes = lax.optimization_barrier(jnp.broadcast_to(change, (len(patches), *change.shape)))
    return jnp.einsum("pkf,pkb->pfb", changes, patches)


_each_product.defjvps(_along_weights, lambda change, _, weights, __: _each_product(weights, change))


def convolution_as_product(equation: Any, inputs: list[Any], call: Call) -> list[Array] | None:
    if equation.primitive.name != "conv_general_dilated":
        return None
    (x, kernel), params, result = inputs, equation.params, equation.outvars[0].aval
    spreads = (params["feature_group_count"], params["batch_group_count"])
    spreads += (*params["lhs_dilation"], *params["rhs_dilation"])
    if x.ndim != 4 or set(spreads) != {1} or x.dtype != result.dtype or not result.size:
        return None
    axes = params["dimension_numbers"]
    (batch, channels, *plane), (features, inward, *window), (out_batch, out_features, *out_plane) = axes
    if kernel.shape[window[0]] * kernel.shape[window[1]] > _LARGEST_WINDOW:
        return None
    padding = [*((low, high, 0) for low, high in params["padding"]), (0, 0, 0), (0, 0, 0)]
    x = lax.pad(jnp.transpose(x, (*plane, channels, batch)), jnp.zeros((), x.dtype), padding)
    product = patch_product(x, jnp.transpose(kernel, (*window, inward, features)), params["window_strides"])
    return [jnp.moveaxis(product, range(4), (*out_plane, out_features, out_batch))]
