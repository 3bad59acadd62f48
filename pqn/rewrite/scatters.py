"""Small scatters as selects.

Under `vmap`, each `x.at[i].set(v)` is a scatter, and on a GPU each scatter is a launch of its own.
A select over the whole small array fuses with its neighbours.
"""

import math
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from pqn.rewrite.interpreter import Call

_LARGEST_OPERAND = 2048  # elements
_MOST_WRITES = 16


def scatter_as_selects(equation: Any, inputs: list[Any], call: Call) -> list[Array] | None:
    if equation.primitive.name != "scatter":
        return None
    operand, indices, updates = map(jnp.asarray, inputs)
    if not _is_small_assignment(operand, indices, updates, equation.params):
        return None
    return [_assign_by_selects(operand, indices, updates, equation.params["dimension_numbers"])]


def _is_small_assignment(operand: Array, indices: Array, updates: Array, params: dict[str, Any]) -> bool:
    """Whether a scatter makes a few writes, each to one index of some axes and the whole of the others."""
    numbers = params["dimension_numbers"]
    indexed = numbers.scatter_dims_to_operand_dims
    whole = [size for axis, size in enumerate(operand.shape) if axis not in indexed]
    return (
        bool(indexed)
        and operand.size <= _LARGEST_OPERAND
        and math.prod(indices.shape[:-1]) <= _MOST_WRITES
        and params["mode"] != lax.GatherScatterMode.CLIP
        and not numbers.operand_batching_dims
        and sorted(indexed) == list(numbers.inserted_window_dims)
        and [updates.shape[axis] for axis in numbers.update_window_dims] == whole
    )


def _assign_by_selects(operand: Array, indices: Array, updates: Array, numbers: Any) -> Array:
    indexed = numbers.scatter_dims_to_operand_dims
    whole = [axis for axis in range(operand.ndim) if axis not in indexed]
    updates = jnp.moveaxis(updates, numbers.update_window_dims, range(-len(whole), 0))
    writes = math.prod(indices.shape[:-1])
    updates = updates.reshape(writes, *[operand.shape[axis] for axis in whole])
    for index, update in zip(indices.reshape(writes, len(indexed)), updates, strict=True):
        hit = jnp.ones(operand.shape, bool)
        for position, axis in enumerate(indexed):
            hit &= lax.broadcasted_iota(jnp.int32, operand.shape, axis) == index[position]
        operand = lax.select(hit, lax.broadcast_in_dim(update, operand.shape, whole), operand)
    return operand
