"""Each rewrite gives what JAX gives, and removes what it is meant to."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pqn.engine.levers import levers_for
from pqn.rewrite.convolution import convolution_as_product
from pqn.rewrite.interpreter import inlined, rewritten, trace
from pqn.rewrite.loops import masked_first_trips, unrolled_scan
from pqn.rewrite.scatters import scatter_as_selects
from pqn.rewrite.stages import stages
from pqn.rewrite.threefry import written_out_draws
from tests.probes import assert_same


def text(function, *args):
    return str(jax.make_jaxpr(function)(*args))


def test_selects_keep_the_edges_of_scatters():
    def write(x, i):
        return x.at[i].set(7).at[i, i].set(8).at[jnp.stack([i, i + 1]), 1].set(jnp.array([5, 6]))

    x, indices, ours = jnp.arange(12).reshape(4, 3), jnp.arange(-6, 6), rewritten(write, [scatter_as_selects])
    assert "scatter" not in text(ours, x, 0)
    assert_same(jax.vmap(ours, (None, 0))(x, indices), jax.vmap(write, (None, 0))(x, indices))


def draws(key):
    keys = jax.random.split(key, (2, 3))
    return (
        jax.random.key_data(keys),
        jax.random.normal(keys[0, 0], (3, 5)),
        jax.random.randint(keys[0, 1], (), 0, 1000),
        jax.random.bits(keys[0, 2], (7,), jnp.uint8),
        jax.random.permutation(keys[1, 0], 9),
        jax.vmap(jax.random.uniform)(keys[1]),
    )


@pytest.mark.parametrize("partitionable", [True, False])
@pytest.mark.parametrize("implementation", ["threefry2x32", "rbg"])
def test_written_out_draws_are_jaxs_bit_for_bit(implementation, partitionable):
    with jax.threefry_partitionable(partitionable):
        keys = jax.random.split(jax.random.key(3, impl=implementation), 4)
        assert_same(jax.jit(jax.vmap(rewritten(draws, [written_out_draws])))(keys), jax.jit(jax.vmap(draws))(keys))


def test_rules_reach_into_branches():
    def draw(key, wide):
        return jax.lax.cond(wide, lambda: jax.random.uniform(jax.random.split(key)[1]), lambda: 0.0)

    key, ours = jax.random.key(0), rewritten(draw, [written_out_draws])
    assert "random_bits" not in text(ours, key, True)
    assert "random_split" not in text(ours, key, True)
    assert (ours(key, True), ours(key, False)) == (draw(key, True), 0)


def test_masked_trips_stop_where_the_loop_would_and_leave_it_the_rest():
    def collatz(n):
        def trip(carry):
            return jnp.where(carry[0] % 2, 3 * carry[0] + 1, carry[0] // 2), carry[1] + 1

        return jax.lax.while_loop(lambda carry: carry[0] > 1, trip, (n, 0))[1]

    ours, starts = rewritten(collatz, [masked_first_trips]), jnp.array([1, 2, 6, 256, 512, 27])
    assert jax.vmap(ours)(starts).tolist() == [0, 1, 8, 8, 9, 111]
    assert text(ours, 1).count("while[") == 1
    assert text(ours, 1).count(" gt ") == 9


def test_a_trip_that_is_not_due_runs_no_inner_loop():
    def outer(n):
        def count_down(n):  # from below zero, this would not stop in time
            return jax.lax.while_loop(lambda m: m != 0, lambda m: m - 1, n) - 1

        return jax.lax.while_loop(lambda n: n >= 0, count_down, n)

    assert text(rewritten(outer, [masked_first_trips]), 3).count("while[") == 2


def test_a_short_scan_is_unrolled():
    def total(x):
        return jax.lax.scan(lambda carry, x: (carry + x, carry), 0.0, x)

    x, ours = jnp.arange(5.0), rewritten(total, [unrolled_scan])
    assert "unroll=5" in text(ours, x)
    assert_same(ours(x), total(x))


def test_stages_prepare_small_draws_and_leave_the_rest():
    def step(key, x):
        small, large = jax.random.split(key)
        return {"y": x * jax.random.normal(small) + jax.random.normal(large, (1000,)).sum(), "one": jnp.ones(500)}

    key, x = jax.random.key(0), jnp.arange(3.0)
    prepare, finish = stages(trace(inlined(step, []), key, x), largest_bytes=100)
    prepared = prepare(key)
    assert [value.shape for value in prepared] == [(), ()]
    assert prepared[0] == jax.random.normal(jax.random.split(key)[0])
    assert_same(finish(prepared, x), step(key, x), 1e-6)


@pytest.mark.parametrize(
    ("layouts", "strides", "padding"),
    [
        (("NHWC", "HWIO", "NHWC"), (1, 1), "VALID"),
        (("NCHW", "OIHW", "NHWC"), (2, 1), "SAME"),
        (("WNCH", "IWOH", "CWNH"), (3, 2), ((2, 0), (-1, 1))),
    ],
)
def test_a_convolution_as_a_product_has_the_same_values_and_gradients(layouts, strides, padding):
    def convolve(x, kernel):
        return jax.lax.conv_general_dilated(x, kernel, strides, padding, dimension_numbers=layouts)

    x = jax.random.normal(jax.random.key(0), [dict(N=2, C=3, H=8, W=7)[axis] for axis in layouts[0]])
    kernel = jax.random.normal(jax.random.key(1), [dict(I=3, O=4, H=3, W=2)[axis] for axis in layouts[1]])
    ours = rewritten(convolve, [convolution_as_product])
    assert "conv_general" not in text(ours, x, kernel)
    (values, pullback), (expected, reference) = (jax.vjp(f, x, kernel) for f in (ours, convolve))
    assert_same((values, pullback(expected)), (expected, reference(expected)), 1e-4)


@pytest.mark.parametrize("options", [{"rhs_dilation": (2, 1)}, {"lhs_dilation": (1, 2)}, {"feature_group_count": 2}])
def test_other_convolutions_are_left_alone(options):
    def convolve(x, kernel):
        return jax.lax.conv_general_dilated(x, kernel, (1, 1), [(0, 0)] * 2, **options)

    x, kernel = jnp.ones((1, 2, 6, 6)), jnp.ones((2, 2 // options.get("feature_group_count", 1), 2, 2))
    assert "conv_general" in text(rewritten(convolve, [convolution_as_product]), x, kernel)


@pytest.mark.parametrize("platform", ["cpu", "gpu", "tpu"])
def test_a_step_may_use_anything_that_jax_offers(platform):
    seen = []

    @jax.custom_vjp
    def doubled(x):
        return 2 * x

    doubled.defvjp(lambda x: (2 * x, None), lambda _, g: (2 * g,))

    def step(key, x):
        first, second = jax.random.split(jax.random.key_data(key))
        jax.debug.callback(seen.append, jax.random.randint(first, (), 0, 99))
        x = jax.checkpoint(jnp.sin)(doubled(jax.nn.relu(x))) + jax.random.poisson(second, 3.0)
        x = jax.lax.switch(x.astype(int), [lambda: 1.0, lambda: jnp.cos(x), lambda: jax.random.gamma(first, 2.0)])
        x = jax.lax.platform_dependent(x, cpu=lambda x: x + 1, default=lambda x: x - 1)
        x = jax.lax.fori_loop(0, 3, lambda i, x: x + i, x)
        return jax.pure_callback(np.negative, x, x, vmap_method="sequential"), jax.random.key_data(key), 7

    keys, xs = jax.random.split(jax.random.key(0), 6), jnp.linspace(-1, 1, 6)
    expected = jax.block_until_ready(jax.jit(jax.vmap(step))(keys, xs))
    prepare, finish = stages(trace(inlined(step, levers_for(platform, 1).rules), keys[0], xs[0]))
    assert_same(jax.jit(jax.vmap(lambda key, x: finish(prepare(key), x)))(keys, xs), expected, 1e-6)
    jax.effects_barrier()
    assert sorted(map(int, seen[:6])) == sorted(map(int, seen[6:]))
