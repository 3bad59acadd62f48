"""The plain JAX backend: any Flax network, on any device."""

import functools
import inspect
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from pqn.engine.backend import Gradient
from pqn.engine.levers import Levers
from pqn.rewrite.interpreter import Rule, rewritten


class XlaBackend:
    """`params` gives the shapes of the network's parameters; `expand` restores stored observations.

    A batch of more than `block_rows` is taken in equal blocks, so its rows must not affect one another.
    """

    def __init__(
        self, network: nn.Module, params: Any, expand: Callable[[Any], Any], levers: Levers, block_rows: float
    ) -> None:
        self._network, self._expand, self._block_rows = network, expand, block_rows
        self._shapes, self._structure = jax.tree.flatten(params)
        self._rules = levers.network_rules
        self._flat = levers.flat_parameters and len({leaf.dtype for leaf in self._shapes}) == 1

    def pack(self, params: Any) -> Any:
        return jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(params)]) if self._flat else params

    def unpack(self, weights: Any) -> Any:
        if not self._flat:
            return weights
        ends = list(itertools.accumulate(math.prod(like.shape) for like in self._shapes))
        pieces = zip(jnp.split(weights, ends[:-1]), self._shapes, strict=True)
        return jax.tree.unflatten(self._structure, [piece.reshape(like.shape) for piece, like in pieces])

    def q_values(self, weights: Any, statistics: Any, observations: Any) -> Array:
        def whole(observations: Any) -> Array:
            return jnp.asarray(
                apply(self._network, self.unpack(weights), statistics, self._expand(observations)), jnp.float32
            )

        blocks = self._blocks(observations)
        if blocks is None:
            return whole(observations)
        q: Array = jax.lax.map(whole, blocks)
        return q.reshape(-1, q.shape[-1])

    def gradient(self, weights: Any, statistics: Any, observations: Any, actions: Array, targets: Array) -> Gradient:
        def loss(params: Any, observations: Any, actions: Array, targets: Array) -> tuple[Array, Any]:
            q, updated = apply_training(self._network, self._rules, params, statistics, self._expand(observations))
            predictions = select(q.astype(jnp.float32), actions)
            return td_loss(predictions, targets), (predictions, updated)

        def whole(rows: Any) -> Gradient:
            gradient, (predictions, updated) = jax.grad(loss, has_aux=True)(self.unpack(weights), *rows)
            return Gradient(self.pack(gradient), predictions, updated)

        def add_block(mean: Any, rows: Any) -> tuple[Any, Array]:
            block, share = whole(rows), len(rows[-1]) / len(targets)
            return jax.tree.map(lambda total, part: total + share * part, mean, block.weights), block.predictions

        blocks = self._blocks((observations, actions, targets))
        if blocks is None:
            return whole((observations, actions, targets))
        gradient, predictions = jax.lax.scan(add_block, jax.tree.map(jnp.zeros_like, weights), blocks)
        return Gradient(gradient, predictions.reshape(-1), statistics)

    def _blocks(self, rows: Any) -> Any:
        """[blocks, block, ...], or None if the batch is small or has no fitting divisor."""
        if self._block_rows == math.inf or (count := len(jax.tree.leaves(rows)[0])) <= self._block_rows:
            return None
        most = math.ceil(self._block_rows)
        size = next((size for size in range(most, most // 4, -1) if count % size == 0), None)
        return size and jax.tree.map(lambda x: x.reshape(count // size, size, *x.shape[1:]), rows)


def apply(network: nn.Module, params: Any, statistics: Any, *inputs: Any, method: str = "__call__") -> Any:
    """The network's output when acting."""
    return network.apply({"params": params, **statistics}, *inputs, method=method, **mode(network, False, method))


def apply_training(
    network: nn.Module, rules: Sequence[Rule], params: Any, statistics: Any, *inputs: Any, method: str = "__call__"
) -> Any:
    """The network's output when learning, and its running statistics afterwards."""
    options = {"method": method, "mutable": list(statistics), **mode(network, True, method)}
    return rewritten(functools.partial(network.apply, **options), rules)({"params": params, **statistics}, *inputs)


def mode(network: nn.Module, train: bool, method: str = "__call__") -> dict[str, Any]:
    """A user's module need not take `train`."""
    return {"train": train} if "train" in inspect.signature(getattr(type(network), method)).parameters else {}


def select(q: Array, actions: Array) -> Array:
    """Q(s, a), as a masked sum: its gradient is a select, where a gather's is a scatter."""
    return jnp.where(actions[..., None] == jnp.arange(q.shape[-1]), q, 0).sum(-1)


def td_loss(predictions: Array, targets: Array) -> Array:
    return 0.5 * jnp.mean((predictions - jax.lax.stop_gradient(targets)) ** 2)
