"""The one rollout: a policy acting in many environments."""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from pqn.engine.levers import Levers
from pqn.envs import Task
from pqn.rewrite.interpreter import inlined, rewritten, trace
from pqn.rewrite.sizes import count_bytes, count_operations
from pqn.rewrite.stages import Stages, stages

_LARGEST_UNROLLED_STEP = 600  # operations; unrolling a larger environment only lengthens the compile
_SMALL_BYTES = 512


class Decision(NamedTuple):
    action: Array  # [envs, ...]
    value: Float[Array, "envs"]  # of the greedy action, whichever was taken
    memory: Any  # [envs, ...]


class Act(Protocol):
    """A policy over a batch of observations. Without noise it is greedy."""

    def __call__(self, memory: Any, observation: Any, noise: Any = None) -> Decision: ...


class Environments(NamedTuple):
    """Episodes in progress. Every leaf is [envs, ...]."""

    observation: Any
    state: Any
    memory: Any  # the policy's; all zeros at an episode's start
    episode_return: Float[Array, "envs"]
    episode_length: Float[Array, "envs"]


class Trajectory(NamedTuple):
    """Every leaf is [time, envs, ...]. XLA drops those that a learner does not read."""

    observation: Any
    action: Array
    reward: Float[Array, "time envs"]
    terminated: Bool[Array, "time envs"]
    truncated: Bool[Array, "time envs"]
    successor: Any  # the true next observation, before any reset
    value: Float[Array, "time envs"]  # of `observation`
    memory: Any  # after acting, before any reset


class Episodes(NamedTuple):
    """Sums over the episodes that ended."""

    number: Array
    returns: Array
    lengths: Array


def reset(task: Task, key: Array, count: int, memory: Any) -> Environments:
    observation, state = jax.vmap(task.reset)(jax.random.split(key, count))
    zeros = jnp.zeros(count, jnp.float32)
    return Environments(observation, state, memory, zeros, zeros)


def rollout(
    task: Task, act: Act, envs: Environments, noise: Any, key: Array, length: int, levers: Levers
) -> tuple[Environments, Trajectory, Episodes]:
    """`length` steps of every environment. `noise` is [time, envs, ...], or None to act greedily."""
    keys = rewritten(lambda key: jax.random.split(key, (length, len(envs.episode_return))), levers.rules)(key)
    (prepare, env_step), unroll = staged_step(task, levers)

    def step(carry: tuple[Environments, Array], inputs: Any) -> tuple[tuple[Environments, Array], Any]:
        (envs, ended), (draw, noise) = carry, inputs
        decision = act(envs.memory, envs.observation, noise)
        after = jax.vmap(env_step)(draw, envs.state, decision.action)
        done = after.terminated | after.truncated
        running = jnp.stack([envs.episode_return + after.reward, envs.episode_length + 1])
        memory = jax.tree.map(lambda x: jnp.where(done.reshape(-1, *[1] * (x.ndim - 1)), 0, x), decision.memory)
        following = Environments(after.observation, after.state, memory, *jnp.where(done, 0, running))
        # One array takes one write a step, where four would take four.
        scalars = jnp.stack([after.reward, decision.value, after.terminated, after.truncated], dtype=jnp.float32)
        record = (envs.observation, decision.action, scalars, after.successor, decision.memory)
        return (following, ended + jnp.where(done, running, 0)), record

    start = (envs, jnp.zeros((2, keys.shape[1]), jnp.float32))
    draws = jax.tree.map(lambda x: x.reshape(*keys.shape, *x.shape[1:]), jax.vmap(prepare)(keys.ravel()))
    (envs, ended), records = jax.lax.scan(step, start, (draws, noise), length, unroll=unroll)
    observation, action, scalars, successor, memory = records
    reward, value, terminated, truncated = jnp.unstack(scalars, axis=1)
    trajectory = Trajectory(observation, action, reward, terminated > 0, truncated > 0, successor, value, memory)
    count = jnp.sum(trajectory.terminated | trajectory.truncated, dtype=jnp.int32)
    return envs, trajectory, Episodes(count, *ended.sum(1))


def successor_values(act: Act, trajectory: Trajectory) -> Float[Array, "time envs"]:
    """The greedy value of every step's true successor; arbitrary where the step terminated.

    Most are the next step's value. The rest, at time limits and at the last step, are found one per
    environment at a time: one or two passes of the network, unless episodes are shorter than a rollout.
    """
    length, count = trajectory.value.shape
    times = jnp.arange(length)[:, None]

    def fill_latest(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        values, missing = carry
        latest = jnp.where(missing, times, 0).max(0)
        inputs = jax.tree.map(lambda x: x[latest, jnp.arange(count)], (trajectory.memory, trajectory.successor))
        found = missing & (times == latest)
        return jnp.where(found, act(*inputs).value, values), missing & ~found

    missing = (trajectory.truncated | (times == length - 1)) & ~trajectory.terminated
    start = (jnp.roll(trajectory.value, -1, 0), missing)
    return jax.lax.while_loop(lambda carry: carry[1].any(), fill_latest, start)[0]


def staged_step(task: Task, levers: Levers) -> tuple[Stages, int]:
    """`task.step`, split so that its draws and resets can be made before the scan, and how far to unroll that."""
    traced = trace(inlined(task.step, levers.rules), jax.eval_shape(jax.random.key, 0), task.state, task.action)
    largest = max(count_bytes((task.state, task.raw_observation)), _SMALL_BYTES)
    unroll = levers.unroll if count_operations(traced.jaxpr) <= _LARGEST_UNROLLED_STEP else 1
    return stages(traced, largest), unroll
