"""How much there is of traced code and of its arrays."""

import math
from collections.abc import Iterator
from typing import Any

import jax
from jax.extend import core


def operations(jaxpr: Any) -> Iterator[Any]:
    """Every equation, those inside loops and calls included."""
    yield from jaxpr.eqns
    for nested in core.subjaxprs(jaxpr):
        yield from operations(nested)


def count_operations(jaxpr: Any) -> int:
    return sum(1 for _ in operations(jaxpr))


def count_bytes(shapes: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))
