import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnax.utils import load_mnist
from gymnax.wrappers.compat import LegacyStepAPIWrapper
from gymnax.wrappers.purerl import FlattenObservationWrapper, LogWrapper

import pqn
from pqn.engine.levers import levers_for
from pqn.engine.rollout import staged_step
from pqn.envs import Task
from pqn.envs.seaquest import ROWS
from tests.probes import SMALL, Forever, assert_same

NAMES = [name for name in gymnax.registered_envs if name != "MNISTBandit-bsuite"]
QUICK = ("CartPole-v1", "Breakout-MinAtar", "DeepSea-bsuite")


def mostly_slow(names):
    return [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in names]


def trajectory(reset, step, actions):
    def one(key, actions):
        def advance(state, inputs):
            observation, state, *rest = step(inputs[0], state, inputs[1])
            return state, (observation, state, *rest)

        keys = jax.random.split(key, len(actions))
        state = step(key, reset(key)[1], actions[0])[1]
        return jax.lax.scan(advance, state, (keys, actions))[1]

    return jax.jit(jax.vmap(one))(jax.random.split(jax.random.key(1), len(actions)), actions)


def gymnax_trajectory(env, task, actions):
    def step(key, state, action):
        *outputs, info = env.step(key, state, task.env_action(action), task.params)
        return *outputs, info["final_observation"]

    return trajectory(lambda key: env.reset(key, task.params), step, actions)


def staged_trajectory(task, platform, actions):
    (prepare, finish), _ = staged_step(task, levers_for(platform, 1))
    return trajectory(task.reset, lambda key, *rest: finish(prepare(key), *rest), actions)


@pytest.mark.parametrize("name", mostly_slow(NAMES))
def test_steps_are_gymnaxs_key_for_key(name):
    """This also holds each compact storage type, and each platform's rewritten step, to the real thing."""
    task = Task(name, {"max_steps_in_episode": 150})
    key, shape = jax.random.key(0), (8, 400)
    if task.is_discrete:
        actions = jax.random.randint(key, shape, 0, task.num_actions)
    else:
        actions = jax.random.uniform(key, (*shape, task.num_actions), minval=-1)

    expected = gymnax_trajectory(gymnax.make(name)[0], task, actions)
    assert (expected[3] | expected[4]).any()
    for platform in ("cpu", "gpu"):
        ours = staged_trajectory(task, platform, actions)
        # Chaotic dynamics magnify the rounding that fusing changes, so compare floats over a short span.
        span = slice(None) if "MinAtar" in name else slice(20)
        assert_same(*jax.tree.map(lambda x, span=span: x[:, span], (ours, expected)), 0 if "MinAtar" in name else 1e-4)


@pytest.mark.slow
def test_a_crowded_seaquest_is_gymnaxs_too():
    """Its buffers fill, in some environments before others, past the rows that the short step has."""
    changes = {"init_spawn_speed": 1, "init_move_interval": 9, "enemy_shot_interval": 2, "max_steps_in_episode": 90}
    task, env = Task("Seaquest-MinAtar", changes), gymnax.make("Seaquest-MinAtar")[0]
    actions = jax.random.choice(jax.random.key(0), jnp.array([0, 1, 3, 5]), (4, 300)).at[0, 40::7].set(4)
    expected = gymnax_trajectory(env, task, actions)
    for count in (expected[1].e_fish_count, expected[1].e_subs_count + expected[1].e_bullet_count):
        assert count.min() < ROWS < count.max()
    assert_same(staged_trajectory(task, "cpu", actions), expected)


def test_seaquest_takes_one_branch_for_all_runs_and_environments():
    task = Task("Seaquest-MinAtar")
    inputs = (jax.eval_shape(jax.random.key, 0), task.state, task.action)
    batch = jax.tree.map(lambda x: jax.ShapeDtypeStruct((2, 3, *x.shape), x.dtype), inputs)
    assert "cond[" in str(jax.make_jaxpr(jax.vmap(jax.vmap(task.step)))(*batch))
    assert Task("Seaquest-MinAtar").env is task.env


@pytest.mark.parametrize("name", [pytest.param(name, marks=pytest.mark.slow) for name in NAMES])
def test_every_environment_trains_from_its_name(name):
    result = pqn.train(name, num_envs=8, num_steps=8, total_steps=128, eval_episodes=2)
    assert np.isfinite(result.final_returns).all()
    assert np.isfinite(result.metrics["td_loss"]).all()


@pytest.mark.parametrize("name", mostly_slow(NAMES))
def test_every_environment_lowers_in_64_bit_mode(name):
    with jax.enable_x64():
        state, metrics = jax.jit(jax.vmap(pqn.make_train(name))).lower(jax.random.split(jax.random.key(0))).out_info
    assert {leaf.dtype for leaf in jax.tree.leaves(state.learner.params)} == {np.dtype("float32")}
    assert metrics["eval_return"].ndim == 2


def test_mnist_without_and_with_its_data(monkeypatch):
    def offline():
        raise OSError("no network")

    monkeypatch.setattr(load_mnist, "load_mnist", offline)
    with pytest.raises(pqn.ConfigError, match="needs the MNIST data"):
        pqn.train("MNISTBandit-bsuite")
    labels = np.arange(20, dtype=np.uint8) % 2
    images = np.broadcast_to(100 * (np.arange(28) % 2 == labels[:, None, None]), (20, 28, 28)).astype(np.int8)
    monkeypatch.setattr(load_mnist, "load_mnist", lambda: ((images, labels), None))
    assert pqn.train("MNISTBandit-bsuite", **SMALL, total_steps=2e4, lr=0.01).final_returns[0] == 1


def test_wrappers_are_not_bypassed():
    class Doubled(LogWrapper):
        def step(self, *arguments):
            observation, state, reward, *rest = super().step(*arguments)
            return observation, state, 2 * reward, *rest

    assert pqn.train(Doubled(Forever()), **SMALL, total_steps=128).final_returns[0] == 10


def test_a_wrapper_may_reshape_observations():
    task = Task(FlattenObservationWrapper(gymnax.make("Breakout-MinAtar")[0]))
    assert (task.observation.shape, task.observation.dtype) == ((400,), jnp.float32)


@pytest.mark.parametrize("wrap", [lambda env: env, LogWrapper])
def test_the_five_value_step_is_refused(wrap):
    with pytest.raises(pqn.ConfigError, match="five-value"):
        pqn.train(wrap(LegacyStepAPIWrapper(Forever())))


def test_sticky_actions_repeat_at_their_rate():
    task = Task("Breakout-MinAtar").variant({}, sticky_actions=0.1)
    keys = jax.random.split(jax.random.key(0), 4000)
    step = jax.jit(jax.vmap(lambda key: task.step(key, task.reset(key)[1], jnp.int32(2))))
    assert np.mean(step(keys).state.last_action == 0) == pytest.approx(0.1, abs=0.015)


def test_the_step_limit_can_go_except_where_it_is_the_game():
    assert Task("Asterix-MinAtar").variant({}, time_limit=False).params.max_steps_in_episode == 2**31 - 1
    assert Task("Freeway-MinAtar").variant({}, time_limit=False).params.max_steps_in_episode == 2500


def test_an_environment_that_draws_nothing_has_nothing_to_prepare():
    (prepare, _), _ = staged_step(Task("DiscountingChain-bsuite"), levers_for("cpu", 1))
    assert prepare(jax.random.key(0)) == []
    assert pqn.train("DiscountingChain-bsuite", **SMALL, total_steps=128).final_returns[0] >= 1
