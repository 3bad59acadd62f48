"""A cohort of runs as compiled programs: vmapped over the runs on a device, and sharded over devices."""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array

from pqn.agents import Agent, loop
from pqn.engine.minibatches import SHARD_AXIS
from pqn.engine.optimizer import Hyper
from pqn.envs.task import is_key
from pqn.runs import cohorts
from pqn.runs.placement import Grid


class Executables(NamedTuple):
    start: Any  # (seeds, hyper) -> state
    advance: Any  # (state, hyper, first, last, new_point) -> state, training metrics
    evaluate: Any  # (state, hyper, updates) -> evaluation metrics
    threads: int  # the most calls that may run at once


class Program:
    """Every array that goes in or out is [runs, shards, ...], except the update numbers, which all share."""

    def __init__(self, agent: Agent, devices: Grid, vmapped: int) -> None:
        self.agent = agent.tuned_for(devices[0][0].platform, vmapped)
        self._cohort_size = len(devices) * vmapped
        # Shards are vmapped where there are no devices for them, so a run gives the same result anywhere.
        self._vmap_shards = agent.config.env_shards > len(devices[0])
        mesh = Mesh(np.array(devices), ("runs", "none" if self._vmap_shards else SHARD_AXIS))
        self._sharding = NamedSharding(mesh, PartitionSpec(*mesh.axis_names))
        self._start = jax.jit(self._lift(self._start_one))
        self._advance = jax.jit(self._lift(self._advance_one), donate_argnums=0)
        self._evaluate = jax.jit(self._lift(self._evaluate_one))

    def compile(self, seeds: Array, hyper: Hyper, evaluates: bool, threads: int) -> Executables:
        """JAX keeps what is compiled here, so a second call for the same shapes is quick."""
        update = np.int32(0)
        with ThreadPoolExecutor() as pool:
            start = self._start.lower(seeds, hyper)
            started = pool.submit(start.compile)
            state = jax.tree.map(
                lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=self._sharding), start.out_info
            )
            traced = self._advance.trace(state, hyper, update, update, np.True_)
            advance = pool.submit(traced.lower().compile)
            evaluate = self._evaluate.lower(state, hyper, update).compile() if evaluates else None
            return Executables(
                started.result(), advance.result(), evaluate, cohorts.safe_threads(traced.jaxpr.jaxpr, threads)
            )

    def put(self, rows: Sequence[Any], has_shards: bool = False) -> list[Any]:
        """From a tree for each run, a tree on the devices for each cohort."""

        def send(array: Any) -> Array:
            if not has_shards:
                array = np.repeat(array[:, None], self.agent.config.env_shards, 1)
            return jax.make_array_from_callback(array.shape, self._sharding, array.__getitem__)

        return [jax.tree.map(send, cohort) for cohort in cohorts.split(rows, self._cohort_size)]

    def _start_one(self, seed: Array, hyper: Hyper) -> loop.State:
        return _plain(loop.start(self.agent, jax.random.key_data(jax.random.key(seed)), hyper))  # type: ignore[no-any-return]

    def _advance_one(self, state: loop.State, hyper: Hyper, *span: Array) -> tuple[loop.State, dict[str, Array]]:
        state = loop.advance(self.agent, self._with_keys(state), hyper, *span)
        return _plain(state), loop.training_metrics(self.agent, state, hyper)

    def _evaluate_one(self, state: loop.State, hyper: Hyper, updates: Array) -> dict[str, Array]:
        return loop.evaluation_metrics(self.agent, state, hyper, updates)

    def _with_keys(self, state: loop.State) -> loop.State:
        def wrap(leaf: Array, like: Any) -> Array:
            return jax.random.wrap_key_data(leaf) if is_key(like) else leaf

        return state._replace(
            envs=state.envs._replace(state=jax.tree.map(wrap, state.envs.state, self.agent.task.state))
        )

    def _lift(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def on_device(state: Any, hyper: Any, shared: Any) -> Any:
            def one_shard(state: Any, hyper: Any) -> Any:
                return function(state, hyper, *shared)

            return cohorts.over(cohorts.over(one_shard, SHARD_AXIS if self._vmap_shards else None))(state, hyper)

        def lifted(state: Any, hyper: Any, *shared: Any) -> Any:
            mesh, split = self._sharding.mesh, self._sharding.spec
            specs = (split, split, PartitionSpec())
            return jax.shard_map(on_device, mesh=mesh, in_specs=specs, out_specs=split, check_vma=False)(
                state, hyper, shared
            )

        lifted.__name__ = function.__name__.strip("_").removesuffix("_one")
        return lifted


@functools.lru_cache(maxsize=16)
def program_for(agent: Agent, devices: Grid, vmapped: int) -> Program:
    return Program(agent, devices, vmapped)


def _plain(tree: Any) -> Any:
    """An environment may keep a typed key in its state, and NumPy cannot hold one."""
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if is_key(leaf) else leaf, tree)
