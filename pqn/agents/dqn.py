"""DQN, with the two things that PQN does without: a replay buffer and a target network."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from pqn.agents.agent import Experience
from pqn.agents.pqn import PQN
from pqn.engine import xla
from pqn.engine.backend import Gradient
from pqn.engine.minibatches import Errors, Learner
from pqn.engine.replay import Replay, Transitions
from pqn.td.exploration import greedy, greedy_value
from pqn.td.masks import action_mask
from pqn.td.returns import lambda_returns


class Target(NamedTuple):
    params: Any
    statistics: Any


class DQN(PQN):
    @property
    def minibatch_size(self) -> int:
        return self.config.batch_size if self.config.buffer_size else super().minibatch_size

    def initial_extra(self, learner: Learner) -> tuple[Replay, Target | None]:
        config = self.config
        shape = (max(config.buffer_size // config.rollout_size, 1) * config.num_steps, self.envs_per_shard)
        observations = jax.tree.map(lambda x: jnp.zeros((*shape, *x.shape), x.dtype), self.task.observation)
        flags = jnp.zeros(shape, bool)
        empty = Transitions(
            observations, flags.astype(jnp.int32), flags.astype(jnp.float32), flags, flags, observations
        )
        return Replay(empty), Target(learner.params, learner.statistics) if config.target_period else None

    def learning_updates(self, update: Array) -> Array:
        return (update >= self.config.learning_starts // self.config.rollout_size).astype(jnp.int32)

    def learn(self, learner: Learner, extra: Any, experience: Experience) -> tuple[Learner, Any, Errors]:
        config, hyper, update = self.config, experience.hyper, experience.update
        target = extra[1]
        replay: Replay = extra[0].add(Transitions.of(experience.trajectory), update)
        frozen = target and (self.backend.pack(target.params), target.statistics)

        def gather(indices: Array) -> Transitions:
            ages, envs = jnp.divmod(indices, self.envs_per_shard)
            return replay.windows(update, config.num_steps, ages, envs, min(config.n_step, len(replay.steps.reward)))

        def differentiate(weights: Any, statistics: Any, steps: Transitions) -> tuple[Gradient, Array]:
            returns = self._returns(steps, (weights, statistics), frozen or (weights, statistics), hyper["gamma"])
            observation, action = jax.tree.map(lambda x: x[0], (steps.observation, steps.action))
            return self.backend.gradient(weights, statistics, observation, action, returns), returns

        indices = self._sample(experience.key, replay.filled(update, config.num_steps) * self.envs_per_shard)
        learner, errors = jax.lax.cond(
            self.learning_updates(update),
            lambda: self.fit(learner, differentiate, gather, indices, hyper),
            lambda: (learner, Errors(*jnp.zeros(3, jnp.float32))),
        )
        return (
            learner,
            (replay, target and self._follow(target, learner, update, hyper["target_tau"])),
            errors,
        )

    def _sample(self, key: Array, available: Array) -> Array:
        config = self.config
        if not config.buffer_size:
            return self.shuffled(key, config.num_steps * self.envs_per_shard)
        shape = (config.gradient_steps, -(-config.batch_size // config.env_shards))
        return jax.random.randint(key, shape, 0, available, jnp.int32)

    def _returns(self, steps: Transitions, online: tuple[Any, Any], frozen: tuple[Any, Any], gamma: Array) -> Array:
        """The return of each window's first step. Only the successor where it stops is evaluated."""
        stop = (steps.terminated | steps.truncated).at[-1].set(True).argmax(0)
        successor = jax.tree.map(lambda x: x[stop, jnp.arange(len(stop))], steps.successor)
        q, mask = self.backend.q_values(*frozen, successor), action_mask(successor)
        if self.config.double:
            value = xla.select(q, greedy(self.backend.q_values(*online, successor), mask))
        else:
            value = greedy_value(q, mask)
        values = jnp.broadcast_to(value, steps.reward.shape)
        return lambda_returns(steps.reward, values, steps.terminated, steps.truncated, gamma, 1.0)[0]

    def _follow(self, target: Target, learner: Learner, update: Array, tau: Array) -> Target:
        period = max(round(self.config.target_period / self.config.rollout_size), 1)
        online = Target(learner.params, learner.statistics)
        due = (update + 1) % period == 0
        return jax.lax.cond(due, lambda: optax.incremental_update(online, target, tau), lambda: target)  # type: ignore[no-any-return]
