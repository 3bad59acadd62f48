"""Runs of one group that are on the devices together, all at the same update."""

import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from pqn.agents.loop import State
from pqn.runs import cohorts, hosts
from pqn.runs.checkpoints import restore_leaves
from pqn.runs.experiment import Group
from pqn.runs.history import History
from pqn.runs.placement import Placement
from pqn.runs.program import program_for


class Wave:
    """Its lists have an entry for each cohort. What it returns is [runs, ...] on the host."""

    def __init__(self, history: History, group: Group, placement: Placement, runs: list[int]) -> None:
        self.group, self.runs, self._history = group, runs, history
        self.program = program = program_for(group.agent, placement.devices, placement.vmapped)
        seeds = program.put([np.uint32(history.experiment.seed(run)) for run in runs])
        self._hypers = program.put([history.experiment.hyper(run) for run in runs])
        evaluates = bool(group.schedule.evaluated.any())
        self._compiled = program.compile(seeds[0], self._hypers[0], evaluates, placement.threads)
        self._metrics: list[Any] = []
        self.seconds = 0.0
        self._states: list[State]
        if runs[0] in history.paused:
            saved, seconds = zip(*(history.paused.pop(run) for run in runs), strict=True)
            rows = [restore_leaves(self._compiled.start.out_info, leaves, skip_axes=1) for leaves in saved]
            self._states, self.seconds = program.put(rows, has_shards=True), max(seconds)
        else:
            self._states = self._call(self._compiled.start, seeds)

    @property
    def updates(self) -> int:
        return int(self._history.updates[self.runs[0]])

    @property
    def at_point(self) -> bool:
        return self.updates == 0 or self.updates in self.group.schedule.updates

    def advance(self, most: int) -> tuple[int, float]:
        """Up to `most` updates, stopping at the next point. Returns how many, and the seconds they took."""
        first, start = self.updates, time.perf_counter()
        last = min(first + most, self.group.schedule.updates[self._history.points_done(self.runs[0])])
        span = (np.int32(first), np.int32(last), np.bool_(self.at_point))
        self._states, self._metrics = map(
            list, zip(*self._call(self._compiled.advance, self._states, *span), strict=True)
        )
        self._history.updates[self.runs] = last
        self.seconds += (seconds := time.perf_counter() - start)
        return last - first, seconds

    def training_metrics(self) -> Any:
        return self._fetch_shared(self._metrics)

    def evaluate(self) -> Any:
        return self._fetch_shared(self._call(self._compiled.evaluate, self._states, np.int32(self.updates)))

    def state(self) -> Any:
        """[runs, shards, ...]"""
        return cohorts.join(hosts.fetch(self._states), len(self.runs))

    def keep_variables(self) -> None:
        learners = [state.learner for state in self._states]
        variables = self._fetch_shared([{"params": learner.params, **learner.statistics} for learner in learners])
        for row, run in enumerate(self.runs):
            self._history.variables[run] = jax.tree.map(lambda leaf, row=row: leaf[row], variables)

    def _call(self, executable: Callable[..., Any], states: list[Any], *shared: Any) -> list[Any]:
        def call(state: Any, hyper: Any) -> Any:
            return executable(state, hyper, *shared)

        return cohorts.call_each(call, self._compiled.threads, states, self._hypers)

    def _fetch_shared(self, trees: list[Any]) -> Any:
        """Values that all of a run's shards share."""
        return jax.tree.map(lambda leaf: leaf[:, 0], cohorts.join(hosts.fetch(trees), len(self.runs)))
