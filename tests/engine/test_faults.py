"""Kinds of fault that Q-learning engines have had, each on a probe with a known answer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pqn
from pqn.engine.levers import Levers
from pqn.engine.rollout import Decision, reset, rollout, successor_values
from pqn.envs import Task
from pqn.runs.schedule import count_points, make_schedule
from pqn.runs.scoring import evaluate_together
from tests.probes import SMALL, Bandit, Counter, Forever, ShortOrLong, Table

BANDIT, FOREVER = Bandit(), Forever()


class EndsAtTwo(Counter):
    def ends(self, state):
        return state.time == 2


@pytest.mark.parametrize(
    ("env", "limit", "start", "expected"),
    [
        (Counter(), 9, (0, 16, 32, 64, 128), [9.75, 19, 36, 68, 128]),
        # Two episodes of two steps, ended by termination and then by the limit.
        (EndsAtTwo(), 9, (0, 16, 100, 0, 0), [5.5, 2, 100, 0, 0]),
        (Counter(), 2, (0, 16, 100, 0, 0), [18, 52, 100, 0, 0]),
    ],
)
def test_lambda_returns_through_the_whole_engine(env, limit, start, expected):
    """One SGD step of the right size sets each visited entry of a table to its target."""
    visits = 2 if expected[-1] == 0 else 1
    settings = {"num_envs": 1, "num_steps": 4, "total_steps": 4, "num_minibatches": 1, "num_evals": 0}
    learning = {"optimizer": "sgd", "lr": 4 / visits, "max_grad_norm": np.inf, "gamma": 0.5, "lambda_": 0.5}
    result = pqn.train(env, env_params={"max_steps_in_episode": limit}, network=Table(start), **settings, **learning)
    np.testing.assert_allclose(result.q_values(np.eye(5))[:, 0], expected, rtol=1e-6)


def test_a_time_limit_is_not_an_ending():
    settings = SMALL | {"total_steps": 2e5, "gamma": 0.9, "lr": 0.02, "reward_scale": 0.5}
    np.testing.assert_allclose(pqn.train(FOREVER, **settings).q_values([1.0]), 10, rtol=0.01)
    # Without bootstrapping, one-step Q solves Q = 1 + 0.9 × (4/5) Q.
    cut_short = pqn.train(FOREVER, **settings, bootstrap_truncated=False, lambda_=0)
    np.testing.assert_allclose(cut_short.q_values([1.0]), 1 / (1 - 0.72), rtol=0.02)


def test_the_successor_is_the_observation_before_the_reset():
    def act(memory, observation, noise=None):
        return Decision(jnp.zeros(2, jnp.int32), observation.argmax(-1).astype(jnp.float32), memory)

    task, key = Task(Counter()), jax.random.key(0)
    _, steps, episodes = rollout(task, act, reset(task, key, 2, ()), None, key, 8, Levers())
    assert steps.value[:, 0].tolist() == [0, 1, 2, 0, 1, 2, 0, 1]
    assert successor_values(act, steps)[:, 0].tolist() == [1, 2, 3, 1, 2, 3, 1, 2]
    assert tuple(episodes) == (4, 24, 12)


def test_no_return_is_logged_before_an_episode_ends():
    metrics = pqn.train("MountainCar-v0", "paper", **SMALL, total_steps=16 * 200).metrics
    assert np.isnan(metrics["train_return"][0, :-1]).all()
    assert metrics["episodes"][0].tolist() == [0] * 24 + [16]
    assert metrics["train_return"][0, -1] == -200


def test_evaluation_counts_whole_episodes_equally():
    result = pqn.train(ShortOrLong(), **SMALL | {"eval_episodes": 4000}, total_steps=128)
    assert result.final_returns[0] == pytest.approx(5.5, abs=0.25)
    returns = result.evaluate(7)
    assert returns.shape == (1, 7)
    assert set(returns[0]) <= {1, 10}


def test_an_endless_evaluation_is_cut_and_reported():
    result = pqn.train(FOREVER, **SMALL, total_steps=128, time_limit=False, eval_max_steps=25)
    assert result.final_returns[0] == 25
    assert "64 final evaluation episodes were cut" in result.summary()
    with pytest.warns(UserWarning, match="^3 evaluation episodes were cut"):
        assert result.evaluate(3).tolist() == [[25, 25, 25]]


def test_a_runs_evaluation_does_not_depend_on_its_batch():
    result = pqn.train("CartPole-v1", **SMALL, total_steps=128, seeds=3)
    returns = result.evaluate(512)  # two runs at a time, and the last batch is short
    alone = [evaluate_together([result.snapshot(run)], 512, jax.random.key(0)).returns[0] for run in range(3)]
    assert len(set(returns.mean(1))) == 3
    assert (returns == np.stack(alone)).mean() > 0.99  # rounding may tip a near tie


def test_exploring_and_greedy_returns_have_different_names():
    result = pqn.train(BANDIT, **SMALL, total_steps=4e4, eps_end=1, lr=0.01, seeds=3)
    assert result.metrics["train_return"][:, -20:].mean() == pytest.approx(0.5, abs=0.02)
    assert result.metrics["eval_return"][:, -1].tolist() == result.final_returns.tolist() == [1, 1, 1]


def test_each_environment_can_have_its_own_epsilon():
    result = pqn.train(BANDIT, **SMALL, total_steps=4e4, eps_start=0.5, eps_end=0.5, eps_spread=3, lr=0.01, seeds=3)
    expected = 1 - np.mean(0.5 ** np.linspace(1, 4, 16)) / 2
    assert result.metrics["train_return"][:, -40:].mean() == pytest.approx(expected, abs=0.01)


def test_exploring_draws_can_be_held():
    result = pqn.train(BANDIT, **SMALL, total_steps=1280, eps_end=1, explore_steps=8)
    paid = result.metrics["train_return"][0] * 128
    assert (paid % 8 == 0).all()
    assert len(set(paid)) > 1


def test_boltzmann_temperature_is_in_reward_units():
    result = pqn.train(
        BANDIT,
        **SMALL,
        total_steps=8e4,
        exploration="boltzmann",
        temperature_end=1,
        reward_scale=0.3,
        lr=0.01,
    )
    assert result.metrics["train_return"][:, -40:].mean() == pytest.approx(np.e / (1 + np.e), abs=0.01)


def test_seeds_are_separate():
    rows = []
    result = pqn.train(BANDIT, **SMALL, total_steps=1280, lr=0, eps_end=1, seeds=3, callback=rows.append)
    assert [(row["run"], row["seed"]) for row in rows] == [(0, 0), (1, 1), (2, 2)] * 10
    assert len({result.q_values([1.0], run)[0].item() for run in range(3)}) == 3
    assert len({tuple(curve) for curve in result.metrics["train_return"]}) == 3


def test_seeds_and_environments_start_differently():
    train = pqn.make_train("CartPole-v1", **SMALL | {"num_steps": 1}, total_steps=16)
    state, _ = jax.jit(jax.vmap(train))(jax.random.split(jax.random.key(0), 3))
    assert len(np.unique(state.envs.observation[..., 0])) == 3 * 16


def test_steps_past_int32_are_exact():
    config = pqn.Config(total_steps=10**13 + 5, num_envs=100_003, num_steps=7, num_minibatches=1)
    schedule = make_schedule(config, count_points([config]))
    assert int(schedule.env_steps[-1]) == 10**13 // 700_021 * 700_021
    assert np.diff(schedule.env_steps).max() < 2**31


@pytest.mark.slow
def test_training_past_int32_counts_every_step_and_episode():
    settings = {"num_envs": 2**14, "num_steps": 8, "hidden_sizes": (), "num_minibatches": 1, "num_logs": 1}

    class Instant(Forever):
        actions = limit = 1

        def reset_env(self, key, params):
            return super().reset_env(jax.random.key(0), params)

    metrics = pqn.train(Instant(), **settings, total_steps=2**31 + 2**17, num_evals=0).metrics
    assert metrics["env_steps"][0, -1] == metrics["episodes"].sum() == 2**31 + 2**17


def test_memory_does_not_grow_with_the_budget():
    def shapes(total_steps):
        return jax.eval_shape(pqn.make_train(BANDIT, **SMALL, total_steps=total_steps), jax.random.key(0))

    assert shapes(1e5) == shapes(1e9)


@pytest.mark.parametrize(
    ("total_steps", "num_evals", "expected"), [(120, 10, [35, 70, 105]), (10_000, 2, [4970, 9975])]
)
def test_intervals_fire_and_the_budget_holds(total_steps, num_evals, expected):
    settings = SMALL | {"num_envs": 7, "num_steps": 5, "num_evals": num_evals}
    result = pqn.train(BANDIT, **settings, total_steps=total_steps)
    steps = result.metrics["env_steps"][0]
    assert steps[np.isfinite(result.metrics["eval_return"][0])].tolist() == expected
    assert result.metrics["episodes"][0].cumsum().tolist() == steps.tolist()
    assert f"{expected[-1]:,} steps" in result.summary()


def test_a_diverged_run_has_no_score_and_the_others_carry_on():
    result = pqn.train(BANDIT, **SMALL, total_steps=4e4, sweep={"lr": [1e-2, 1e38, 2e-2]})
    assert result.diverged.tolist() == [False, True, False]
    np.testing.assert_array_equal(result.final_returns, [1, np.nan, 1])
    assert np.isnan(result.metrics["train_return"][1, -1])
    assert result.summary().splitlines()[4].split() == ["3.", "lr=1e+38", "none", "1", "of", "1", "diverged"]
