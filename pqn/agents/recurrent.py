"""Recurrent PQN: minibatches are whole sequences, and λ-returns are computed inside the loss."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from pqn.agents.agent import Agent, Experience
from pqn.engine import xla
from pqn.engine.backend import Gradient
from pqn.engine.minibatches import Errors, Learner
from pqn.engine.rollout import Act, Decision, Trajectory, successor_values
from pqn.networks import RecurrentQNetwork
from pqn.td.exploration import greedy_value
from pqn.td.masks import action_mask
from pqn.td.returns import lambda_returns


class RecurrentPQN(Agent):
    """Its memory is the cell's carry and the previous action plus one, so all zeros starts an episode."""

    network_methods = ("initial_carry",)

    def build_network(self) -> nn.Module:
        return RecurrentQNetwork(self.torso(), self.task.num_actions, self.config.cell, self.config.memory_size)

    @property
    def minibatch_size(self) -> int:
        return -(-self.config.num_envs // self.config.num_minibatches) * self.config.num_steps

    def initial_memory(self, count: int) -> tuple[Any, Array]:
        return self.network.initial_carry(count), jnp.zeros(count, jnp.int32)

    def network_inputs(self, observation: Any, memory: Any = None) -> tuple[Any, ...]:
        carry, previous = memory or self.initial_memory(jax.tree.leaves(observation)[0].shape[0])
        sequence = jax.tree.map(lambda x: x[None], observation)
        return carry, sequence, previous[None] - 1, jnp.zeros((1, *previous.shape), bool)

    def policy(self, params: Any, statistics: Any) -> Act:
        def act(memory: Any, observation: Any, noise: Any = None) -> Decision:
            inputs = self.network_inputs(self.task.expand(observation), memory)
            carry, q = xla.apply(self.network, params, statistics, *inputs)
            action, value = self.choose(q[0], observation, noise)
            return Decision(action, value, (carry, action + 1))

        return act

    def replay(self, params: Any, statistics: Any, memory: Any, steps: Trajectory) -> tuple[Array, Any]:
        """The Q-values along sequences that began with `memory`, and the statistics afterwards."""
        carry, first_previous = memory
        ends = steps.terminated | steps.truncated
        previous = jnp.concatenate([first_previous[None] - 1, jnp.where(ends, -1, steps.action)[:-1]])
        inputs = (carry, self.task.expand(steps.observation), previous, ends)
        (_, q), statistics = self.apply_training(params, statistics, *inputs)
        return q, statistics

    def learn(self, learner: Learner, extra: Any, experience: Experience) -> tuple[Learner, Any, Errors]:
        hyper = experience.hyper
        # A sequence does not hold the successors of time limits or of its last step: keep their values.
        outside = successor_values(self.policy(learner.params, learner.statistics), experience.trajectory)
        sequences = (experience.trajectory._replace(successor=None, memory=None), outside)

        def gather(envs: Array) -> Any:
            return jax.tree.map(lambda x: x[envs], experience.memory), jax.tree.map(lambda x: x[:, envs], sequences)

        def loss(params: Any, statistics: Any, minibatch: Any) -> tuple[Array, Any]:
            memory, (steps, outside) = minibatch
            q, statistics = self.replay(params, statistics, memory, steps)
            inside = jnp.roll(greedy_value(jax.lax.stop_gradient(q), action_mask(steps.observation)), -1, 0)
            values = jnp.where(steps.truncated.at[-1].set(True), outside, inside)
            returns = lambda_returns(
                steps.reward, values, steps.terminated, steps.truncated, hyper["gamma"], hyper["lambda_"]
            )
            predictions = xla.select(q, steps.action)
            return xla.td_loss(predictions, returns), (predictions, statistics, returns)

        def differentiate(weights: Any, statistics: Any, minibatch: Any) -> tuple[Gradient, Array]:
            gradient, (predictions, statistics, returns) = jax.grad(loss, has_aux=True)(
                self.backend.unpack(weights), statistics, minibatch
            )
            return Gradient(self.backend.pack(gradient), predictions, statistics), returns

        learner, errors = self.fit(
            learner, differentiate, gather, self.shuffled(experience.key, self.envs_per_shard), hyper
        )
        return learner, extra, errors

    def q_values(self, params: Any, statistics: Any, observation: Any, given: Any) -> Array:
        q: Array = xla.apply(self.network, params, statistics, *self.network_inputs(observation, given))[1]
        return q[0]
