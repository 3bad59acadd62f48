"""One run's network at one moment, and what can be done with it."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from pqn.agents import Agent, loop
from pqn.config import Config, ConfigError, parse_int
from pqn.engine.levers import Levers
from pqn.engine.optimizer import Hyper
from pqn.engine.replay import Transitions
from pqn.engine.rollout import Environments, reset, rollout
from pqn.runs.history import History

_SAMPLED_ENVS, _FEWEST_SAMPLED_STEPS = 16, 256


@dataclasses.dataclass(frozen=True, eq=False)
class Snapshot:
    agent: Agent
    config: Config
    hyper: Hyper
    params: Any  # Flax's trainable collection
    statistics: Any  # its other collections
    updates: int

    @classmethod
    def of(cls, history: History, run: int) -> "Snapshot":
        experiment = history.experiment
        run = parse_int("run", run, -experiment.num_runs, experiment.num_runs - 1) % experiment.num_runs
        if history.variables[run] is None:
            raise ConfigError(f"run {run} had not started by the last checkpoint. Finish it with `pqn resume`.")
        statistics = dict(history.variables[run])
        params, config = statistics.pop("params"), experiment.point(run).config
        return cls(
            experiment.group(run).agent,
            config,
            experiment.hyper(run),
            params,
            statistics,
            int(history.updates[run]),
        )

    @functools.cached_property
    def apply(self) -> Callable[[Any, Any], Array]:
        """(params, batch of observations) to Q [batch, actions], in scaled reward units.

        Passed to a `jit` as an argument, it compiles once for all of a run's snapshots.
        """
        return jax.tree_util.Partial(_apply_of(self.agent), self.statistics)

    def transitions(self, count: int, seed: int = 0) -> Transitions:
        """Steps drawn from fresh episodes of the exploring policy, with rewards and endings as learnt."""
        progress = np.float32(self.updates / self.config.num_updates)
        arguments = (self.params, self.statistics, self.hyper, progress, jax.random.key(seed))
        steps: Transitions = _sample(self.agent, parse_int("count", count, 1), *arguments)
        return steps

    def episode(self, seed: int, max_steps: int) -> tuple[list[Any], list[Any], float]:
        """One greedy episode's observations, the states that were acted in, and its return."""
        key, task = jax.random.key(seed), loop.task_of(self.agent, self.hyper)
        envs = jax.jit(lambda: reset(task, key, 1, self.agent.initial_memory(1)))()
        observations, states, total = [_first(envs.observation)], [], 0.0
        params = jax.device_put(self.params)
        for time in range(max_steps):
            states.append(_first(envs.state))
            envs, step = _greedy_step(self.agent, params, self.statistics, self.hyper, envs, key, time)
            observations.append(_first(step.successor))
            total += step.reward.item()
            if step.terminated.item() or step.truncated.item():
                break
        return observations, states, total


def _first(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[0], jax.device_get(tree))


@functools.lru_cache(maxsize=32)
def _apply_of(agent: Agent) -> Callable[[Any, Any, Any], Array]:
    return lambda statistics, params, observation: agent.q_values(params, statistics, observation, None)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _sample(
    agent: Agent, count: int, params: Any, statistics: Any, hyper: Hyper, progress: Array, key: Array
) -> Transitions:
    reset_key, noise_key, step_key, choice_key = jax.random.split(key, 4)
    task, length = loop.task_of(agent, hyper), max(_FEWEST_SAMPLED_STEPS, math.ceil(count / _SAMPLED_ENVS))
    envs = reset(task, reset_key, _SAMPLED_ENVS, agent.initial_memory(_SAMPLED_ENVS))
    ranks = jnp.linspace(0, 1, _SAMPLED_ENVS, dtype=jnp.float32)
    noise = agent.rollout_noise(noise_key, hyper, progress, length, ranks)
    _, steps, _ = rollout(task, agent.policy(params, statistics), envs, noise, step_key, length, Levers())
    chosen = jnp.divmod(jax.random.permutation(choice_key, length * _SAMPLED_ENVS)[:count], _SAMPLED_ENVS)
    sample: Transitions = jax.tree.map(lambda x: x[chosen], Transitions.of(loop.as_learned(agent, steps, hyper)))
    return sample._replace(observation=task.expand(sample.observation), successor=task.expand(sample.successor))


@functools.partial(jax.jit, static_argnums=0)
def _greedy_step(
    agent: Agent, params: Any, statistics: Any, hyper: Hyper, envs: Environments, key: Array, time: int
) -> tuple[Environments, Transitions]:
    act, key = agent.policy(params, statistics), jax.random.fold_in(key, time)
    envs, steps, _ = rollout(loop.task_of(agent, hyper), act, envs, None, key, 1, Levers())
    return envs, jax.tree.map(lambda x: x[0], Transitions.of(steps))
