import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.peer import PlainNetwork
from pqn.engine.levers import Levers
from pqn.engine.optimizer import build_optimizer
from pqn.engine.replay import Replay, Transitions
from pqn.engine.shuffle import minibatch_indices
from pqn.engine.xla import XlaBackend
from pqn.networks import QNetwork, Torso
from pqn.networks.layers import PatchConv, Standardize
from tests.probes import assert_same

shuffle = jax.jit(minibatch_indices, static_argnums=(1, 2, 3))


@settings(max_examples=10)
@given(st.integers(1, 3000), st.integers(1, 40))
def test_every_epoch_visits_every_row(size, minibatches):
    for epoch in np.asarray(shuffle(jax.random.key(size), size, minibatches, 2)).reshape(2, -1):
        assert sorted(epoch[:size]) == list(range(size))
        assert len(epoch) < size + minibatches


def test_neighbours_share_a_minibatch_by_chance_alone():
    epochs = np.asarray(shuffle(jax.random.key(0), 2048, 16, 200)).reshape(200, -1)
    minibatch = np.argsort(epochs, 1) // 128
    for distance in (1, 32, 64, 1024):
        assert np.mean(minibatch[:, distance:] == minibatch[:, :-distance]) == pytest.approx(127 / 2047, abs=0.004)
    assert np.mean(minibatch[1:] == minibatch[:-1]) == pytest.approx(1 / 16, abs=0.004)


@pytest.mark.parametrize("name", ["radam", "adam", "sgd"])
def test_optimizers_match_optax(name):
    hyper = {"lr": 0.01, "lr_decay": 1.0, "l2": 0.1, "max_grad_norm": 2.0, "num_updates": 10.0}
    ours = build_optimizer(name, hyper, steps_per_update=5)
    theirs = optax.chain(
        optax.add_decayed_weights(0.1),
        optax.clip_by_global_norm(2.0),
        getattr(optax, name)(optax.linear_schedule(0.01, 0, 50)),
    )
    start, gradients = jnp.ones(4), jax.random.normal(jax.random.key(0), (50, 4))

    def path(transformation, scalars):
        def step(carry, inputs):
            changes, state = transformation.update(inputs[0], carry[1], carry[0], scalars=inputs[1])
            return (carry[0] + changes, state), changes

        return jax.lax.scan(step, (start, transformation.init(start)), (gradients, scalars))[1]

    scalars = ours.scalars(ours.transformation.init(start), 50)
    np.testing.assert_allclose(path(ours.transformation, scalars), path(theirs, None), rtol=2e-3, atol=1e-8)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("batch", [2, 33])
def test_patch_convolution_is_flaxs_to_the_second_derivative(stride, batch):
    key = jax.random.key(1)
    x = jax.random.normal(jax.random.key(0), (batch, 9, 12, 3))
    reference = nn.Conv(5, (3, 3), stride, "VALID", bias_init=nn.initializers.normal(1.0))
    point = (jax.jit(reference.init)(key, x), x)

    def ours(variables, x):
        return PatchConv(5, stride).apply(variables, x.transpose(1, 2, 3, 0)).transpose(3, 0, 1, 2)

    @functools.partial(jax.jit, static_argnums=0)
    def derivatives(convolve):
        gradient = jax.grad(lambda *point: jnp.sin(convolve(*point)).sum() / batch, (0, 1))
        return jax.jvp(gradient, point, optax.tree.random_like(key, point))

    with jax.default_matmul_precision("highest"):
        assert_same(jax.jit(ours)(*point), reference.apply(*point), 1e-5)
        assert_same(derivatives(ours), derivatives(reference.apply), 1e-4)


def test_the_conv_net_and_its_blocked_gradient_match_plain_flax():
    keys = jax.random.split(jax.random.key(0), 4)
    x, targets = jax.random.normal(keys[0], (12, 6, 7, 3)), jax.random.normal(keys[1], (12,))
    actions, plain = jnp.arange(12) % 3, PlainNetwork(3, (8,))
    params = jax.tree.map(lambda p: p + 0.1 * jax.random.normal(keys[2], p.shape), plain.init(keys[3], x)["params"])

    def renamed(p):
        names = {
            "conv_0_0": "Conv_0",
            "conv_0_0_norm": "LayerNorm_0",
            "dense_0": "Dense_0",
            "dense_0_norm": "LayerNorm_1",
        }
        return {"torso": {ours: p[theirs] for ours, theirs in names.items()}, "head": p["Dense_1"]}

    def loss(p):
        return optax.l2_loss(plain.apply({"params": p}, x, actions, method="take"), targets).mean()

    with jax.default_matmul_precision("highest"):
        expected = plain.apply({"params": params}, x), renamed(jax.jit(jax.grad(loss))(params))
        for block_rows in (np.inf, 5):
            backend = XlaBackend(QNetwork(Torso((8,)), 3), renamed(params), lambda x: x, Levers(), block_rows)
            gradient = jax.jit(backend.gradient)(renamed(params), {}, x, actions, targets)
            assert_same((jax.jit(backend.q_values)(renamed(params), {}, x), gradient.weights), expected, 1e-4)
            assert_same(gradient.predictions, expected[0][jnp.arange(12), actions], 1e-4)


def test_standardize_keeps_the_moments_of_all_batches():
    batches = np.random.default_rng(0).normal(size=(5, 8, 2)) * [1, 0.01] + np.arange(5)[:, None, None] * [100, 0]
    variables = Standardize().init(jax.random.key(0), batches[0], False)
    for batch in batches:
        last, variables = Standardize().apply(variables, batch, True, mutable=True)
    rows = batches.reshape(-1, 2)
    np.testing.assert_allclose(last, (batches[-1] - rows.mean(0)) / rows.std(0), atol=1e-3)
    assert_same(Standardize().apply(variables, batches[-1], False), last)


def test_replay_windows_stop_at_the_newest_step():
    def steps(values):
        flags = jnp.zeros((len(values), 1), bool)
        values = jnp.array(values)[:, None]
        return Transitions(values, values, values, flags, flags, values)

    replay = Replay(steps([-1] * 6))
    for update in range(4):
        replay = replay.add(steps([2 * update, 2 * update + 1]), update)
        assert replay.filled(update, 2) == min(2 * update + 2, 6)
    windows = replay.windows(3, 2, ages=jnp.array([5, 1]), envs=jnp.zeros(2, int), n=3)
    assert windows.reward[:, 0].tolist() == [2, 3, 4]
    assert windows.reward[:2, 1].tolist() == [6, 7]
    assert windows.truncated.T.tolist() == [[False] * 3, [False, True, True]]
