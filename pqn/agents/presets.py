"""Tuned settings for each gymnax environment, and sensible ones for any other."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from pqn.config import FIELDS, Config, match_name, parse_field, parse_fields
from pqn.envs import Task
from pqn.networks.torso import is_image

PRESET_NAMES = ("fast", "paper")
Settings = dict[str, Any]

# fmt: off
_PAPER_VECTORS: Settings = dict(
    total_steps=500_000, num_envs=32, num_steps=64, num_minibatches=16, num_epochs=4, lr=1e-4, lambda_=0.95,
    eps_end=0.2, eps_decay=0.2, hidden_sizes=(256, 256), reward_scale=0.1,
)
_PAPER_IMAGES: Settings = dict(
    total_steps=10_000_000, num_envs=128, num_steps=32, num_minibatches=32, num_epochs=2, lr=5e-4, lambda_=0.65,
    eps_end=0.05, eps_decay=0.1, hidden_sizes=(128,), init="he", input_scale=1 / 255,
)
_FAST_IMAGES = _PAPER_IMAGES | dict(num_envs=1024, lr=2e-3, input_scale=1)
_FAST_VECTORS: Settings = dict(lr=3e-3, hidden_sizes=(64, 64), eps_end=0.1, eps_decay=0.3)
_RECURRENT: Settings = dict(
    total_steps=2**22, num_steps=16, num_minibatches=32, lr=5e-3, gamma=0.995, lambda_=0.9, eps_end=0.5,
    hidden_sizes=(32,), memory_size=32, reward_scale=0.1,
)
_ACTOR_CRITIC: Settings = dict(
    total_steps=2**21, num_minibatches=32, lr=1e-2, gamma=0.95, lambda_=0.5, noise_end=0.4, eps_decay=0.8,
    hidden_sizes=(32, 32), reward_scale=0.1,
)
# CleanRL's settings for CartPole.
_DQN: Settings = dict(
    total_steps=500_000, num_envs=1, num_steps=10, num_minibatches=1, num_epochs=1, optimizer="adam", lr=2.5e-4,
    lr_decay=0, max_grad_norm="inf", eps_end=0.05, eps_decay=0.5, hidden_sizes=(120, 84), norm="none",
    buffer_size=10_000, batch_size=128, learning_starts=10_000, target_period=500,
)

# What the `fast` preset changes for each environment, with the algorithm that it was tuned for.
_SMALL: Settings = dict(hidden_sizes=(32, 32), lr=1e-2)
_SHORT = _SMALL | dict(total_steps=2**20)
_REMEMBERING: Settings = dict(algorithm="recurrent", total_steps=2**21, gamma=0.99, eps_end=0.1)
_BANDIT = _REMEMBERING | dict(lr=3e-3, lambda_=0.5)
_TUNED: dict[str, Settings] = {
    "CartPole-v1": _SMALL | dict(
        total_steps=3 * 2**19, num_steps=16, num_minibatches=32, lr=5e-3, gamma=0.995, lambda_=0.9, eps_end=0.5,
        eps_decay=0.2, reward_scale=0.1,
    ),
    "Acrobot-v1": _SMALL | dict(
        total_steps=5 * 2**18, lr=3e-2, eps_start=0.6, eps_end=0.2, eps_decay=0.5, explore_steps=4, reward_scale=0.1,
    ),
    "MountainCar-v0": _SMALL | dict(
        total_steps=3 * 2**20, num_steps=32, num_minibatches=64, lambda_=0.9, explore_steps=32, normalize_input=True,
        reward_scale=0.1,
    ),
    "MountainCarContinuous-v0": dict(
        num_steps=32, num_minibatches=64, gamma=0.99, lambda_=0.9, explore_steps=32, normalize_input=True,
    ),
    "Catch-bsuite": _SHORT,
    "DeepSea-bsuite": _SHORT | dict(hidden_sizes=(64,), eps_decay=0.8),
    "MemoryChain-bsuite": _REMEMBERING | dict(num_steps=32, reward_scale=1),
    "UmbrellaChain-bsuite": _SHORT,
    "DiscountingChain-bsuite": _SMALL | dict(num_steps=100, num_minibatches=100, gamma=1, lambda_=1),
    "SimpleBandit-bsuite": _SMALL | dict(total_steps=2**17),
    "MNISTBandit-bsuite": dict(total_steps=2**20, hidden_sizes=(128,), input_scale=1 / 128),
    "FourRooms-misc": _SMALL | dict(gamma=0.95, normalize_input=True),
    "FrozenLake-misc": _SMALL | dict(lambda_=0.5),
    "MetaMaze-misc": _REMEMBERING | dict(
        total_steps=2**24, num_steps=32, num_minibatches=64, lr=3e-3, gamma=0.9, eps_end=0.05, eps_decay=0.1,
        normalize_input=True,
    ),
    "PointRobot-misc": dict(
        num_steps=32, num_minibatches=64, lr=3e-3, lambda_=0.95, noise_end=0.8, explore_steps=8, reward_scale=10,
    ),
    "BernoulliBandit-misc": _BANDIT | dict(gamma=0.8, reward_scale=0.2),
    "GaussianBandit-misc": _BANDIT | dict(total_steps=2**22, gamma=0.95, eps_end=0.02, reward_scale=0.05),
}
# fmt: on

# The clock is observed and the horizon is the task, though gymnax calls the end a truncation.
_FINITE_HORIZON = (
    "DiscountingChain-bsuite",
    "BernoulliBandit-misc",
    "GaussianBandit-misc",
    "MetaMaze-misc",
    "PointRobot-misc",
)
_FEWEST_UPDATES = 16


def default_preset(env_name: str) -> str:
    """No wide setting has yet matched the paper's score on Breakout."""
    return "paper" if env_name == "Breakout-MinAtar" else "fast"


def configure(task: Task, base: Config | str | None, overrides: Mapping[str, Any]) -> Config:
    """`base`, or the preset that it names, with `overrides`."""
    changes = parse_fields(overrides)
    if isinstance(base, Config):
        return base.replace(**changes)
    name = default_preset(task.name) if base is None else match_name(base, PRESET_NAMES, "preset")
    defaults: Settings = {field: FIELDS[field].default for field in FIELDS}
    settings = defaults | _settings(task, name, changes.get("algorithm")) | changes
    return Config(
        **settings | {field: value for field, value in _accommodate(settings).items() if field not in changes}
    )


def _settings(task: Task, name: str, algorithm: str | None) -> Settings:
    tuned = _TUNED.get(task.name, {}) if name == "fast" else {}
    natural = tuned.get("algorithm", "pqn" if task.is_discrete else "actor_critic")
    algorithm = algorithm or natural
    images = [leaf for leaf in jax.tree.leaves(task.raw_observation) if is_image(leaf.shape)]

    if algorithm == "dqn":
        settings = _DQN | ({"hidden_sizes": (128,)} if images else {})
    elif name == "paper":
        settings = _PAPER_IMAGES if images else _PAPER_VECTORS
    else:
        settings = {"recurrent": _RECURRENT, "actor_critic": _ACTOR_CRITIC}.get(
            algorithm, _FAST_IMAGES if images else _FAST_VECTORS
        )
    if any(leaf.dtype == jnp.uint8 for leaf in images):
        settings = settings | {"input_scale": 1 / 255}
    facts = {"algorithm": algorithm, "bootstrap_truncated": task.name not in _FINITE_HORIZON}
    return settings | (tuned if algorithm == natural else {}) | facts


def _accommodate(settings: Settings) -> Settings:
    """Values for the preset's own fields that leave room for whatever the user has changed."""
    rollout = settings["num_envs"] * settings["num_steps"]
    total_steps = parse_field("total_steps", settings["total_steps"])
    return {
        "total_steps": max(total_steps, min(_FEWEST_UPDATES * rollout, 10**14)),
        "learning_starts": min(settings["learning_starts"], total_steps // 10),
        "buffer_size": max(settings["buffer_size"], min(rollout, 2**30)),
    }
