"""Keeping XLA from fusing what a CPU is faster to store."""

from typing import Any

import jax


def stored_on_a_cpu(tree: Any) -> Any:
    """The same arrays, computed once and laid out as written. An accelerator would rather save the launch."""
    return jax.lax.platform_dependent(tree, cpu=jax.lax.optimization_barrier, default=lambda tree: tree)
