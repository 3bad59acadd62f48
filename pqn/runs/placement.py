"""Which devices a group's runs go on, and how many fit at once."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import psutil

from pqn.agents import Agent
from pqn.config import ConfigError, parse_int
from pqn.rewrite.sizes import count_bytes
from pqn.runs import cohorts, hosts
from pqn.runs.experiment import Experiment

_WAVE_SHARE = 0.6  # of memory, by an estimate that may be somewhat low
_CORE_CACHE = 1e6  # bytes; runs whose gradient steps overflow it together are faster in turn

Grid = tuple[tuple[Any, ...], ...]
"""Devices. A row holds the same runs; its columns are their shards."""


class Placement(NamedTuple):
    devices: Grid
    wave_size: int  # runs that are in memory together
    vmapped: int  # runs that each row takes in one call
    threads: int  # calls at once


def choose_devices(devices: int | Sequence[Any] | None) -> list[Any]:
    if devices is None:
        default = jax.config.values["jax_default_device"]
        return list(jax.devices(default)) if default is None or isinstance(default, str) else [default]
    if jax.process_count() > 1:
        raise ConfigError("devices cannot be chosen on several hosts: every process takes part. Remove it.")
    if isinstance(devices, Sequence) and devices and not isinstance(devices, str):
        return list(devices)
    return list(jax.devices()[: parse_int("devices", devices, 1, jax.device_count())])


def place(agent: Agent, runs: int, devices: Sequence[Any], memory_limit: float | None) -> Placement:
    """As few waves as fit in memory, all of one size, so that one compiled program serves them."""
    shards = agent.config.env_shards
    columns = shards if len(devices) % shards == 0 else 1
    rows = len(devices) // columns
    limit = -hosts.agree(-(memory_limit or _device_memory(devices)))[0]
    needs = {cause: size / columns for cause, size in _estimate(agent).items()}
    if sum(needs.values()) > limit:
        raise ConfigError(
            f"One run needs about {_gigabytes(sum(needs.values()))} of memory, and a device has {_gigabytes(limit)}. "
            + max(needs, key=needs.__getitem__)
        )
    waves = math.ceil(runs / (rows * max(int(_WAVE_SHARE * limit / sum(needs.values())), 1)))
    runs_per_row = math.ceil(runs / (rows * waves))
    if jax.process_count() == 1:
        rows = math.ceil(runs / (runs_per_row * waves))
    grid = tuple(tuple(devices[row * columns : (row + 1) * columns]) for row in range(rows))
    threads = min(cohorts.count_threads(devices[: rows * columns]), runs_per_row)
    step = agent.minibatch_size * count_bytes(agent.activation_shapes) + 4 * count_bytes(agent.variable_shapes)
    most = _CORE_CACHE / step if devices[0].platform == "cpu" else runs_per_row
    return Placement(grid, rows * runs_per_row, cohorts.cohort_size(runs_per_row, most, threads), threads)


def check_host_memory(experiment: Experiment) -> None:
    """Every run's weights and curves end up on the host."""
    curves = 100 * experiment.num_points
    size = sum(len(group.runs) * (count_bytes(group.agent.variable_shapes) + curves) for group in experiment.groups)
    if size > (memory := psutil.virtual_memory().total):
        raise ConfigError(
            f"The results of {experiment.num_runs:,} runs need {_gigabytes(size)} of memory, and this host has "
            f"{_gigabytes(memory)}. Lower seeds, the sweep, hidden_sizes or num_logs."
        )


def _estimate(agent: Agent) -> dict[str, float]:
    """One run's bytes, under the advice for when each part is the largest."""
    config, task = agent.config, agent.task
    observation, layers = (
        count_bytes(task.observation),
        count_bytes(agent.activation_shapes) + count_bytes(task.raw_observation),
    )
    step = (3 + config.num_epochs) * (observation + 16) + count_bytes(task.state) + 64
    step += count_bytes(jax.eval_shape(lambda: agent.initial_memory(1)))
    acting = layers + 2 * count_bytes(task.state) + 3 * observation
    buffer = config.buffer_size if config.algorithm == "dqn" else 0
    return {
        "Lower hidden_sizes.": 8 * config.env_shards * count_bytes(agent.variable_shapes),
        "Lower num_envs or num_steps.": config.rollout_size * step + config.num_envs * acting,
        "Lower num_envs or batch_size, or raise num_minibatches.": 3 * agent.minibatch_size * layers,
        "Lower num_epochs or num_minibatches.": 24 * config.gradient_steps * agent.minibatch_size,
        "Lower buffer_size.": 2 * buffer * (2 * observation + 10),
        "Lower eval_episodes.": config.eval_episodes * (acting + 10 * step) * config.env_shards,
    }


def _device_memory(devices: Sequence[Any]) -> float:
    local = [device for device in devices if device.process_index == jax.process_index()]
    stats = local[0].memory_stats() or {}
    # The total, not what is free now, so that a resumed experiment gets the same waves.
    return float(stats.get("bytes_limit") or psutil.virtual_memory().total / len(local))


def _gigabytes(size: float) -> str:
    return f"{np.format_float_positional(size / 1e9, 3, fractional=False, trim='-')} GB"
