"""What every algorithm has in common, and the little that each must supply."""

import abc
import copy
import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from pqn import kernels
from pqn.config import Config, ConfigError
from pqn.engine import xla
from pqn.engine.backend import Backend
from pqn.engine.levers import Levers, levers_for
from pqn.engine.minibatches import Differentiate, Errors, Learner, fit
from pqn.engine.optimizer import Hyper, Optimizer, build_optimizer
from pqn.engine.rollout import Act, Trajectory, successor_values
from pqn.engine.shuffle import minibatch_indices
from pqn.envs import Task
from pqn.networks import QNetwork, Torso
from pqn.rewrite.interpreter import rewritten
from pqn.rewrite.sizes import count_bytes
from pqn.td import exploration
from pqn.td.masks import action_mask
from pqn.td.returns import lambda_returns


class Experience(NamedTuple):
    """What one update learns from."""

    trajectory: Trajectory  # rewards scaled; time limits marked terminal unless they are bootstrapped
    memory: Any  # the policy's, before the first step
    update: Array  # this update's number, from 0
    key: Array
    hyper: Hyper


class Agent(abc.ABC):
    """An algorithm on a task. It reads traced fields from `hyper`, never from `config`."""

    discrete = True
    network_methods: tuple[str, ...] = ()  # that a user's own network must have, besides `__call__`

    def __init__(self, task: Task, config: Config, network: Any, optimizer: Any) -> None:
        if task.is_discrete != self.discrete:
            actions, fitting = (
                ("discrete", "pqn, recurrent or dqn") if task.is_discrete else ("continuous", "actor_critic")
            )
            raise ConfigError(
                f"algorithm {config.algorithm} does not fit {task.name}, whose actions are {actions}. Use {fitting}."
            )
        if not (optimizer is None or callable(optimizer) or hasattr(optimizer, "update")):
            raise ConfigError(
                f"optimizer must be a name, an Optax optimiser or a function like optax.adam, not {optimizer!r}."
            )
        self.task, self.config = task, config
        self.envs_per_shard = config.num_envs // config.env_shards
        self._optimizer = config.optimizer if optimizer is None else optimizer
        self._has_own_network = network is not None
        self.network: nn.Module = self.build_network() if network is None else network
        self.variable_shapes, self.activation_shapes = self._trace_network()
        self.levers = Levers()
        self.backend_name = "xla"
        self.backend: Backend = self._xla_backend()

    @abc.abstractmethod
    def build_network(self) -> nn.Module: ...

    @abc.abstractmethod
    def policy(self, params: Any, statistics: Any) -> Act: ...

    @abc.abstractmethod
    def learn(self, learner: Learner, extra: Any, experience: Experience) -> tuple[Learner, Any, Errors]:
        """`extra` is whatever else the algorithm keeps between updates."""

    @abc.abstractmethod
    def q_values(self, params: Any, statistics: Any, observation: Any, given: Any) -> Array:
        """In scaled reward units, through Flax. `given` is the memory, or the continuous actions."""

    def network_inputs(self, observation: Any) -> tuple[Any, ...]:
        """Arguments for the network, given a batch of one observation."""
        return (observation,)

    def initial_memory(self, count: int) -> Any:
        return ()

    def initial_extra(self, learner: Learner) -> Any:
        return ()

    def learning_updates(self, update: Array) -> Array:
        """1 if this update takes gradient steps, else 0."""
        return jnp.ones((), jnp.int32)

    @property
    def minibatch_size(self) -> int:
        """Rows that one gradient step takes through the network, on all shards."""
        return -(-self.config.rollout_size // self.config.num_minibatches)

    def noise(self, key: Array, hyper: Hyper, progress: Array, length: int, ranks: Array) -> Any:
        """The randomness of exploring for [time, envs] steps, as `choose` takes it.

        `ranks` places each environment among all of the run's, from 0 to 1.
        """
        shape = (length, len(ranks))
        draws = jax.random.uniform(key, shape, jnp.float32)
        if self.config.exploration == "boltzmann":
            level = self.scheduled("temperature", hyper, progress) * hyper["reward_scale"]
        else:
            level = self.scheduled("eps", hyper, progress) ** (1 + hyper["eps_spread"] * ranks)
        return draws, jnp.broadcast_to(level, shape)

    def rollout_noise(self, key: Array, hyper: Hyper, progress: Array, length: int, ranks: Array) -> Any:
        """`noise`, with each draw held for `explore_steps`."""
        hold = min(self.config.explore_steps, length)
        draws = -(-length // hold)
        noise = rewritten(lambda key: self.noise(key, hyper, progress, draws, ranks), self.levers.rules)(key)
        return jax.tree.map(lambda x: jnp.repeat(x, hold, 0)[:length], noise)

    def choose(self, q: Array, observation: Any, noise: Any) -> tuple[Array, Array]:
        """Discrete actions from their values, and the greedy value."""
        mask = action_mask(observation)
        if noise is None:
            action = exploration.greedy(q, mask)
        elif self.config.exploration == "boltzmann":
            action = exploration.sample(exploration.boltzmann_probabilities(q, noise[1], mask), noise[0])
        else:
            action = exploration.epsilon_greedy(q, noise[1], noise[0], mask)
        return action, exploration.greedy_value(q, mask)

    @staticmethod
    def scheduled(name: str, hyper: Hyper, progress: Array) -> Array:
        return exploration.linear_schedule(hyper[f"{name}_start"], hyper[f"{name}_end"], hyper["eps_decay"], progress)

    def torso(self) -> Torso:
        return Torso.from_config(self.config, self.task.categories)

    def optimizer(self, hyper: Hyper) -> Optimizer:
        return build_optimizer(self._optimizer, hyper, self.config.gradient_steps)

    def init(self, key: Array, hyper: Hyper) -> Learner:
        statistics = dict(self.network.init(key, *self._example_inputs(), **xla.mode(self.network, False)))
        params = statistics.pop("params")
        return Learner(params, statistics, self.optimizer(hyper).transformation.init(params))

    def fit(
        self,
        learner: Learner,
        differentiate: Differentiate,
        gather: Callable[[Any], Any],
        indices: Any,
        hyper: Hyper,
    ) -> tuple[Learner, Errors]:
        sharded = self.config.env_shards > 1
        return fit(learner, differentiate, gather, indices, self.backend, self.optimizer(hyper), self.levers, sharded)

    def apply_training(self, params: Any, statistics: Any, *inputs: Any, method: str = "__call__") -> Any:
        return xla.apply_training(self.network, self.levers.network_rules, params, statistics, *inputs, method=method)

    def shuffled(self, key: Array, size: int) -> Array:
        return minibatch_indices(key, size, self.config.num_minibatches, self.config.num_epochs)

    def fit_lambda_returns(
        self, learner: Learner, differentiate: Differentiate, experience: Experience
    ) -> tuple[Learner, Errors]:
        """Epochs of shuffled (observation, action, λ-return) rows, with the acting network's returns."""
        steps, hyper = experience.trajectory, experience.hyper
        values = successor_values(self.policy(learner.params, learner.statistics), steps)
        returns = lambda_returns(
            steps.reward, values, steps.terminated, steps.truncated, hyper["gamma"], hyper["lambda_"]
        )
        rows = jax.tree.map(lambda x: x.reshape(returns.size, *x.shape[2:]), (steps.observation, steps.action, returns))
        indices = self.shuffled(experience.key, returns.size)
        return self.fit(learner, differentiate, lambda chosen: jax.tree.map(lambda x: x[chosen], rows), indices, hyper)

    def tuned_for(self, platform: str, runs: int) -> Self:
        """This agent with the backend and levers that suit `runs` vmapped runs on one device."""
        agent = self.with_levers(levers_for(platform, runs))
        if self.uses_kernels(platform):
            agent.backend_name = "triton"
            agent.backend = kernels.fused_backend(self.network, self.task.observation, runs)
        return agent

    def with_levers(self, levers: Levers) -> Self:
        """This agent on the XLA backend, which runs anywhere."""
        agent = copy.copy(self)
        # The built-in networks have nothing to rewrite, and tracing takes time.
        agent.levers = levers if self._has_own_network else levers._replace(network_rules=())
        agent.backend_name, agent.backend = "xla", agent._xla_backend()
        return agent

    def uses_kernels(self, platform: str) -> bool:
        if self.config.backend == "xla" or (self.config.backend == "auto" and platform != "gpu"):
            return False
        obstacle = kernels.unsupported(self.network, self.task.observation) or kernels.unavailable()
        if not (obstacle or platform == "gpu" or kernels.interpreted()):
            obstacle = f"the devices chosen are of type {platform}"
        if self.config.backend == "auto":
            return not obstacle and not kernels.interpreted()
        if obstacle:
            raise ConfigError(f"backend triton cannot run here: {obstacle.rstrip('.')}. backend auto or xla can.")
        return True

    def _xla_backend(self) -> Backend:
        rows_are_independent = isinstance(self.network, QNetwork) and list(self.variable_shapes) == ["params"]
        block_rows = self.levers.block_bytes / count_bytes(self.activation_shapes) if rows_are_independent else math.inf
        params = self.variable_shapes["params"]
        return xla.XlaBackend(self.network, params, self.task.expand, self.levers, block_rows)

    def _example_inputs(self) -> tuple[Any, ...]:
        return self.network_inputs(jax.tree.map(lambda x: jnp.zeros((1, *x.shape), x.dtype), self.task.raw_observation))

    def _trace_network(self) -> tuple[Any, Any]:
        """The shapes of the network's variables, and of its layers' outputs for one observation."""
        network = self.network
        if not isinstance(network, nn.Module) or not all(hasattr(network, name) for name in self.network_methods):
            methods = ", ".join(("__call__", *self.network_methods))
            raise ConfigError(f"network must be an instance of a flax.linen module with {methods}, not {network!r}.")

        def trace() -> Any:
            inputs, mode = self._example_inputs(), xla.mode(network, False)
            return network.init_with_output(
                jax.random.key(0), *inputs, mutable=True, capture_intermediates=True, **mode
            )

        try:
            output, variables = jax.eval_shape(trace)
        except Exception as error:
            raise ConfigError(f"network fails on a batch of {self.task.name}'s observations: {error}") from error
        activations = variables.pop("intermediates", {})
        if "params" not in variables:
            raise ConfigError("network has no parameters to learn.")
        self.check_output(output)
        return variables, activations

    def check_output(self, output: Any) -> None:  # noqa: B027
        """Refuse a network whose output for one observation has the wrong shape."""
