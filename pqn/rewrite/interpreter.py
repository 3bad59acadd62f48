"""A traced function as a flat list of operations, which can be replaced and run again."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
from jax.extend import core

Call = Callable[..., list[Any]]
"""Runs a nested jaxpr on its arguments, under the same rules."""

Rule = Callable[[Any, list[Any], Call], Sequence[Any] | None]
"""From an equation and its inputs to its outputs, or to None to leave it alone."""

Values = dict[Any, Any]
"""By variable."""


class Traced(NamedTuple):
    jaxpr: Any
    constants: Values
    structure: Any  # of the outputs

    def outputs(self, values: Values) -> Any:
        return jax.tree.unflatten(self.structure, read(values, self.jaxpr.outvars))


def rewritten(function: Callable[..., Any], rules: Sequence[Rule]) -> Callable[..., Any]:
    """`inlined`, but with no rules nothing is traced again."""
    return inlined(function, rules) if rules else function


def inlined(function: Callable[..., Any], rules: Sequence[Rule]) -> Callable[..., Any]:
    """`function`, with calls to `jit` written out and each operation replaced by the first rule that takes it."""

    def apply(equation: Any, inputs: list[Any]) -> Sequence[Any]:
        if equation.primitive.name == "jit":
            return call(equation.params["jaxpr"], *inputs)
        if equation.primitive.name == "cond" and not equation.params.get("branches_platforms"):
            branches = [functools.partial(call, branch) for branch in equation.params["branches"]]
            chosen: list[Any] = jax.lax.switch(inputs[0], branches, *inputs[1:])
            return chosen
        replacements = (rule(equation, inputs, call) for rule in rules)
        return next(filter(None, replacements), None) or bind(equation, inputs)

    def call(closed: Any, *args: Any) -> list[Any]:
        jaxpr = closed.jaxpr
        given = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *args], strict=True))
        return read(run(jaxpr.eqns, given, apply), jaxpr.outvars)

    def replacement(*args: Any) -> Any:
        traced = trace(function, *args)
        given = traced.constants | dict(zip(traced.jaxpr.invars, jax.tree.leaves(args), strict=True))
        return traced.outputs(run(traced.jaxpr.eqns, given, apply))

    return replacement


def trace(function: Callable[..., Any], *args: Any) -> Traced:
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
    constants = dict(zip(closed.jaxpr.constvars, closed.consts, strict=True))
    return Traced(closed.jaxpr, constants, jax.tree.structure(shapes))


def bind(equation: Any, inputs: Sequence[Any], **changes: Any) -> list[Any]:
    """The equation's own outputs, with `changes` to its parameters."""
    primitive = equation.primitive
    with equation.ctx.manager:
        outputs = primitive.bind(*inputs, **primitive.get_bind_params(equation.params | changes))
    return list(outputs) if primitive.multiple_results else [outputs]


def run(equations: Iterable[Any], values: Values, apply: Callable[..., Sequence[Any]] = bind) -> Values:
    """`values`, and those of the equations' outputs."""
    values = dict(values)
    for equation in equations:
        values.update(zip(equation.outvars, apply(equation, read(values, equation.invars)), strict=True))
    return values


def read(values: Values, atoms: Iterable[Any]) -> list[Any]:
    return [atom.val if isinstance(atom, core.Literal) else values[atom] for atom in atoms]


def variables(atoms: Iterable[Any]) -> list[Any]:
    return [atom for atom in atoms if not isinstance(atom, core.Literal)]
