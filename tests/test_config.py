import numpy as np
import pytest

from pqn import Config, ConfigError
from pqn.config import FIELDS
from tests.commands import python


@pytest.mark.parametrize("steps", ["1e7", "10_000_000", "10000000", " 1E7 ", 1e7, np.int64(10**7)])
def test_step_counts(steps):
    assert Config(total_steps=steps) == Config(total_steps=10**7)


@pytest.mark.parametrize("sizes", ["64,32", "[64, 32]", "64x32", ["64", "32"], np.array([64, 32])])
def test_widths(sizes):
    assert Config(hidden_sizes=sizes).hidden_sizes == (64, 32)


def test_names_and_choices_take_any_case():
    assert Config().replace(**{"Num-Envs": 8, "LAMBDA": 0.5, "norm": "Batch"}) == Config(
        num_envs=8, lambda_=0.5, norm="batch"
    )


@pytest.mark.parametrize("name", FIELDS)
@pytest.mark.parametrize("value", [float("nan"), -1, "nonsense"])
def test_every_field_refuses_nonsense_by_name(name, value):
    with pytest.raises(ConfigError, match=name):
        Config().replace(**{name: value})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"gama": 0.9}, "Did you mean 'gamma'"),
        ({"gamma": 1.01}, "gamma must be at least 0 and at most 1"),
        ({"lr": float("inf")}, "lr must be"),
        ({"reward_scale": 0}, "reward_scale must be above 0"),
        ({"num_envs": 1.5}, "num_envs must be a whole number"),
        ({"num_envs": True}, "num_envs must be a number"),
        ({"total_steps": "1e999999"}, "total_steps must be"),
        ({"total_steps": 100}, "less than one rollout"),
        ({"total_steps": 1e14, "num_envs": 1}, "gradient steps"),
        ({"env_shards": 3}, "must divide num_envs"),
        ({"lr": 1, "LR": 2}, "given twice"),
        ({"algorithm": "dqn", "buffer_size": 5}, "buffer_size is 5"),
    ],
)
def test_mistakes(changes, message):
    with pytest.raises(ConfigError, match=message):
        Config().replace(**changes)


def test_experiments_are_not_mistakes():
    config = Config(gamma=0, lr=1e30, max_grad_norm="inf", hidden_sizes=())
    assert (config.gamma, config.lr, config.max_grad_norm, config.hidden_sizes) == (0, 1e30, np.inf, ())


def test_importing_changes_nothing_global():
    python(
        "import sys, pqn, pqn.cli; assert 'jax' not in sys.modules\n"
        "import jax; before = dict(jax.config.values)\n"
        "pqn.train, pqn.stability, pqn.tabular\n"
        "assert not jax._src.xla_bridge.backends_are_initialized()\n"
        "assert not {'gymnax', 'triton', 'orbax.checkpoint'} & set(sys.modules)\n"
        "assert before.items() <= jax.config.values.items()"
    )


def test_making_an_environment_leaves_plotting_until_it_renders():
    python(
        "import sys, jax, pqn.envs\n"
        "task = pqn.envs.Task('Pong-misc')\n"
        "assert not {'seaborn', 'matplotlib.pyplot', 'pandas'} & set(sys.modules)\n"
        "image = task.env.render(task.reset(jax.random.key(0))[1], task.params)\n"
        "import matplotlib.pyplot, seaborn\n"
        "assert seaborn.__file__ and matplotlib.pyplot.__file__ and matplotlib.pyplot.gcf() is image.figure",
        MPLBACKEND="agg",
    )
