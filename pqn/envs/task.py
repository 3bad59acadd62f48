"""A gymnax environment with its parameters, in the one form that the engine steps."""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, Concatenate, NamedTuple, ParamSpec, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from pqn.config import MAX_COUNT, ConfigError
from pqn.envs.parameters import change_parameters, parameter_names
from pqn.envs.registry import make_env, native_precision, resolve_name
from pqn.envs.seaquest import with_short_buffers
from pqn.rewrite.barrier import stored_on_a_cpu
from pqn.td.masks import MASK_KEY, without_mask

# Their observations hold only 0 and 1. A declared space is no proof of that: several are wrong.
_BINARY_MODULES = (
    "gymnax.environments.minatar.",
    "gymnax.environments.misc.pong",
    "gymnax.environments.misc.snake",
)


class Step(NamedTuple):
    """What one action led to."""

    observation: Any  # what to act on next: a new episode's, if this one ended
    state: Any
    reward: Array
    terminated: Array
    truncated: Array
    successor: Any  # the true next observation, before any reset


_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def _natively(
    method: Callable[Concatenate["Task", _Arguments], _Result],
) -> Callable[Concatenate["Task", _Arguments], _Result]:
    def wrapped(task: "Task", /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        with native_precision(task.env):
            return method(task, *args, **kwargs)

    return wrapped


class Task:
    """One environment's `reset` and `step`, with fixed types and the true successor.

    Discrete actions are int32 indices. Continuous ones are flat vectors in [−1, 1], which `step` maps
    to the environment's bounds.
    """

    def __init__(self, env: Any, params: Any = None, kwargs: Mapping[str, Any] | None = None) -> None:
        """`env` is a name or an object; `params` is its parameters, or a mapping of changes to them."""
        self.source = resolve_name(env) if isinstance(env, str) else None
        self.kwargs = dict(kwargs or {})
        if self.source:
            env = make_env(self.source, self.kwargs)
        elif self.kwargs:
            raise ConfigError("env_kwargs go to a constructor, so they need env to be a name, not an object.")
        if isinstance(env, type) or not all(hasattr(env, name) for name in ("reset", "step", "default_params")):
            raise ConfigError(f"env must be a gymnax name or an Environment object, not {env!r}.")
        if params is None or (isinstance(params, Mapping) and not isinstance(env.default_params, Mapping)):
            with native_precision(env):
                params = change_parameters(env.default_params, params or {})
        self.env, self.params = with_short_buffers(env), params
        self.name: str = getattr(env, "name", type(env).__name__)
        self._binary = type(env).__module__.startswith(_BINARY_MODULES)
        self._inspect()

    def variant(self, changes: Mapping[str, Any], sticky_actions: float = 0, time_limit: bool = True) -> Self:
        """This task with other parameters, sticky actions or no step limit."""
        from gymnax.wrappers.purerl import StickyActionWrapper

        # Freeway's 2,500 steps are the original game's own clock.
        if not time_limit and self.name != "Freeway-MinAtar":
            if "max_steps_in_episode" not in parameter_names(self.params):
                raise ConfigError(f"time_limit cannot be off: {self.name} has no max_steps_in_episode.")
            changes = {**changes, "max_steps_in_episode": MAX_COUNT}
        if not changes and not sticky_actions:
            return self
        task = self.with_parameters(changes)
        if sticky_actions:
            if not self.is_discrete:
                raise ConfigError(f"sticky_actions needs discrete actions, and {self.name}'s are continuous.")
            task.env = StickyActionWrapper(self.env, sticky_actions)
        task._inspect()
        return task

    def with_parameters(self, changes: Mapping[str, Any]) -> Self:
        """This task with parameters that change no shape. They may be traced."""
        task = copy.copy(self)
        if changes:
            task.params = dataclasses.replace(self.params, **changes)
        return task

    @_natively
    def reset(self, key: Array) -> tuple[Any, Any]:
        """An episode's first observation and state."""
        return self._cast(*self.env.reset(key, self.params))

    @_natively
    def step(self, key: Array, state: Any, action: Array) -> Step:
        """Exactly `env.step`, in the stored types."""
        take = self._step_in_parts if self._has_plain_step else self._step_whole
        observation, state, reward, terminated, truncated, successor = take(key, state, self.env_action(action))
        return Step(
            observation,
            state,
            jnp.asarray(reward, jnp.float32).reshape(()),
            jnp.asarray(terminated, bool).reshape(()),
            jnp.asarray(truncated, bool).reshape(()),
            successor,
        )

    def env_action(self, action: Array) -> Array:
        """Actions as the environment takes them; leading axes are kept."""
        space = self.env.action_space(self.params)
        if self.is_discrete:
            return action.astype(getattr(space, "dtype", jnp.int32))
        action = action.reshape((*action.shape[:-1], *space.shape))
        scaled = space.low + (action + 1) * (space.high - space.low) / 2
        return jnp.clip(scaled, space.low, space.high).astype(jnp.float32)

    def unit_action(self, action: Array) -> Array:
        """A batch of the environment's continuous actions, in [−1, 1]."""
        space = self.env.action_space(self.params)
        unit: Array = 2 * (action - space.low) / (space.high - space.low) - 1
        return unit.reshape(len(action), self.num_actions)

    def expand(self, observation: Any) -> Any:
        """Stored observations in the environment's own types."""
        return _cast(observation, self.raw_observation)

    def _step_whole(self, key: Array, state: Any, action: Array) -> Step:
        observation, state, reward, terminated, truncated, info = self.env.step(key, state, action, self.params)
        successor = self._stored(info["final_observation"])
        return Step(*self._cast(observation, state), reward, terminated, truncated, successor)

    def _step_in_parts(self, key: Array, state: Any, action: Array) -> Step:
        """gymnax's `step`, but cast before it chooses, so that a reset drawn ahead is kept in the smaller type."""
        key, reset_key = jax.random.split(key)
        successor, state, reward, terminated, _ = self.env.step_env(key, state, action, self.params)
        # XLA would otherwise repeat all that decides an ending for each field of the state.
        reward, terminated = stored_on_a_cpu((reward, terminated))
        truncated = self.env.is_truncated(state, self.params)
        done = jnp.logical_or(terminated, truncated).reshape(())
        fresh, stepped = self._cast(*self.env.reset_env(reset_key, self.params)), self._cast(successor, state)
        observation, state = jax.tree.map(functools.partial(jax.lax.select, done), fresh, stepped)
        return Step(observation, state, reward, terminated, truncated, stepped[0])

    def _cast(self, observation: Any, state: Any) -> tuple[Any, Any]:
        return self._stored(observation), _cast(state, self.state)

    def _stored(self, observation: Any) -> Any:
        # A float's cast to an integer must saturate, which costs more than a comparison.
        is_wide = self._binary and observation.dtype != self.observation.dtype
        return _cast(observation != 0 if is_wide else observation, self.observation)

    def _inspect(self) -> None:
        """Find shapes and types by tracing, and refuse an environment that the engine cannot step."""
        from gymnax.environments.environment import Environment

        try:
            self._inspect_actions()
            observation, state, *rest = jax.eval_shape(self._first_step)
        except ConfigError:
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
            if "values to unpack" in cause:
                cause += f". {_FIVE_VALUES}"
            raise ConfigError(
                f"The environment {self.name} fails with these env_params and env_kwargs: {cause}"
            ) from error
        if len(rest) != 4 or "final_observation" not in rest[-1]:
            raise ConfigError(f"The step of env {self.name} returns {len(rest) + 2} values. {_FIVE_VALUES}")
        self.raw_observation, self.state = observation, state
        self.observation = jax.ShapeDtypeStruct(observation.shape, jnp.uint8) if self._binary else observation
        self.categories = self._categories()
        mask = self.observation.get(MASK_KEY) if isinstance(self.observation, Mapping) else None
        if mask is not None and (not self.is_discrete or mask.shape != (self.num_actions,)):
            raise ConfigError(f"action_mask has shape {mask.shape}. It needs one entry per discrete action.")
        # A wrapper, or an overriding `step`, may do anything: go through `step_env` only without them.
        self._has_plain_step = type(self.env).step is Environment.step and "step" not in vars(self.env)

    def _inspect_actions(self) -> None:
        space = self.env.action_space(self.params)
        self.is_discrete = hasattr(space, "n")
        bounded = hasattr(space, "low") and np.isfinite(space.low).all() and np.isfinite(space.high).all()
        if not (self.is_discrete or bounded):
            raise ConfigError(f"env {self.name} needs a Discrete or a bounded Box action space, not {space!r}.")
        self.num_actions = int(space.n if self.is_discrete else math.prod(space.shape))
        shape, dtype = ((), jnp.int32) if self.is_discrete else ((self.num_actions,), jnp.float32)
        self.action = jax.ShapeDtypeStruct(shape, dtype)

    @_natively
    def _first_step(self) -> Any:
        # A state's types are those after a step: a reset often gives Python numbers.
        key = jax.random.key(0)
        action = self.env_action(jnp.zeros(self.action.shape, self.action.dtype))
        return self.env.step(key, self.env.reset(key, self.params)[1], action, self.params)

    def _categories(self) -> tuple[int, ...]:
        try:
            space = self.env.observation_space(self.params)
        except (AttributeError, NotImplementedError):
            space = None
        paths = [path for path, _ in jax.tree.leaves_with_path(without_mask(self.observation))]
        return tuple(int(getattr(functools.reduce(_subspace, path, space), "n", 0)) for path in paths)


_FIVE_VALUES = (
    "The five-value API of gymnax 0.x cannot tell a time limit from an ending. Return (obs, state, reward, "
    "terminated, truncated, info), with info['final_observation'], or implement step_env and leave step alone."
)


def is_key(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _subspace(space: Any, entry: Any) -> Any:
    children = getattr(space, "spaces", {})
    children = children if isinstance(children, Mapping) else dict(enumerate(children))
    return children.get(next(getattr(entry, name) for name in ("key", "idx", "name") if hasattr(entry, name)))


def _cast(tree: Any, types: Any) -> Any:
    def cast(leaf: Any, like: Any) -> Any:
        return leaf if is_key(like) else jnp.asarray(leaf, like.dtype)

    return jax.tree.map(cast, tree, types)
