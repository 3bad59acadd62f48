"""Splitting a scan's step into what needs only that step's input, such as a key, and the rest."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from pqn.rewrite.interpreter import Traced, read, run, variables
from pqn.rewrite.sizes import count_bytes


class Stages(NamedTuple):
    """`finish(prepare(first), *rest)` is `function(first, *rest)`, where `first` is one array."""

    prepare: Callable[[Any], list[Any]]
    finish: Callable[..., Any]


def stages(traced: Traced, largest_bytes: int | None = None) -> Stages:
    """`prepare` is run for many steps at once, so it leaves arrays over `largest_bytes` to `finish`."""

    def too_large(equation: Any) -> bool:
        return largest_bytes is not None and count_bytes([output.aval for output in equation.outvars]) > largest_bytes

    first, *rest = traced.jaxpr.invars
    early, late = {first}, set(rest)
    constant, preparing, finishing = [], [], []
    for equation in traced.jaxpr.eqns:
        inputs = variables(equation.invars)
        varies = not early.isdisjoint(inputs)
        if equation.effects or not late.isdisjoint(inputs) or (varies and too_large(equation)):
            late.update(equation.outvars)
            finishing.append(equation)
        elif varies:
            early.update(equation.outvars)
            preparing.append(equation)
        else:
            constant.append(equation)
    needed = variables([*(atom for equation in finishing for atom in equation.invars), *traced.jaxpr.outvars])
    handed_over = list(dict.fromkeys(variable for variable in needed if variable in early))

    def prepare(value: Any) -> list[Any]:
        return read(run([*constant, *preparing], traced.constants | {first: value}), handed_over)

    def finish(prepared: list[Any], *args: Any) -> Any:
        given = dict(zip([*handed_over, *rest], [*prepared, *jax.tree.leaves(args)], strict=True))
        return traced.outputs(run([*constant, *finishing], traced.constants | given))

    return Stages(prepare, finish)
