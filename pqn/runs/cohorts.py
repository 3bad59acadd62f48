"""A cohort is the runs that one call of a compiled program takes.

An accelerator wants them all in one. A CPU is faster with a cohort on each core, small enough for its cache, than
with the cores sharing each operation.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import psutil

from pqn.rewrite.sizes import operations


def count_threads(devices: Sequence[Any]) -> int:
    """How many cohorts may run at once. Calls that span devices must keep their order."""
    if len(devices) > 1 or devices[0].platform != "cpu":
        return 1
    process = psutil.Process()  # macOS has no affinity
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1


def cohort_size(runs: int, most: float, threads: int) -> int:
    """Cohorts are equal, so that they compile once. This size ends soonest, if a call costs as much as one more run."""
    sizes = range(1, max(int(min(most, runs)), 1) + 1)
    return min(sizes, key=lambda size: math.ceil(runs / (size * threads)) * (size + 1))


def split(rows: Sequence[Any], size: int) -> list[Any]:
    """From a tree for each run, a tree of [size, ...] for each cohort. Copies of the last run fill the last."""
    rows = [*rows, *[rows[-1]] * (-len(rows) % size)]
    return [jax.tree.map(lambda *leaves: np.stack(leaves), *rows[i : i + size]) for i in range(0, len(rows), size)]


def join(cohorts: Sequence[Any], runs: int) -> Any:
    """One tree of [runs, ...] on the host."""
    return jax.tree.map(lambda *leaves: np.concatenate(leaves)[:runs], *cohorts)


def over(function: Callable[..., Any], axis_name: str | None = None) -> Callable[..., Any]:
    """`vmap` over a cohort or its shards, but not over an axis of one: that turns cheap slices into gathers."""

    def mapped(*args: Any) -> Any:
        if len(jax.tree.leaves(args)[0]) > 1:
            return jax.vmap(function, axis_name=axis_name)(*args)
        return jax.tree.map(lambda x: jnp.expand_dims(x, 0), function(*jax.tree.map(lambda x: x.squeeze(0), args)))

    return mapped


def safe_threads(jaxpr: Any, threads: int) -> int:
    """A program that calls back into Python may not be thread-safe, and JAX needs a free core to serve it."""
    return 1 if any("callback" in equation.params for equation in operations(jaxpr)) else threads


def call_each(function: Callable[..., Any], threads: int, *cohorts: Iterable[Any]) -> list[Any]:
    """`map`, waiting for the results."""

    def finish(*arguments: Any) -> Any:
        return jax.block_until_ready(function(*arguments))

    if threads == 1:
        return list(map(finish, *cohorts))
    with ThreadPoolExecutor(threads) as pool:  # JAX keeps only each thread's own calls in order
        return list(pool.map(finish, *cohorts))
