"""Runs that a CPU takes in cohorts, several at once."""

import threading
import types

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pqn
from pqn.envs import Task
from pqn.runs import cohorts, placement
from pqn.runs.experiment import plan
from tests.probes import SMALL, Bandit, assert_same

ENV = "tests.probes:Recall"
SETTINGS = SMALL | {"total_steps": 128 * 6}


@pytest.fixture
def pairs_on_three_threads(monkeypatch):
    monkeypatch.setattr(cohorts, "count_threads", lambda devices: 3)
    monkeypatch.setattr(cohorts, "cohort_size", lambda *_: 2)


@given(st.integers(1, 300), st.floats(0, 400), st.integers(1, 16))
def test_cohorts_hold_every_run_once_and_in_order(runs, most, threads):
    size = cohorts.cohort_size(runs, most, threads)
    parts = cohorts.split([{"run": np.int32(run)} for run in range(runs)], size)
    assert size <= max(most, 1)
    assert {part["run"].shape for part in parts} == {(size,)}
    assert cohorts.join(parts, runs)["run"].tolist() == list(range(runs))


@pytest.mark.parametrize(
    ("runs", "most", "threads", "size"), [(8, 100, 2, 4), (8, 100, 16, 1), (5, 2, 2, 1), (997, 250, 2, 250)]
)
def test_no_thread_is_left_idle_for_long(runs, most, threads, size):
    assert cohorts.cohort_size(runs, most, threads) == size


def test_an_accelerator_takes_a_wave_in_one_call():
    agent = plan(Task(ENV), None, SETTINGS, 1, None, None, None).groups[0].agent
    gpus = [types.SimpleNamespace(platform="gpu")] * 2
    assert placement.place(agent, 997, gpus[:1], 1e12)[1:] == (997, 997, 1)
    assert placement.place(agent, 997, gpus, 1e12)[1:] == (998, 499, 1)


def test_each_run_is_the_run_alone(pairs_on_three_threads, monkeypatch):
    rates = [1e-3, 3e-3, 1e-2, 3e-2, 1e-1]
    together = pqn.train(ENV, **SETTINGS, sweep={"lr": rates})
    returns = together.evaluate(8)
    monkeypatch.undo()
    for run, lr in enumerate(rates):
        alone = pqn.train(ENV, **SETTINGS, lr=lr)
        assert_same(together.params[run], alone.params[0], 1e-4)
        assert_same({name: x[run : run + 1] for name, x in together.metrics.items()}, alone.metrics, 1e-4)
        assert_same(returns[run], alone.evaluate(8)[0])


def test_cohorts_resume_bit_for_bit(pairs_on_three_threads, tmp_path):
    def crash(row):
        if row["env_steps"] == 512:
            raise RuntimeError("lost the machine")

    with pytest.raises(RuntimeError, match="lost the machine"):
        pqn.train(ENV, **SETTINGS, seeds=5, out=tmp_path, checkpoint_seconds=0, callback=crash)
    resumed, whole = pqn.resume(tmp_path, env=ENV), pqn.train(ENV, **SETTINGS, seeds=5)
    assert_same((resumed.params, resumed.metrics), (whole.params, whole.metrics))


def test_an_environment_that_calls_python_stays_on_one_thread(pairs_on_three_threads, monkeypatch):
    class Outside(Bandit):
        def reward(self, state, action):
            return jax.pure_callback(np.asarray, jax.typeof(action), action, vmap_method="expand_dims")

    used, call_each = set(), cohorts.call_each
    monkeypatch.setattr(cohorts, "call_each", lambda f, threads, *xs: used.add(threads) or call_each(f, threads, *xs))
    pqn.train(Outside(), **SETTINGS, seeds=3).evaluate(8)
    assert used == {1}
    pqn.train(ENV, **SETTINGS, seeds=3)
    assert used == {1, 3}


def test_calls_overlap():
    meeting = threading.Barrier(2, timeout=60)
    assert sorted(cohorts.call_each(lambda _: meeting.wait(), 2, "ab")) == [0, 1]
