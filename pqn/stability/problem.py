"""The TD update as pure JAX, written once for the Jacobians, the eigensolver and the simulators."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal, ParamSpec, TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jax.tree_util import Partial
from jaxtyping import Array

from pqn.stability import checks
from pqn.stability.data import Batch, Data, as_batch
from pqn.td.exploration import greedy_value
from pqn.td.masks import action_mask
from pqn.td.returns import td_error

ValueFn = Callable[[Any, Any], Any] | nn.Module
"""(params, one x) to a value, or to every action's; or a Flax module or `Batched` function of many x."""

Term = Literal["total", "off_policy", "nonlinear"]

_Arguments = ParamSpec("_Arguments")
_Output = TypeVar("_Output")


def in_float64(function: Callable[_Arguments, _Output]) -> Callable[_Arguments, _Output]:
    """Switches on 64-bit mode for this call and thread alone, and returns NumPy, which keeps the digits."""

    @functools.wraps(function)
    def wrapped(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Output:
        with jax.enable_x64(True):
            output: _Output = jax.device_get(function(*args, **kwargs))
        return output

    return wrapped


@dataclasses.dataclass(frozen=True)
class Batched:
    """Marks a value function as taking a whole batch of x, as a network's `apply` does."""

    apply: Callable[[Any, Any], Any] | nn.Module

    def __call__(self, params: Any, x: Any) -> Any:
        if not isinstance(self.apply, nn.Module):
            return self.apply(params, x)
        variables = params if "params" in params else {"params": params}
        if len(variables) > 1:
            raise ValueError(
                f"params holds the collections {sorted(variables)}, and TD updates only 'params'. "
                "Pass Batched(lambda params, x: network.apply({**variables, 'params': params}, x))."
            )
        return self.apply.apply(variables, x)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Problem:
    """Everything that defines the update except the parameters. A jitted function can take it."""

    value_fn: Partial  # of a batch; compiled programs are looked up by its function, whatever arrays it holds
    batch: Batch
    gamma: Any
    l2: Any  # a number for each leaf of the parameters

    def on(self, batch: Batch) -> "Problem":
        return dataclasses.replace(self, batch=batch)

    def outputs(self, params: Any, x: Any) -> Array:
        """[rows, actions], with one action for a function of the state alone."""
        return jnp.reshape(self.value_fn(params, x), (len(self.batch.reward), -1))

    def values(self, params: Any) -> Array:
        outputs, action = self.outputs(params, self.batch.x), self.batch.action
        return outputs[:, 0] if action is None else jnp.take_along_axis(outputs, action[:, None], 1)[:, 0]

    def next_values(self, params: Any) -> Array:
        next_x = self.batch.next_x
        allowed = None if self.batch.action is None else action_mask(next_x)
        return greedy_value(self.outputs(params, next_x), allowed)

    def errors(self, params: Any) -> Array:
        return self._errors(self.values(params), params)

    def update(self, params: Any, target: Any = None, term: Term = "total") -> Any:
        """E[e ∇Q] − l2·params, bootstrapping from `target` if there is one.

        Its derivative is the named term of the Jacobian: through e alone it is the off-policy term, and
        through ∇Q alone the nonlinear one. Only the total has the ℓ² penalty.
        """
        values, pullback = jax.vjp(self.values, params)
        errors = self._errors(values, params if target is None else target)
        if term == "off_policy":
            pullback = jax.lax.stop_gradient(pullback)
        elif term == "nonlinear":
            errors = jax.lax.stop_gradient(errors)
        (update,) = pullback((self.batch.weight * errors).astype(values.dtype))
        if term != "total":
            return update
        return jax.tree.map(lambda step, l2, weights: step - l2 * weights, update, self.l2, params)

    def jacobian_product(self, params: Any, term: Term) -> Callable[[Array], Array]:
        """v to Jv, on flat vectors. It holds the activations, so no product repeats the forward pass."""
        flat, unravel = ravel_pytree(params)
        return jax.linearize(lambda w: ravel_pytree(self.update(unravel(w), term=term))[0], flat)[1]

    def _errors(self, values: Array, target: Any) -> Array:
        batch = self.batch
        return td_error(values, batch.reward, self.next_values(target), batch.terminated, self.gamma)


def prepare(
    value_fn: ValueFn, params: Any, data: Data, gamma: float, l2: Any = 0.0, dtype: Any = np.float64
) -> tuple[Problem, Any]:
    """The checked problem and parameters, with every float as `dtype`."""
    params = as_params(params, dtype)
    batch = jax.tree.map(lambda leaf: leaf.astype(dtype) if leaf.dtype.kind == "f" else leaf, as_batch(data))
    try:
        strengths = jax.tree.broadcast(l2, params)
    except ValueError:
        raise ValueError("l2 must be a number, or a tree of numbers with the top keys of params.") from None
    strengths = jax.tree.map(lambda value: dtype(checks.strength("l2", value)), strengths)
    problem = Problem(_as_function(value_fn), batch, dtype(checks.discount(gamma)), strengths)
    _check_outputs(problem, params)
    return problem, params


def as_params(params: Any, dtype: Any = np.float64) -> Any:
    return jax.tree.map(lambda leaf: leaf.astype(dtype), checks.arrays("params", params))


def count_params(params: Any) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(params))


@dataclasses.dataclass(frozen=True)
class _RowByRow:
    function: Callable[[Any, Any], Any]

    def __call__(self, params: Any, x: Any) -> Any:
        return jax.vmap(self.function, (None, 0))(params, x)


def _as_function(value_fn: ValueFn) -> Partial:
    if isinstance(value_fn, Batched) and isinstance(value_fn.apply, Partial):
        return value_fn.apply
    function = Batched(value_fn) if isinstance(value_fn, nn.Module) else value_fn
    function = function if isinstance(function, Batched) else _RowByRow(function)
    try:
        hash(function)
    except TypeError:
        return Partial(lambda params, x: function(params, x))
    return Partial(function)


@jax.jit
def _outputs(problem: Problem, params: Any) -> Array:
    return problem.outputs(params, problem.batch.x)


def _check_outputs(problem: Problem, params: Any) -> None:
    batch = problem.batch
    try:
        width = _outputs.eval_shape(problem, params).shape[1]
    except TypeError as error:
        shapes = jax.tree.map(np.shape, params), jax.tree.map(lambda leaf: leaf.shape[1:], batch.x)
        raise ValueError(
            f"value_fn fails on params of shape {shapes[0]} and one x of shape {shapes[1]}: {error}"
        ) from error
    if batch.action is None and width != 1:
        raise ValueError(f"value_fn gives {width} values for one x. Return one, or give the batch an action.")
    if batch.action is not None and batch.action.max() >= width:
        raise ValueError(f"The batch has action {batch.action.max()}, but value_fn gives only {width} values.")
