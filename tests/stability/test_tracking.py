"""The top eigenvalue of real training runs."""

import dataclasses

import jax
import numpy as np
import pytest

import pqn
from pqn import stability as st
from pqn.stability import tracking

pytestmark = pytest.mark.slow

SMALL = {"num_envs": 8, "num_steps": 8, "total_steps": 2048, "hidden_sizes": (12,), "eval_episodes": 2}


@pytest.fixture(scope="module", params=["pqn", "dqn"])
def result(request, tmp_path_factory):
    return pqn.train(
        "CartPole-v1",
        algorithm=request.param,
        seeds=2,
        gamma=0.9,
        l2=0.01,
        num_evals=2,
        measure=st.track_eigenvalue(64),
        out=tmp_path_factory.mktemp("runs") / "a",
        **SMALL,
    )


def test_each_evaluation_records_the_dense_eigenvalue(result):
    tracked = result.metrics["top_eigenvalue"]
    assert np.isfinite(tracked).sum(1).tolist() == [2, 2]
    for run in range(2):
        snapshot = result.snapshot(run)
        steps = snapshot.transitions(64)
        batch = st.Batch(steps.observation, steps.reward, steps.successor, steps.terminated, action=steps.action)
        report = st.td_report(st.Batched(snapshot.apply), snapshot.params, batch, 0.9, 0.01)
        size = np.abs(report.eigenvalues).max()
        assert tracked[run, -1] == pytest.approx(report.top_eigenvalue, abs=1e-4 * size)


def test_a_saved_run_gives_what_was_tracked(result):
    saved = st.run_eigenvalue(result.folder, 1, transitions=64)
    assert saved == pytest.approx(result.metrics["top_eigenvalue"][1, -1], rel=1e-3)
    assert st.track_eigenvalue(64, symmetric=True)(result.snapshot(1))["top_symmetric"] > saved


def test_a_failed_measurement_does_not_stop_training(result, monkeypatch):
    snapshot = result.snapshot()
    diverged = dataclasses.replace(snapshot, params=jax.tree.map(lambda w: w * np.nan, snapshot.params))
    assert np.isnan(st.track_eigenvalue(64)(diverged)["top_eigenvalue"])

    def give_up(*args, **kwargs):
        raise st.NoConvergence("Too slow.")

    monkeypatch.setattr(tracking, "top_eigenvalue", give_up)
    with pytest.warns(UserWarning, match="missing at this evaluation. Too slow"):
        assert np.isnan(st.track_eigenvalue(64)(snapshot)["top_eigenvalue"])


def test_other_algorithms_are_refused(result):
    snapshot = dataclasses.replace(result.snapshot(), config=result.config.replace(algorithm="recurrent"))
    with pytest.raises(ValueError, match="pqn and dqn runs, not recurrent"):
        st.run_eigenvalue(snapshot)


def test_new_running_statistics_do_not_compile_again(caplog):
    result = pqn.train("CartPole-v1", seeds=2, normalize_input=True, **SMALL)
    first = st.run_eigenvalue(result, 0, transitions=64)
    with jax.log_compiles():
        second = st.run_eigenvalue(result, 1, transitions=64)
    assert first != second
    assert "Compiling" not in caplog.text
