import errno
import json
import os
import shutil
import signal
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import optax
import pytest

import pqn
from pqn.envs import Task
from pqn.runs import checkpoints
from pqn.runs import folder as folders
from pqn.runs.experiment import plan
from tests.probes import SMALL, Bandit, Forever, assert_same

SETTINGS = SMALL | {
    "total_steps": 128 * 6,
    "seeds": 2,
    "norm": "batch",
    "normalize_input": True,
    "env_params": {"gravity": 3, "max_steps_in_episode": 40},
    "checkpoint_seconds": 0,
}


def stop_at(steps, number=signal.SIGINT):
    def callback(row):
        if (row["env_steps"], row["run"]) == (steps, 0):
            os.kill(os.getpid(), number)

    return callback


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return pqn.train("CartPole-v1", **SETTINGS, out=tmp_path_factory.mktemp("whole"))


@pytest.fixture
def half(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        pqn.train("CartPole-v1", **SETTINGS, out=tmp_path, callback=stop_at(384))
    return tmp_path


def assert_finishes_like(folder, whole):
    assert_same(pqn.resume(folder).params, whole.params)
    assert (folder / "metrics.jsonl").read_bytes() == (whole.folder / "metrics.jsonl").read_bytes()


def test_statistics_and_environment_parameters_are_saved(whole):
    loaded, observations = pqn.load(whole.folder), np.random.default_rng(0).normal(size=(5, 4))
    assert_same(loaded.q_values(observations, 1), whole.q_values(observations, 1))
    assert_same(loaded.evaluate(8), whole.evaluate(8))
    assert_same(loaded.metrics, whole.metrics)
    assert (loaded.env_params, loaded.config, loaded.runs) == (whole.env_params, whole.config, whole.runs)
    assert loaded.env_params.gravity == 3
    assert (loaded.params[0]["batch_stats"]["torso"]["vector_0_norm"]["var"] != 1).all()


def test_array_parameters_come_back(tmp_path):
    experiment = plan(
        Task("Acrobot-v1", {"available_torque": [-2, 0, 2]}),
        None,
        {},
        1,
        {"hidden_sizes": [8, (4, 4)]},
        None,
        None,
    )
    folders.write_description(tmp_path, folders.Saved(experiment, 1, ()))
    read = folders.read_description(tmp_path, None, None, None, None, resuming=True).experiment
    assert read.points == experiment.points
    assert read.task.params.available_torque.tolist() == [-2, 0, 2]
    assert read.task.params.available_torque.dtype == jnp.float32


def test_the_log_is_strict_json_with_a_row_per_run_and_point(whole):
    def refuse(constant):
        raise AssertionError(constant)

    rows = [
        json.loads(line, parse_constant=refuse) for line in (whole.folder / "metrics.jsonl").read_text().splitlines()
    ]
    assert [(row["env_steps"], row["seed"]) for row in rows] == [(128 * i, s) for i in range(1, 7) for s in (0, 1)]
    assert [row["eval_return"] for row in rows] == [None] * 10 + whole.final_returns.tolist()
    frame = whole.to_dataframe()
    assert frame.query("seed == 1")["td_loss"].tolist() == [row["td_loss"] for row in rows[1::2]]


@pytest.mark.parametrize(("number", "stop"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)])
def test_a_signal_saves_first(whole, tmp_path, number, stop):
    handler = signal.getsignal(number)
    with pytest.raises(stop):
        pqn.train(
            "CartPole-v1",
            **SETTINGS | {"checkpoint_seconds": 1e9},
            out=tmp_path,
            callback=stop_at(256, number),
        )
    assert signal.getsignal(number) is handler
    partial = pqn.load(tmp_path)
    assert partial.metrics["env_steps"].tolist() == [[128, 256]] * 2
    assert np.isnan(partial.final_returns).all()
    assert "unfinished" in partial.summary()
    assert_finishes_like(tmp_path, whole)


def test_a_torn_log_and_a_half_written_checkpoint_do_no_harm(whole, half):
    with (half / "metrics.jsonl").open("a") as log:
        log.write('{"run": 0, "env_steps": 512}\n{"run": 1, "env_')
    (half / "checkpoints/.partial/arrays").mkdir(parents=True)
    assert_finishes_like(half, whole)
    assert len(list((half / "checkpoints").iterdir())) == 2


def change_the_arrays(checkpoint):
    for file in checkpoint.glob("arrays/3/0*"):
        file.write_bytes(file.read_bytes()[::-1])


def change_the_manifest(checkpoint):
    path = checkpoint / "manifest.json"
    path.write_text(path.read_text().replace('"updates": 3', '"updates": 4'))


@pytest.mark.parametrize(
    "damage", [change_the_manifest, change_the_arrays, lambda path: shutil.rmtree(path / "arrays")]
)
def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(whole, half, damage):
    damage(half / "checkpoints/000003")
    with pytest.warns(UserWarning, match="000003 is damaged"):
        assert pqn.load(half).metrics["env_steps"][0, -1] == 256
    with pytest.warns(UserWarning, match="000003 is damaged"):
        assert_finishes_like(half, whole)


def test_a_full_disk_keeps_the_last_checkpoint(whole, half, monkeypatch):
    def fill(path, arrays):
        path.mkdir()
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "_write_arrays", fill)
        with pytest.raises(pqn.ConfigError, match="No space left on device"):
            pqn.resume(half)
    assert pqn.load(half).metrics["env_steps"][0, -1] == 384
    assert_finishes_like(half, whole)


def test_nothing_is_overwritten(whole, tmp_path):
    with pytest.raises(pqn.ConfigError, match="already holds a run"):
        pqn.train("CartPole-v1", out=whole.folder)
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(pqn.ConfigError, match="not an empty folder"):
        pqn.train("CartPole-v1", out=tmp_path)
    with pytest.raises(pqn.ConfigError, match="not a run folder"):
        pqn.resume(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]
    with folders.locked(whole.folder), pytest.raises(pqn.ConfigError, match="in use"):
        pqn.resume(whole.folder)


@pytest.mark.parametrize(("text", "message"), [('{"format": 2}', "Upgrade pqn"), ('{"format"', "run.json is damaged")])
def test_an_unreadable_description(tmp_path, text, message):
    (tmp_path / "run.json").write_text(text)
    with pytest.raises(pqn.ConfigError, match=message):
        pqn.load(tmp_path)


def test_own_objects_are_asked_for(tmp_path):
    env = Bandit()
    pqn.train(env, **SMALL, total_steps=128, optimizer=optax.sgd, out=tmp_path)
    with pytest.raises(pqn.ConfigError, match="as env="):
        pqn.load(tmp_path)
    with pytest.raises(pqn.ConfigError, match="trained on Bandit"):
        pqn.load(tmp_path, env=Forever())
    with pytest.raises(pqn.ConfigError, match="as optimizer="):
        pqn.resume(tmp_path, env=env)
    assert pqn.load(tmp_path, env=env).finished.all()


@pytest.mark.parametrize("name", ["format_1", "format_1_recurrent", "format_1_actor_critic"])
def test_format_1_loads_and_resumes(name, tmp_path):
    """An unfinished experiment, and the values that it had when it was written."""
    fixture = Path(__file__).parent / name
    expected = json.loads((fixture / "expected.json").read_text())
    folder = shutil.copytree(fixture / "run", tmp_path / "run")
    loaded = pqn.load(folder)
    np.testing.assert_allclose(loaded.q_values(expected["observation"]), expected["q_values"], rtol=1e-3)
    assert not loaded.finished.any()
    resumed = pqn.resume(folder)
    assert resumed.finished.all()
    assert_same(resumed.metrics["td_loss"][:, :3], loaded.metrics["td_loss"])
    np.testing.assert_allclose(resumed.q_values(expected["observation"]), expected["final_q_values"], rtol=1e-2)


def test_tensorboard_has_one_series_per_run_and_no_repeats(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    with pytest.raises(KeyboardInterrupt):
        pqn.train("CartPole-v1", **SETTINGS, out=tmp_path, log="tensorboard", callback=stop_at(384))
    result = pqn.resume(tmp_path)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    for seed in (0, 1):
        series = events.Scalars(f"td_loss/seed={seed}")
        assert [event.step for event in series] == result.metrics["env_steps"][seed].tolist()
        assert [event.value for event in series] == result.metrics["td_loss"][seed].tolist()


@pytest.mark.slow
def test_wandb_has_one_series_per_run(tmp_path, monkeypatch):
    import wandb
    from wandb.proto.wandb_internal_pb2 import Record

    for name, value in {
        "MODE": "offline",
        "ERROR_REPORTING": "false",
        "CACHE_DIR": tmp_path,
        "CONFIG_DIR": tmp_path,
    }.items():
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    result = pqn.train("CartPole-v1", **SETTINGS, out=tmp_path / "run", log="wandb")
    wandb.teardown()

    logged = [
        (item.key or ".".join(item.nested_key), json.loads(item.value_json))
        for data in leveldb_records(next(tmp_path.glob("run/wandb/offline-*/*.wandb")).read_bytes())
        for item in Record.FromString(data).history.item
    ]
    for seed in (0, 1):
        for name in ("td_loss", "env_steps"):
            assert [value for key, value in logged if key == f"seed={seed}/{name}"] == result.metrics[name][
                seed
            ].tolist()


def leveldb_records(data):
    """wandb's file: a 7-byte header, then records in pieces that never cross a 32 KiB block."""
    position, record = 7, b""
    while position + 7 <= len(data):
        if (left := -position % 32768) in range(1, 7):
            position += left
        length, kind = int.from_bytes(data[position + 4 : position + 6], "little"), data[position + 6]
        record += data[position + 7 : position + 7 + length]
        position += 7 + length
        if kind in (1, 4):  # whole, or the last piece
            yield record
            record = b""
