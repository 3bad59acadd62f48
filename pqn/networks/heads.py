"""The networks that the agents train, each a head on a `Torso`."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from pqn.networks.layers import head
from pqn.networks.torso import Torso
from pqn.rewrite.interpreter import trace
from pqn.rewrite.stages import stages


class QNetwork(nn.Module):
    """Observations to action values."""

    torso: Torso
    num_actions: int

    @nn.compact
    def __call__(self, observation: Any, train: bool = False) -> Float[Array, "batch actions"]:
        return head(self.num_actions, name="head")(self.torso(observation, train))


class RecurrentQNetwork(nn.Module):
    """Sequences of observations and previous actions to action values, through a GRU or an LSTM."""

    torso: Torso
    num_actions: int
    cell: str = "gru"
    memory_size: int = 64

    @nn.nowrap
    def initial_carry(self, batch: int) -> Any:
        zeros = jnp.zeros((batch, self.memory_size), jnp.float32)
        return zeros if self.cell == "gru" else (zeros, zeros)

    @nn.compact
    def __call__(
        self,
        carry: Any,
        observations: Any,
        previous_actions: Int[Array, "time batch"],
        ends: Bool[Array, "time batch"],
        train: bool = False,
    ) -> tuple[Any, Float[Array, "time batch actions"]]:
        """The carry is cleared after each step that `ends` an episode. No previous action is −1."""
        time, batch = ends.shape
        flat = jax.tree.map(lambda x: x.reshape(time * batch, *x.shape[2:]), observations)
        features = self.torso(flat, train).reshape(time, batch, -1)
        actions = jax.nn.one_hot(previous_actions, self.num_actions, dtype=jnp.float32)
        inputs = jnp.concatenate([features, actions], -1)
        cell = (nn.GRUCell if self.cell == "gru" else nn.OptimizedLSTMCell)(self.memory_size, name="cell")
        if self.is_initializing():
            cell(carry, inputs[0])
        carry, outputs = _unroll(cell.clone(parent=None), cell.variables, carry, inputs, ends)
        return carry, head(self.num_actions, name="head")(outputs)


def _unroll(cell: nn.Module, variables: Any, carry: Any, inputs: Array, ends: Array) -> tuple[Any, Array]:
    """The cell's products with its inputs are taken for all steps at once, and so are their gradients."""
    project, recur = stages(trace(lambda x, carry: cell.apply(variables, carry, x), inputs[0], carry))

    def step(carry: Any, x: tuple[list[Array], Array]) -> tuple[Any, Array]:
        carry, output = recur(x[0], carry)
        return jax.tree.map(lambda c: jnp.where(x[1][:, None], 0, c), carry), output

    return jax.lax.scan(step, carry, (jax.vmap(project)(inputs), ends))


class ActorCritic(nn.Module):
    """A deterministic actor with actions in [−1, 1], and a critic that values them."""

    actor: Torso
    critic: Torso
    action_size: int

    def setup(self) -> None:
        # A small last layer starts the actor away from where tanh has no gradient.
        small = nn.initializers.variance_scaling(0.01, "fan_in", "truncated_normal")
        self.actor_head = head(self.action_size, kernel_init=small)
        self.critic_head = head(1)

    def act(self, observation: Any, train: bool = False) -> Float[Array, "batch action"]:
        return jnp.tanh(self.actor_head(self.actor(observation, train)))

    def value(self, observation: Any, action: Array, train: bool = False) -> Float[Array, "batch"]:
        return self.critic_head(self.critic(observation, train, action))[:, 0]

    def __call__(self, observation: Any, train: bool = False) -> tuple[Array, Array]:
        """The actor's action and its value."""
        action = self.act(observation, train)
        return action, self.value(observation, action, train)
