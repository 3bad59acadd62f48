"""The only adapter to gymnax, which is imported late: it takes seconds and starts a JAX backend."""

from pqn.envs.registry import env_names, make_env
from pqn.envs.task import Step, Task

__all__ = ["Step", "Task", "env_names", "make_env"]
