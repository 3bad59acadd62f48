import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnax.environments import spaces

import pqn
from pqn.agents import make_agent
from pqn.envs import Task
from pqn.networks import layers
from tests.probes import SMALL, Bandit, Probe, assert_same

BANDIT = Bandit()


class Cued(Probe):
    """Pays for repeating the cue, which a subclass shows in its own way."""

    def reward(self, state, action):
        return action == state.cue

    def ends(self, state):
        return True


class Nested(Cued):
    def see(self, state):
        picture = jnp.zeros((5, 6, 3), jnp.uint8).at[1, 2, 0].set(255)
        return {"picture": picture, "parts": (jnp.ones((2, 2)), 3 * state.cue), "flag": jnp.bool_(True)}

    def observation_space(self, params):
        parts = spaces.Tuple([spaces.Box(0, 1, (2, 2)), spaces.Discrete(4)])
        return spaces.Dict({"picture": spaces.Box(0, 255, (5, 6, 3)), "parts": parts, "flag": spaces.Discrete(2)})


class Screen(Cued):
    def see(self, state):
        return jnp.zeros((42, 42), jnp.uint8).at[10 + 20 * state.cue].set(255)


class KeepsAKey(Bandit):
    def reset_env(self, key, params):
        observation, state = super().reset_env(key, params)
        return observation, state.replace(cue=key)


@pytest.mark.parametrize("env", [Nested(), pytest.param(Screen(), marks=pytest.mark.slow)])
def test_learns_from_structured_observations(env):
    assert pqn.train(env, **SMALL, total_steps=3e4).final_returns[0] == 1


def test_a_state_may_hold_a_key(tmp_path):
    assert pqn.train(KeepsAKey(), **SMALL, total_steps=2e4, lr=0.01, out=tmp_path).final_returns[0] == 1


def layer_shapes(env, **settings):
    state, _ = jax.eval_shape(pqn.make_train(env, **settings), jax.random.key(0))
    return {name: layer["kernel"].shape for name, layer in state.learner.params["torso"].items() if "kernel" in layer}


def test_the_network_follows_from_the_observation():
    assert layer_shapes("Breakout-MinAtar") == {"conv_0_0": (3, 3, 4, 16), "dense_0": (1024, 128)}
    assert layer_shapes("Breakout-MinAtar", conv_filters=0) == {"dense_0": (400, 128)}
    assert layer_shapes("FrozenLake-misc", hidden_sizes=8) == {"dense_0": (16, 8)}
    assert layer_shapes(Nested())["dense_0"] == (3 * 4 * 16 + 2 + 4 + 4, 128)
    assert layer_shapes(Screen())["dense_0"] == (7 * 7 * 16, 128)


class Own(nn.Module):
    outputs: int = 2

    @nn.compact
    def __call__(self, x, train):
        return nn.Dense(self.outputs)(nn.BatchNorm(not train, momentum=0.5)(x))


def test_own_network_and_optimizer():
    frozen_bias = optax.selective_transform(optax.adam(0.05), freeze_mask={"BatchNorm_0": True, "Dense_0": False})
    result = pqn.train(BANDIT, **SMALL, total_steps=3e4, network=Own(), optimizer=frozen_bias)
    variables = result.params[0]
    np.testing.assert_allclose(Own().apply(variables, np.ones((1, 1)), train=False), [[0, 1]], atol=0.05)
    assert variables["params"]["BatchNorm_0"]["bias"] == 0
    assert variables["batch_stats"]["BatchNorm_0"]["mean"] == pytest.approx(1)


def test_an_optimizer_factory_gets_the_schedule():
    settings = SMALL | {"total_steps": 128 * 20, "lr": 0.01}
    assert_same(
        pqn.train(BANDIT, **settings, optimizer=optax.radam).params,
        pqn.train(BANDIT, **settings).params,
        1e-4,
    )


def test_l2_has_its_closed_form():
    """Q = w + b for the paying arm, pulled half the time: (1 − Q) / 2 = l2 · Q / 2."""
    result = pqn.train(BANDIT, **SMALL | {"hidden_sizes": ()}, total_steps=1e5, eps_end=1, lr=0.02, l2=3)
    np.testing.assert_allclose(result.q_values([1.0]), [0, 1 / 4], atol=0.01)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"network": Own(3)}, r"one value per action, \[batch, 2\]"),
        ({"network": Own}, "instance of a flax.linen module"),
        ({"network": Own(), "algorithm": "recurrent"}, "initial_carry"),
        ({"optimizer": optax.adam(1e-3), "sweep": {"lr": [1, 2]}}, "lr would have no effect"),
        ({"optimizer": 3}, "optimizer must be"),
        ({"backend": "triton", "norm": "batch"}, "backend triton cannot run here.*norm"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(pqn.ConfigError, match=message):
        pqn.train(BANDIT, **arguments)


@pytest.mark.parametrize(("shape", "centred"), [((5, 7), False), ((2, 5, 3), True), ((2, 33, 2), True)])
def test_layer_norm_and_the_head_are_flaxs_to_the_second_derivative(shape, centred):
    def network(norm, dense):
        def output(params, x):
            x = x - x.mean(1, keepdims=True) if centred else x
            return jnp.sin(dense.apply(params[1], norm.apply(params[0], x))).sum()

        return output

    norm, dense = nn.LayerNorm(reduction_axes=1, feature_axes=1), nn.Dense(2)
    key, x = jax.random.key(0), 1 + jax.random.normal(jax.random.key(1), shape)
    params = optax.tree.random_like(key, (norm.init(key, x), dense.init(key, x)))
    ours, flaxs = network(layers.LayerNorm(centred), layers.head(2)), network(norm, dense)
    for derive in (lambda f: f, lambda f: jax.grad(f, (0, 1)), lambda f: jax.hessian(f, 1)):
        assert_same(jax.jit(derive(ours))(params, x), jax.jit(derive(flaxs))(params, x), 1e-4)


def test_own_convolutions_learn_as_products_on_a_cpu():
    class Convolving(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            x = nn.relu(nn.BatchNorm(not train)(nn.Conv(2, (3, 3), 2)(x)))
            return nn.Dense(3)(x.reshape(len(x), -1))

    plain = make_agent(Task("Breakout-MinAtar"), pqn.Config(), Convolving(), None)
    tuned, key = plain.tuned_for("cpu", 1), jax.random.key(0)
    params, statistics, _ = plain.init(key, {})
    rows = (jax.random.bernoulli(key, 0.2, (5, 10, 10, 4)), jnp.arange(5) % 3, jnp.arange(5.0))
    assert "conv_general" not in str(jax.make_jaxpr(tuned.backend.gradient)(params, statistics, *rows))
    assert_same(*(jax.jit(agent.backend.gradient)(params, statistics, *rows) for agent in (tuned, plain)), 1e-4)


def test_a_convolutional_policy_exports_for_any_batch():
    policy = pqn.train("Breakout-MinAtar", **SMALL | {"num_evals": 0}, total_steps=128).policy()
    grids = np.random.default_rng(0).integers(0, 2, (7, 10, 10, 4)).astype(np.float32)
    assert_same(policy.export().call(grids), policy(grids))
