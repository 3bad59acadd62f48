"""Keeping several processes in step. With one process, each of these is trivial."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from pqn.config import ConfigError


def is_leader() -> bool:
    """Whether this is the one process that prints and writes."""
    return jax.process_index() == 0


def agree(*values: float) -> list[float]:
    """The largest of each value over all processes, so that all decide alike."""
    if jax.process_count() == 1:
        return list(values)
    return [float(x) for x in multihost_utils.process_allgather(np.array(values, np.float32)).max(0)]


def fetch(tree: Any) -> Any:
    """Device arrays, wherever their parts are, as NumPy arrays. On a CPU they are views, to be copied."""
    if jax.process_count() > 1:
        tree = multihost_utils.process_allgather(tree, tiled=True)
    return jax.device_get(tree)


def on_leader(action: Callable[[], object]) -> None:
    """Run `action` on the leader. If it fails, every process fails, and none is left waiting."""
    try:
        if is_leader():
            action()
    except Exception:
        agree(1)
        raise
    if agree(0)[0]:
        raise ConfigError("Process 0 stopped with an error. Its output has the cause.")
