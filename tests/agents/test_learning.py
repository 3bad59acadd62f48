"""The default presets reach their scores, on seeds that were not used for tuning."""

import numpy as np
import pytest

from benchmarks.scores import train_case
from pqn.report.statistics import score

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("case", "seeds", "least"),
    [
        ("CartPole-v1", 16, 495),
        ("Acrobot-v1", 16, -90),
        ("cartpole-dqn", 5, 475),
        ("memory-20", 5, 0.95),
        ("hidden-velocities", 5, 450),
        ("Pendulum-v1", 5, -200),
        ("Catch-bsuite", 5, 0.98),
    ],
)
def test_mean_return(case, seeds, least):
    assert train_case(case, seeds).final_returns.mean() >= least


@pytest.mark.parametrize(("case", "solved"), [("DeepSea-bsuite", 0.9), ("MountainCar-v0", -130)])
def test_most_seeds_explore_their_way_to_the_goal(case, solved):
    assert np.median(train_case(case, 5).final_returns) > solved


def test_a_long_memory_chain_is_chance_without_recurrence():
    assert abs(train_case("memory-20-feed-forward", 1, eval_episodes=4000).final_returns[0]) < 0.06


def test_the_bandit_beats_win_stay_lose_shift():
    # It is on the better arm 90% of the time, after a first pull at even odds.
    win_stay_lose_shift = 0.5 + 99 * (0.9 * 0.9 + 0.1 * 0.1)
    mean, margin = score(train_case("BernoulliBandit-misc", 5).final_returns)
    assert mean - margin > win_stay_lose_shift


def test_memory_beats_feed_forward_in_the_maze():
    recurrent, plain = (score(train_case(case, 5).final_returns) for case in ("MetaMaze-misc", "metamaze-feed-forward"))
    assert recurrent.mean - recurrent.margin > plain.mean + plain.margin
