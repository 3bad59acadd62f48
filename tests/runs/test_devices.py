"""Several CPU devices and processes, each against one device."""

import shutil
import signal
import socket
import time

import pytest

import pqn
from tests.commands import finish, flags, python, start
from tests.probes import SMALL, Counter, assert_same

# A chaotic environment would magnify the rounding, which differs with the layout.
ENV = "tests.probes:Recall"
SETTINGS = SMALL | {"total_steps": 128 * 6}


def on_devices(count, code):
    return python(f"import jax, pqn\nENV, SETTINGS = {ENV!r}, {SETTINGS}\n{code}", JAX_NUM_CPU_DEVICES=str(count))


def assert_same_runs(folder, expected):
    result = pqn.load(folder, env=ENV)
    assert_same((result.params, result.metrics), (expected.params, expected.metrics), 1e-4)


def test_five_runs_on_three_devices_need_no_communication(tmp_path):
    output = on_devices(
        3,
        f"""
from pqn.runs.program import Program
compile = Program.compile
def spy(*arguments):
    compiled = compile(*arguments)
    print(*(program.as_text() for program in (compiled.start, compiled.advance, compiled.evaluate)))
    return compiled
Program.compile = spy
pqn.train(ENV, **SETTINGS, seeds=5, out={str(tmp_path)!r})""",
    )
    assert "num_partitions=3" in output
    assert not any(name in output for name in ("all-reduce", "all-gather", "all-to-all", "collective-permute"))
    assert pqn.load(tmp_path, env=ENV).device == "3 × cpu"
    assert_same_runs(tmp_path, pqn.train(ENV, **SETTINGS, seeds=5))


@pytest.mark.slow
def test_a_split_run_continues_on_another_device_count(tmp_path):
    def crash(row):
        if row["env_steps"] == 512:
            raise RuntimeError("lost the machine")

    settings = SETTINGS | {"seeds": 3, "env_shards": 2}
    with pytest.raises(RuntimeError, match="lost the machine"):
        pqn.train(ENV, **settings, out=tmp_path, checkpoint_seconds=0, callback=crash)
    assert "4 × cpu" in on_devices(4, f"print(pqn.resume({str(tmp_path)!r}, env=ENV))")
    assert_same_runs(tmp_path, pqn.train(ENV, **settings))


def test_shards_average_their_gradients():
    """Every environment is alike, so two shards must make the step that one makes."""
    settings = SMALL | {"total_steps": 128 * 3, "num_minibatches": 1, "optimizer": "sgd", "lr": 0.01}
    whole, split = (pqn.train(Counter(), **settings, env_shards=shards) for shards in (1, 2))
    assert_same((split.params, split.metrics), (whole.params, whole.metrics), 1e-5)


def two_processes(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    hosts = {"coordinator": address, "num-processes": 2}
    return [start("-m", "pqn", *arguments, *flags(hosts), "--process-id", process) for process in (0, 1)]


@pytest.mark.slow
@pytest.mark.parametrize("layout", [{"seeds": 3}, {"env_shards": 2}])
def test_two_processes(tmp_path, layout):
    leader, other = map(finish, two_processes("train", ENV, *flags(SETTINGS | layout), "--out", tmp_path))
    assert "2 × cpu" in leader
    assert "Final return" not in other
    assert len((tmp_path / "metrics.jsonl").read_text().splitlines()) == 6 * layout.get("seeds", 1)
    assert_same_runs(tmp_path, pqn.train(ENV, **SETTINGS, **layout))


@pytest.mark.slow
def test_a_signal_to_either_process_stops_both_and_they_resume(tmp_path):
    settings = SETTINGS | {"seeds": 2, "total_steps": 128 * 20_000}
    processes = two_processes("train", ENV, *flags(settings), "--out", tmp_path / "a")
    log = tmp_path / "a/metrics.jsonl"
    while processes[0].poll() is None and not (log.exists() and log.stat().st_size):
        time.sleep(0.01)
    processes[1].send_signal(signal.SIGTERM)
    assert [process.wait(timeout=120) for process in processes] == [143, 143]
    assert not pqn.load(tmp_path / "a", env=ENV).finished.any()
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    for process in two_processes("resume", tmp_path / "a", "--env", ENV):
        finish(process)
    on_devices(2, f"pqn.resume({str(tmp_path / 'b')!r}, env=ENV)")
    assert log.read_bytes() == (tmp_path / "b/metrics.jsonl").read_bytes()
