"""PQN for continuous actions: a deterministic actor stands in for the max over actions."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from pqn.agents.agent import Agent, Experience
from pqn.engine import xla
from pqn.engine.backend import Gradient
from pqn.engine.minibatches import Errors, Learner
from pqn.engine.optimizer import Hyper
from pqn.engine.rollout import Act, Decision
from pqn.networks import ActorCritic


class ActorCriticAgent(Agent):
    discrete = False
    network_methods = ("act", "value")

    def build_network(self) -> nn.Module:
        return ActorCritic(self.torso(), self.torso(), self.task.num_actions)

    def noise(self, key: Array, hyper: Hyper, progress: Array, length: int, ranks: Array) -> Array:
        draws = jax.random.normal(key, (length, len(ranks), self.task.num_actions), jnp.float32)
        return self.scheduled("noise", hyper, progress) * draws

    def policy(self, params: Any, statistics: Any) -> Act:
        def act(memory: Any, observation: Any, noise: Any = None) -> Decision:
            action, value = xla.apply(self.network, params, statistics, self.task.expand(observation))
            return Decision(action if noise is None else jnp.clip(action + noise, -1, 1), value, memory)

        return act

    def learn(self, learner: Learner, extra: Any, experience: Experience) -> tuple[Learner, Any, Errors]:
        def loss(params: Any, statistics: Any, observation: Any, action: Array, target: Array) -> tuple[Array, Any]:
            predictions, statistics = self.apply_training(params, statistics, observation, action, method="value")
            proposal, statistics = self.apply_training(params, statistics, observation, method="act")
            # The actor climbs the critic, which must not move to meet it.
            frozen = jax.lax.stop_gradient(params)
            worth = xla.apply(self.network, frozen, statistics, observation, proposal, method="value")
            return xla.td_loss(predictions, target) - worth.mean(), (predictions, statistics)

        def differentiate(weights: Any, statistics: Any, minibatch: Any) -> tuple[Gradient, Array]:
            observation, action, target = minibatch
            gradient, (predictions, statistics) = jax.grad(loss, has_aux=True)(
                self.backend.unpack(weights), statistics, self.task.expand(observation), action, target
            )
            return Gradient(self.backend.pack(gradient), predictions, statistics), target

        learner, errors = self.fit_lambda_returns(learner, differentiate, experience)
        return learner, extra, errors

    def q_values(self, params: Any, statistics: Any, observation: Any, given: Any) -> Array:
        action = xla.apply(self.network, params, statistics, observation, method="act") if given is None else given
        q: Array = xla.apply(self.network, params, statistics, observation, action, method="value")
        return q[:, None]
