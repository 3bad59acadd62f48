"""Settings of the whole process, which a command may choose and a library may not."""

import argparse
import gc
import os
import sys

from pqn.config import ConfigError, parse_int


def prepare(arguments: argparse.Namespace) -> None:
    """Must come before gymnax is imported, since that starts JAX's backend."""
    gc.set_threshold(100_000)  # importing and tracing make many objects and little garbage
    import jax
    import platformdirs

    # As with `python -m`, so that module:Class finds a file in this folder. Last, so that it shadows nothing.
    sys.path.append(os.getcwd())
    os.environ.setdefault("MPLBACKEND", "agg")
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        jax.config.update("jax_compilation_cache_dir", str(platformdirs.user_cache_path("pqn")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if "coordinator" in arguments:
        _join_hosts(arguments)


def _join_hosts(arguments: argparse.Namespace) -> None:
    import jax

    explicit = (arguments.coordinator, arguments.num_processes, arguments.process_id)
    if all(explicit):
        count = parse_int("--num-processes", arguments.num_processes, 1)
        jax.distributed.initialize(
            arguments.coordinator, count, parse_int("--process-id", arguments.process_id, 0, count - 1)
        )
    elif any(explicit):
        raise ConfigError("--coordinator, --num-processes and --process-id go together. Give all three.")
    elif arguments.distributed:
        try:
            jax.distributed.initialize()
        except ValueError as error:
            raise ConfigError(
                "--distributed found no Slurm job or TPU pod. Give --coordinator, --num-processes and --process-id."
            ) from error
