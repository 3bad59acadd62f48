"""Fresh greedy episodes for many trained runs at once."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
from jaxtyping import Array

from pqn.agents import Agent, loop
from pqn.engine.evaluation import Evaluation
from pqn.engine.levers import levers_for
from pqn.runs import cohorts
from pqn.runs.snapshot import Snapshot

_EPISODES_ON_A_CPU, _EPISODES_ON_AN_ACCELERATOR = 128, 32_768  # in a cohort


def evaluate_together(snapshots: Sequence[Snapshot], episodes: int, key: Array) -> Evaluation:
    """[runs, episodes] on the host, for snapshots of one agent."""
    (device,) = key.devices()
    threads = min(cohorts.count_threads([device]), len(snapshots))
    most = (_EPISODES_ON_A_CPU if device.platform == "cpu" else _EPISODES_ON_AN_ACCELERATOR) / episodes
    rows = [(snapshot.params, snapshot.statistics, snapshot.hyper) for snapshot in snapshots]
    parts = cohorts.split(rows, cohorts.cohort_size(len(rows), most, threads))
    traced = _evaluate.trace(snapshots[0].agent, device.platform, episodes, key, parts[0])
    evaluate = functools.partial(traced.lower().compile(), key)
    results = cohorts.call_each(evaluate, cohorts.safe_threads(traced.jaxpr.jaxpr, threads), parts)
    evaluation: Evaluation = cohorts.join(results, len(rows))
    return evaluation


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _evaluate(agent: Agent, platform: str, episodes: int, key: Array, runs: Any) -> Evaluation:
    agent = agent.with_levers(levers_for(platform, len(jax.tree.leaves(runs)[0])))
    one_run = functools.partial(loop.evaluate, agent, key=key, episodes=episodes)
    evaluation: Evaluation = cohorts.over(one_run)(*runs)
    return evaluation
