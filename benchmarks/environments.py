"""The engine's rollout without a network, beside a scan of gymnax's own `step`.

    python -m benchmarks.environments [ENV ...] [--num-envs 128]

Both time 32 steps of random actions, after 320 such steps, and keep the observations and rewards.
They take turns, and a time is the median of 40.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnax
import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.common import Report
from pqn.engine.levers import levers_for
from pqn.engine.rollout import Decision, reset, rollout
from pqn.envs import Task

STEPS, WARM_UP, REPEATS = 32, 10, 40
GAMES = [f"{game}-MinAtar" for game in ("Asterix", "Breakout", "Freeway", "Seaquest", "SpaceInvaders")]


def milliseconds(advance: Callable[..., Any], state: Any, actions: jax.Array) -> Iterator[float]:
    advance = jax.jit(advance)
    for key in list(jax.random.split(jax.random.key(1), WARM_UP + REPEATS)):
        start = time.perf_counter()
        state, _ = jax.block_until_ready(advance(state, key, actions))
        yield 1e3 * (time.perf_counter() - start)


def measure(name: str, count: int) -> tuple[float, float]:
    (env, params), task, key = gymnax.make(name), Task(name), jax.random.key(0)

    def plain(state: Any, key: jax.Array, actions: jax.Array) -> Any:
        def step(state: Any, inputs: Any) -> Any:
            keys = jax.random.split(inputs[0], count)
            observation, state, reward, *_ = jax.vmap(env.step, (0, 0, 0, None))(keys, state, inputs[1], params)
            return state, (observation, reward)

        return jax.lax.scan(step, state, (jax.random.split(key, STEPS), actions))

    def ours(envs: Any, key: jax.Array, actions: jax.Array) -> Any:
        def act(memory: Any, observation: Any, noise: Any = None) -> Decision:
            return Decision(noise, jnp.zeros(count), memory)

        envs, steps, _ = rollout(task, act, envs, actions, key, STEPS, levers_for(jax.default_backend(), 1))
        return envs, (steps.observation, steps.reward)

    envs, actions = reset(task, key, count, ()), jax.random.randint(key, (STEPS, count), 0, task.num_actions)
    turns = zip(milliseconds(plain, envs.state, actions), milliseconds(ours, envs, actions), strict=True)
    theirs_ms, ours_ms = np.median(list(turns)[WARM_UP:], 0)
    return theirs_ms, ours_ms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("envs", nargs="*", metavar="ENV", default=[*GAMES, "CartPole-v1", "Acrobot-v1"])
    parser.add_argument("--num-envs", type=int, default=128)
    parser.add_argument("--out", type=Path, default="benchmark-environments.json")
    arguments = parser.parse_args()
    report = Report(arguments.out, "Environment", "gymnax (ms)", "pqn (ms)", "Ratio")
    for name in arguments.envs:
        theirs, ours = measure(name, arguments.num_envs)
        record = {"env": name, "gymnax_ms": theirs, "pqn_ms": ours}
        report.add(record, name, f"{theirs:.2f}", f"{ours:.2f}", f"{theirs / ours:.1f}×")


if __name__ == "__main__":
    main()
