"""JAX's random numbers, bit for bit, without the loop that it makes of each draw on a CPU."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, UInt32

from pqn.rewrite.interpreter import Call

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA
_IMPLEMENTATION = "threefry2x32"


@jax.jit
def threefry(seed: UInt32[Array, "2"], left: Array, right: Array) -> tuple[Array, Array]:
    """Threefry-2x32, the hash behind `jax.random`. Written out, it fuses."""
    words = seed[0], seed[1], seed[0] ^ seed[1] ^ _PARITY
    left, right = left + words[0], right + words[1]
    for block in range(1, 6):
        for rotation in _ROTATIONS[(block - 1) % 2]:
            left += right
            right = (right << rotation | right >> 32 - rotation) ^ left
        left, right = left + words[block % 3], right + words[(block + 1) % 3] + block
    return left, right


def written_out_draws(equation: Any, inputs: list[Any], call: Call) -> list[Array] | None:
    """Splitting a key and drawing 32 bits both hash each position in the result."""
    name, params = equation.primitive.name, equation.params
    if not (name == "random_split" or (name == "random_bits" and params["bit_width"] == 32)):
        return None
    (key,), shape = inputs, params["shape"]
    if key.shape or str(jax.random.key_impl(key)) != _IMPLEMENTATION or not equation.ctx.threefry_partitionable:
        return None
    positions = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    left, right = threefry(jax.random.key_data(key), jnp.zeros_like(positions), positions)
    # Without the barrier, XLA would repeat the hash in everything that reads it.
    if name == "random_bits":
        return [jax.lax.optimization_barrier(left ^ right)]
    words = jnp.stack(jax.lax.optimization_barrier((left, right)), -1)
    return [jax.random.wrap_key_data(words, impl=_IMPLEMENTATION)]
