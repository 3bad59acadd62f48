"""Splitting a function of a key into what needs only the key, and the rest."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from pqn.rewrite.interpreter import Traced, count_bytes, read, run, variables


class Stages(NamedTuple):
    """`finish(prepare(key), *rest)` is `function(key, *rest)`."""

    prepare: Callable[[Any], list[Any]]
    finish: Callable[..., Any]


def stages(traced: Traced, largest_bytes: int) -> Stages:
    """`prepare` may be run for many steps at once, so it leaves arrays over `largest_bytes` to `finish`."""
    key, *rest = traced.jaxpr.invars
    keyed, late = {key}, set(rest)
    constant, early, remaining = [], [], []
    for equation in traced.jaxpr.eqns:
        inputs = variables(equation.invars)
        is_keyed = not keyed.isdisjoint(inputs)
        too_large = is_keyed and any(count_bytes(output.aval) > largest_bytes for output in equation.outvars)
        if equation.effects or too_large or not late.isdisjoint(inputs):
            late.update(equation.outvars)
            remaining.append(equation)
        elif is_keyed:
            keyed.update(equation.outvars)
            early.append(equation)
        else:
            constant.append(equation)
    needed = variables([*(atom for equation in remaining for atom in equation.invars), *traced.jaxpr.outvars])
    handed_over = list(dict.fromkeys(variable for variable in needed if variable in keyed))

    def prepare(value: Any) -> list[Any]:
        return read(run([*constant, *early], traced.constants | {key: value}), handed_over)

    def finish(prepared: list[Any], *args: Any) -> Any:
        given = dict(zip([*handed_over, *rest], [*prepared, *jax.tree.leaves(args)], strict=True))
        return traced.outputs(run([*constant, *remaining], traced.constants | given))

    return Stages(prepare, finish)
