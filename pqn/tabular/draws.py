"""Random numbers addressed by episode and step.

No generator state is carried, so a draw does not depend on how many came before it: with one key,
every prediction method sees the same episodes, and a shorter run is the start of a longer one.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, UInt32

from pqn.rewrite.threefry import threefry

_BITS = 23


class Draws(NamedTuple):
    """The random numbers of one step. Those that nothing reads are compiled away."""

    action: Array
    next_action: Array
    outcome: Array
    start: Array
    coin: Array
    noise: Array  # standard normal; the others are uniform, strictly between 0 and 1

    @classmethod
    def seeds(cls, key: Array) -> UInt32[Array, "fields 2"]:
        """What all the draws of a run derive from."""
        return jax.random.bits(key, (len(cls._fields), 2), jnp.uint32)

    @classmethod
    def at(cls, seeds: Array, episode: Array, time: Array) -> Self:
        hashes = (threefry(seed, episode.astype(jnp.uint32), time.astype(jnp.uint32))[0] for seed in seeds)
        draws = cls(*(((bits >> 32 - _BITS).astype(float) + 0.5) / 2**_BITS for bits in hashes))
        return draws._replace(noise=2**0.5 * jax.lax.erf_inv(2 * draws.noise - 1))
