"""The dense TD Jacobian. Rows and columns are in the order of `jax.flatten_util.ravel_pytree(params)`."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from pqn.config import parse_int
from pqn.stability import checks
from pqn.stability.checks import Floats
from pqn.stability.data import Batch, Data, take
from pqn.stability.problem import Problem, Term, ValueFn, as_params, count_params, in_float64, prepare
from pqn.stability.verdict import TOLERANCE, Report, judge

# The Jacobian's columns and the batch's rows that are worked on at once, which bounds the activations' memory.
_COLUMNS, _ROWS = 4, 256


class JacobianTerms(NamedTuple):
    """The two parts whose sum is the TD Jacobian."""

    off_policy: Floats  # E[g (γg' − g)ᵀ]
    nonlinear: Floats  # E[e ∇²Q]


@in_float64
def td_jacobian(value_fn: ValueFn, params: Any, batch: Data, gamma: float, l2: Any = 0.0) -> Floats:
    """J − l2·I, where J = ∇E[e ∇Q] = E[g (γg' − g)ᵀ] + E[e ∇²Q], with g = ∇Q(x) and g' = ∇Q(x')."""
    return _dense(*prepare(value_fn, params, batch, gamma, l2))


@in_float64
def jacobian_terms(value_fn: ValueFn, params: Any, batch: Data, gamma: float) -> JacobianTerms:
    """The off-policy and nonlinear terms of `td_jacobian`."""
    problem, params = prepare(value_fn, params, batch, gamma)
    return JacobianTerms(_dense(problem, params, "off_policy"), _dense(problem, params, "nonlinear"))


@in_float64
def path_mean_jacobian(
    value_fn: ValueFn,
    params: Any,
    batch: Data,
    gamma: float,
    fixed_point: Any,
    l2: Any = 0.0,
    nodes: int = 32,
) -> Floats:
    """J̄, the mean of J on the line from `fixed_point` to `params`, by Gauss–Legendre quadrature.

    For a smooth value function the expected update is J̄·(params − fixed_point). A ReLU makes the update
    jump, and no Jacobian accounts for the jumps.
    """
    problem, params = prepare(value_fn, params, batch, gamma, l2)
    fixed_point = as_params(fixed_point)
    if jax.tree.map(np.shape, fixed_point) != jax.tree.map(np.shape, params):
        raise ValueError("fixed_point must have the same structure and shapes as params.")

    def jacobian_at(share: float) -> Floats:
        return _dense(problem, jax.tree.map(lambda a, b: a + share * (b - a), fixed_point, params))

    positions, weights = np.polynomial.legendre.leggauss(parse_int("nodes", nodes, 1))
    return np.asarray(sum(w / 2 * jacobian_at((1 + t) / 2) for t, w in zip(positions, weights, strict=True)))


@in_float64
def td_report(
    value_fn: ValueFn, params: Any, batch: Data, gamma: float, l2: Any = 0.0, tolerance: float = TOLERANCE
) -> Report:
    """The verdict on `td_jacobian`. For a nonlinear function it describes the surroundings of `params`."""
    problem, params = prepare(value_fn, params, batch, gamma, l2)
    return judge(_dense(problem, params), _sum_over_blocks(_gram, problem, params), tolerance)


def _dense(problem: Problem, params: Any, term: Term = "total") -> Floats:
    return _sum_over_blocks(functools.partial(_jacobian, term=term), problem, params)


def _sum_over_blocks(matrix: Callable[[Problem, Any], Array], problem: Problem, params: Any) -> Floats:
    """`matrix` of the whole batch, from blocks of one size, so that it compiles once."""
    checks.dense_size(count_params(params))
    rows = len(problem.batch.reward)
    blocks = np.arange(-(-rows // _ROWS) * min(rows, _ROWS)).reshape(-1, min(rows, _ROWS))
    # The penalty is shared out between the blocks, and rows that pad the last one weigh nothing.
    shared = dataclasses.replace(problem, l2=jax.tree.map(lambda l2: l2 / len(blocks), problem.l2))
    total = np.zeros((count_params(params),) * 2)
    for block in blocks:
        batch = take(problem.batch, block % rows)
        total += np.asarray(matrix(shared.on(batch._replace(weight=batch.weight * (block < rows))), params))
    return total


@functools.partial(jax.jit, static_argnames="term")
def _jacobian(problem: Problem, params: Any, term: Term) -> Array:
    product, indices = problem.jacobian_product(params, term), jnp.arange(count_params(params))
    columns: Array = jax.lax.map(lambda i: product((indices == i).astype(float)), indices, batch_size=_COLUMNS)
    return columns.T


@jax.jit
def _gram(problem: Problem, params: Any) -> Array:
    """E[g gᵀ + g' g'ᵀ], whose null space is the directions that change no value."""
    flat, unravel = ravel_pytree(params)

    def weighted_values(w: Array, row: Batch) -> Array:
        alone = problem.on(jax.tree.map(lambda leaf: leaf[None], row))
        later = jnp.where(row.terminated, 0, alone.next_values(unravel(w)))
        return jnp.concatenate([alone.values(unravel(w)), later]) * jnp.sqrt(row.weight)

    gradients: Array = jax.vmap(jax.jacrev(weighted_values), (None, 0))(flat, problem.batch).reshape(-1, flat.size)
    return gradients.T @ gradients
