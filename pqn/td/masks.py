"""An observation that is a mapping may say which actions are allowed."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

MASK_KEY = "action_mask"


def action_mask(observation: Any) -> Array | None:
    """The actions that an observation allows, if it says."""
    if isinstance(observation, Mapping) and MASK_KEY in observation:
        return jnp.asarray(observation[MASK_KEY], bool)
    return None


def without_mask(observation: Any) -> Any:
    """The part that a network reads."""
    if isinstance(observation, Mapping):
        return {name: part for name, part in observation.items() if name != MASK_KEY}
    return observation
