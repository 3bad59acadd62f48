"""The one driver: it advances waves of runs in compiled chunks, and does the host's work between them."""

import contextlib
import dataclasses
import itertools
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from pqn.config import ConfigError
from pqn.runs import hosts
from pqn.runs.checkpoints import Checkpoints, named_leaves
from pqn.runs.experiment import Group
from pqn.runs.history import History, Row
from pqn.runs.placement import Placement
from pqn.runs.progress import ProgressBar
from pqn.runs.snapshot import Snapshot
from pqn.runs.wave import Wave

CHUNK_SECONDS = 0.5
"""How long the devices work before the host looks for Ctrl-C. It never changes a result."""

Measure = Callable[[Snapshot], Mapping[str, float]]


@dataclasses.dataclass
class Driver:
    history: History
    bar: ProgressBar
    outputs: Sequence[Callable[[list[Row]], None]]
    measure: Measure | None
    checkpoints: Checkpoints | None
    checkpoint_seconds: float

    def run(self, placements: Sequence[Placement]) -> None:
        """Finish every run that is not finished."""
        history = self.history
        for group, placement in zip(history.experiment.groups, placements, strict=True):
            waiting = [run for run in group.runs if not history.finished(run)]
            for _, abreast in itertools.groupby(waiting, lambda run: history.updates[run]):
                runs = list(abreast)
                for first in range(0, len(runs), placement.wave_size):
                    self._run_wave(group, placement, runs[first : first + placement.wave_size])

    def _run_wave(self, group: Group, placement: Placement, runs: list[int]) -> None:
        history = self.history
        self.bar.show("compiling")
        with self._timed("compile_s"):
            wave = Wave(history, group, placement, runs)
        history.wave[runs] = runs[0]
        history.devices = [device.device_kind for row in placement.devices for device in row]
        history.backends = sorted({*history.backends, wave.program.agent.backend_name})
        saved_at, chunk = time.monotonic(), 1
        with _deferred_signals(enabled=self.checkpoints is not None) as received:
            while not history.finished(runs[0]):
                with self._timed("train_s"):
                    updates, seconds = wave.advance(chunk)
                if wave.at_point:
                    self._record_point(wave)
                self.bar.show("training")
                seconds, waited, stop = hosts.agree(seconds, time.monotonic() - saved_at, max(received, default=0))
                chunk = max(int(min(CHUNK_SECONDS * updates / max(seconds, 1e-6), 10 * chunk, 1e9)), 1)
                if stop or waited >= self.checkpoint_seconds or history.finished(runs[0]):
                    self._save(wave)
                    saved_at = time.monotonic()
                    # A signal may also have come during the write.
                    if stop := hosts.agree(max(received, default=0))[0]:
                        raise KeyboardInterrupt if stop == signal.SIGINT else SystemExit(128 + int(stop))

    def _record_point(self, wave: Wave) -> None:
        history, runs = self.history, wave.runs
        point = history.points_done(runs[0]) - 1
        values = wave.training_metrics() | {"seconds": wave.seconds}
        values["diverged"] |= history.curves["diverged"][runs, :point].any(1)
        if wave.group.schedule.evaluated[point]:
            with self._timed("eval_s"):
                values |= wave.evaluate()
                values["diverged"] |= ~np.isfinite(values["eval_return"])
                values["eval_return"][values["diverged"]] = np.nan
                self._take_measurements(wave, point, values["diverged"])
        history.record(runs, point, values)
        if self.outputs:
            rows = [history.row(run, point) for run in runs]
            for output in self.outputs:
                output(rows)
        self.bar.note_returns(values["train_return"])

    def _take_measurements(self, wave: Wave, point: int, diverged: Any) -> None:
        if self.measure is None:
            return
        wave.keep_variables()
        for run in itertools.compress(wave.runs, ~diverged):
            self.history.record([run], point, self.measure(Snapshot.of(self.history, run)))

    def _save(self, wave: Wave) -> None:
        wave.keep_variables()
        if (checkpoints := self.checkpoints) is not None:
            state = named_leaves(wave.state())
            hosts.on_leader(lambda: checkpoints.save(self.history, wave.runs, state, wave.seconds))

    @contextlib.contextmanager
    def _timed(self, part: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        except jax.errors.JaxRuntimeError as error:
            if "RESOURCE_EXHAUSTED" not in str(error):
                raise
            raise ConfigError(
                "The device ran out of memory. Lower memory_limit, for smaller waves of runs, or lower num_envs."
            ) from error
        timing = self.history.timing
        setattr(timing, part, getattr(timing, part) + time.perf_counter() - start)


@contextlib.contextmanager
def _deferred_signals(enabled: bool) -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM, so that the run can be saved first. A second Ctrl-C stops at once."""
    received: list[int] = []

    def collect(number: int, frame: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    allowed = enabled and threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, collect) for number in (signal.SIGINT, signal.SIGTERM) if allowed}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
