"""Short loops written out. A GPU must ask the host whether to take each trip of a `while`."""

from typing import Any

import jax

from pqn.rewrite.interpreter import Call, bind
from pqn.rewrite.sizes import count_operations, operations

_LONGEST_UNROLLED_SCAN = 16
_MASKED_TRIPS = 8
_LARGEST_MASKED_BODY = 64  # operations


def unrolled_scan(equation: Any, inputs: list[Any], call: Call) -> list[Any] | None:
    if equation.primitive.name != "scan" or not 0 < equation.params["length"] <= _LONGEST_UNROLLED_SCAN:
        return None
    return bind(equation, inputs, unroll=equation.params["length"])


def masked_first_trips(equation: Any, inputs: list[Any], call: Call) -> list[Any] | None:
    """The first trips run whether or not they are due, and are kept if so. The loop then takes any that remain."""
    if equation.primitive.name != "while" or equation.effects:
        return None
    condition, body = equation.params["cond_jaxpr"], equation.params["body_jaxpr"]
    if count_operations(body.jaxpr) > _LARGEST_MASKED_BODY or condition.out_avals[0].shape or _may_not_end(body.jaxpr):
        return None
    first_body_constant = equation.params["cond_nconsts"]
    first_carry = first_body_constant + equation.params["body_nconsts"]
    carry = inputs[first_carry:]
    for _ in range(_MASKED_TRIPS):
        (due,) = call(condition, *inputs[:first_body_constant], *carry)
        following = call(body, *inputs[first_body_constant:first_carry], *carry)
        carry = [jax.lax.select(due, new, old) for new, old in zip(following, carry, strict=True)]
    return bind(equation, [*inputs[:first_carry], *carry])


def _may_not_end(jaxpr: Any) -> bool:
    """A loop inside a trip that is not due could run for ever."""
    return any(equation.primitive.name == "while" for equation in operations(jaxpr))
