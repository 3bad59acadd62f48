"""Environments from their names."""

import contextlib
import importlib
from collections.abc import Mapping
from typing import Any

import jax

from pqn.config import ConfigError, match_name
from pqn.envs.importing import import_gymnax

# One object per name and arguments, so that its compiled programs are found again.
_made: dict[tuple[str, str, bool], Any] = {}


def env_names() -> list[str]:
    return list(import_gymnax().registered_envs)


def resolve_name(name: str) -> str:
    """A gymnax name in its proper case, or `module:Class` as it is."""
    return name if ":" in name else match_name(name, env_names(), "environment")


def make_env(name: str, kwargs: Mapping[str, Any]) -> Any:
    """The environment with this gymnax name, or this `module:Class`."""
    name = resolve_name(name)
    if not is_plain_data(kwargs):
        return _construct(name, kwargs)
    key = (name, repr(sorted(kwargs.items())), jax.config.read("jax_enable_x64"))
    if key not in _made:
        _made[key] = _construct(name, kwargs)
    return _made[key]


def native_precision(env: Any) -> contextlib.AbstractContextManager[Any]:
    """gymnax's own environments fail in JAX's 64-bit mode, so they are made and traced outside it."""
    home = getattr(getattr(env, "step_env", None), "__module__", "")
    built_in = home.startswith("gymnax.") and home != "gymnax.environments.environment"
    return jax.enable_x64(False) if built_in and jax.config.read("jax_enable_x64") else contextlib.nullcontext()


def is_plain_data(value: Any) -> bool:
    """Whether text can hold `value` whole."""
    if isinstance(value, Mapping):
        return all(isinstance(key, str) and is_plain_data(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(is_plain_data, value))
    return value is None or isinstance(value, str | int | float)


def _construct(name: str, kwargs: Mapping[str, Any]) -> Any:
    gymnax = import_gymnax()
    try:
        if ":" not in name:
            env = gymnax.make(name, **kwargs)[0]
            if jax.config.read("jax_enable_x64"):
                with native_precision(env):
                    return gymnax.make(name, **kwargs)[0]
            return env
        module, _, attribute = name.partition(":")
        return getattr(importlib.import_module(module), attribute)(**kwargs)
    except Exception as error:
        if name == "MNISTBandit-bsuite" and not isinstance(error, TypeError):
            raise ConfigError(
                f"{name} needs the MNIST data, which gymnax could not download or read ({error}). "
                "Put its four ubyte.gz files in /tmp/mnist, where gymnax looks."
            ) from error
        fix = "Check env_kwargs." if kwargs else "Give a gymnax name, or module:Class for a class on the path."
        raise ConfigError(f"Cannot make the environment {name}: {type(error).__name__}: {error}. {fix}") from error
