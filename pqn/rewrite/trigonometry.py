"""On a CPU a sine is a call to the C library, which XLA would repeat in everything that reads it."""

from typing import Any

import jax

from pqn.rewrite.interpreter import Call, bind


def sines_once(equation: Any, inputs: list[Any], call: Call) -> list[Any] | None:
    if equation.primitive.name not in ("sin", "cos"):
        return None
    outputs: list[Any] = jax.lax.optimization_barrier(bind(equation, inputs))
    return outputs
