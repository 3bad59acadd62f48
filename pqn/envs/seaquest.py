"""Seaquest's own step, on buffers as short as its entities allow.

gymnax keeps 100 rows for each kind of entity and compares them all in pairs, though few are ever in use.
"""

import copy
import functools
import importlib.metadata
import importlib.util
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

ROWS = 16
_GAME = "gymnax.environments.minatar.seaquest"
_BUFFERS = ("f_bullets", "e_bullets", "e_fish", "e_subs", "divers")


def with_short_buffers(env: Any) -> Any:
    """A faster copy of gymnax's Seaquest, or any other environment as it is."""
    if type(env).__module__ != _GAME or "step_env" in vars(env):
        return env
    # This reads the game's internals, so it is only for the release that it is tested against.
    return _faster_copy(env) if importlib.metadata.version("gymnax").startswith("1.1.") else env


@functools.lru_cache(maxsize=16)  # compiled programs are found again by their environment
def _faster_copy(env: Any) -> Any:
    short, faster = _short_game()(), copy.copy(env)
    vars(short).update(vars(env))

    def short_step(key: Array, state: Any, action: Array, params: Any) -> Any:
        cut = state.replace(**{name: getattr(state, name)[:ROWS] for name in _BUFFERS})
        observation, cut, *rest = short.step_env(key, cut, action, params)
        padding = ((0, len(state.divers) - ROWS), (0, 0))
        return observation, cut.replace(**{name: jnp.pad(getattr(cut, name), padding) for name in _BUFFERS}), *rest

    @functools.wraps(env.step_env)
    def step_env(key: Array, state: Any, action: Array, params: Any) -> Any:
        # A step adds at most one of each kind, except that every submarine may fire.
        rows = [state.f_bullet_count, state.e_fish_count, state.divers_count, state.e_subs_count + state.e_bullet_count]
        return jax.lax.cond(
            _in_any_environment(jnp.stack(rows).max() >= ROWS),
            lambda: env.step_env(key, state, action, params),
            lambda: short_step(key, state, action, params),
        )

    faster.step_env = step_env
    return faster


@jax.custom_batching.custom_vmap
def _in_any_environment(flag: Array) -> Array:
    """One answer for a whole `vmap`, which would otherwise run both branches of a `cond`."""
    return flag


@_in_any_environment.def_vmap
def _in_any_environment_batched(size: int, batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return _in_any_environment(flags.any()), False


@functools.cache
def _short_game() -> Any:
    """The game's class, from private copies of its modules in which the capacity is `ROWS`."""
    helpers, game = _private_copy(f"{_GAME}_helpers"), _private_copy(_GAME)
    vars(helpers)["MAX_ENTITIES"] = ROWS
    vars(game).update({name: value for name, value in vars(helpers).items() if name in vars(game) and name[0] != "_"})
    return game.MinSeaquest


def _private_copy(name: str) -> ModuleType:
    spec = importlib.util.find_spec(name)
    assert spec
    assert spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
