"""Every learner against the book's loop, and what all of them promise."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.random import threefry_2x32

from pqn import tabular
from pqn.rewrite.threefry import threefry
from pqn.td.ucb import upper_confidence_bounds
from tests.tabular.support import close, draw_table, endless_loop, plain_control, random_mdp

KEY = jax.random.key(0)
LEARNERS = {
    "monte_carlo": {"first_visit": True},
    "td0": {},
    "n_step_td": {"n": 3},
    "offline_lambda_return": {"lambda_": 0.5},
    "td_lambda": {"lambda_": 0.5},
    "sarsa": {"epsilon": 0.2},
    "q_learning": {"epsilon": 0.2},
    "double_q_learning": {"ucb": 1.0, "alpha_decay": 0.6},
    "expected_sarsa": {"temperature": 0.5},
    "n_step_sarsa": {"n": 3, "epsilon": 0.2},
    "sarsa_lambda": {"lambda_": 0.5, "epsilon": 0.2},
    "watkins_q_lambda": {"lambda_": 0.5, "epsilon": 0.2},
    "actor_critic": {"actor_alpha": 0.3},
}


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("sarsa", {}),
        ("q_learning", {"alpha_decay": 0.7}),
        ("expected_sarsa", {}),
        ("sarsa", {"double": True, "alpha_decay": 0.5}),
        ("q_learning", {"double": True}),
        ("expected_sarsa", {"double": True}),
        ("n_step_sarsa", {"n": 4, "alpha_decay": 0.5}),
        ("sarsa_lambda", {"lambda_": 0.8, "trace": "accumulating"}),
        ("sarsa_lambda", {"lambda_": 0.8, "trace": "replacing"}),
        ("watkins_q_lambda", {"lambda_": 0.8, "trace": "accumulating"}),
    ],
)
def test_control_follows_the_plain_loop(method, options):
    mdp, initial = random_mdp(1), np.random.default_rng(0).normal(size=(5, 3))
    settings = {"episodes": 40, "alpha": 0.3, "gamma": 0.9, "epsilon": 0.3, "max_steps": 7, **options}
    q, returns = plain_control(mdp, KEY, method, initial=initial, **settings)
    result = getattr(tabular, method)(mdp, KEY, initial=initial, **settings)
    assert 0 < result.truncated.sum() < 40
    close(result.q, q)
    close(result.returns, returns)


def test_online_prediction_follows_plain_loops():
    mdp, settings = tabular.random_walk(5), {"episodes": 10, "alpha": 0.2, "gamma": 0.9}
    episodes = tabular.sample_episodes(mdp, KEY, episodes=10)
    n_step, accumulating, replacing = np.zeros((3, 7))
    for episode in range(10):
        states, _, rewards, successors, *_ = episodes.steps(episode)
        for t, state in enumerate(states):
            terms = [*rewards[t : t + 3], n_step[successors[t : t + 3][-1]]]
            n_step[state] += 0.2 * (np.polyval(terms[::-1], 0.9) - n_step[state])
        for v, kept in ((accumulating, 1), (replacing, 0)):
            traces = np.zeros(7)
            for state, reward, successor in zip(states, rewards, successors, strict=True):
                traces *= 0.9 * 0.8
                traces[state] = kept * traces[state] + 1
                v += 0.2 * (reward + 0.9 * v[successor] - v[state]) * traces
    close(tabular.n_step_td(mdp, KEY, n=3, **settings).v, n_step)
    close(tabular.td_lambda(mdp, KEY, lambda_=0.8, **settings).v, accumulating)
    close(tabular.td_lambda(mdp, KEY, lambda_=0.8, trace="replacing", **settings).v, replacing)


@pytest.mark.slow
@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("name", LEARNERS)
def test_a_vmapped_run_is_the_run_alone(name, x64):
    learner, mdp = getattr(tabular, name), random_mdp(2)
    options = {"alpha": 0.2, "gamma": 0.9, **LEARNERS[name]}
    floats = {setting: value for setting, value in options.items() if isinstance(value, float)}

    def run(key, floats):
        return learner(mdp, key, episodes=8, max_steps=6, history=True, **options | floats)

    with jax.enable_x64(x64):
        keys, scales = jax.random.split(KEY, 3), np.array([1, 0.5, 0.25])
        together = jax.vmap(run)(keys, {setting: value * scales for setting, value in floats.items()})
        assert together[0].dtype == (np.float64 if x64 else np.float32)
        assert len(set(together.lengths.sum(-1).tolist())) > 1
        for i, scale in enumerate(scales):
            alone = run(keys[i], {setting: value * scale for setting, value in floats.items()})
            for batched, single in zip(together, alone, strict=True):
                close(np.asarray(batched[i], float), np.asarray(single, float), 1e-5)
            close(alone.history[-1], alone.v if hasattr(alone, "v") else alone.q, 1e-6)


def test_64_bit_mode_gives_64_bit_answers():
    walk = tabular.random_walk(5)
    single = tabular.td0(walk, KEY, episodes=5).v
    with jax.enable_x64():
        double = tabular.td0(walk, KEY, episodes=5).v
        episodes = tabular.sample_episodes(walk, KEY, episodes=20)
        close(tabular.batch_td(episodes), tabular.certainty_equivalence(episodes), 1e-12)
    assert double.dtype == np.float64
    close(double, single, 1e-6)


def test_repeat_gives_each_point_and_key_its_own_run_across_groups():
    cliff, sweep = tabular.cliff_walking(), {"alpha": [0.1, 0.5, 1.0], "epsilon": [0.0, 0.1, 0.3]}
    results = tabular.repeat(tabular.q_learning, cliff, KEY, runs=131, sweep=sweep, episodes=3)
    assert results.q.shape == (3, 3, 131, 48, 4)
    keys = jax.random.split(KEY, 131)
    for i, j, run in [(0, 0, 0), (1, 2, 57), (2, 0, 1), (2, 2, 130)]:
        alone = tabular.q_learning(cliff, keys[run], episodes=3, alpha=sweep["alpha"][i], epsilon=sweep["epsilon"][j])
        close(results.q[i, j, run], alone.q)
        close(results.lengths[i, j, run], alone.lengths, 0)


@pytest.mark.slow
def test_an_mdp_and_a_policy_pass_through_jit():
    mdp, policy = random_mdp(3), np.random.default_rng(0).dirichlet(np.ones(3), 5)
    learn = functools.partial(tabular.td0, episodes=20_000, alpha=1, alpha_decay=0.7, gamma=0.8)
    v = jax.jit(learn)(mdp, jax.random.PRNGKey(0), policy=policy).v
    close(v, tabular.policy_evaluation(mdp, 0.8, policy), 0.1)


@pytest.mark.slow
@pytest.mark.parametrize("exploration", [{"epsilon": 1.0}, {"temperature": 2.0}, {"ucb": 100.0}])
def test_q_learning_with_decaying_steps_approaches_q_star(exploration):
    mdp = random_mdp(4)
    q = tabular.q_learning(mdp, KEY, episodes=100_000, alpha=1, alpha_decay=0.8, gamma=0.8, **exploration).q
    close(q, tabular.value_iteration(mdp, 0.8), 0.06)


def test_an_endless_episode_is_cut_reported_and_bootstrapped():
    result = tabular.q_learning(endless_loop(), KEY, episodes=100, alpha=0.5, gamma=0.9, max_steps=5)
    assert result.truncated.all()
    assert (result.lengths == 5).all()
    assert (result.returns == 5).all()
    close(result.q, 10)


def test_ending_on_the_last_allowed_step_is_no_cut():
    assert not tabular.td0(tabular.chain(3), KEY, episodes=2, max_steps=3).truncated.any()
    assert tabular.td0(tabular.chain(4), KEY, episodes=2, max_steps=3).truncated.all()


def bandit(rewards, **options):
    transitions = np.zeros((2, len(rewards), 2))
    transitions[0, :, 1] = 1
    return tabular.MDP(transitions, [rewards, rewards], [False, True], [1, 0], **options)


@pytest.mark.parametrize(
    ("exploration", "shares"),
    [
        ({"epsilon": 0.3}, [0.45, 0.1, 0.45, 0]),
        ({"temperature": 0.5}, np.array([np.e**2, 1, np.e**2, 0]) / (2 * np.e**2 + 1)),
    ],
)
def test_exploration_shares_ties_and_keeps_to_allowed_actions(exploration, shares):
    mdp = bandit([0, 1, 2, 3], allowed=[[1, 1, 1, 0]] * 2)
    result = tabular.q_learning(mdp, KEY, episodes=40_000, alpha=0, initial=[[1, 0, 1, 9]] * 2, **exploration)
    close(np.bincount(np.asarray(result.returns, int), minlength=4) / 40_000, shares, 0.01)
    assert result.q[0, 3] == -np.inf


def test_ucb_tries_every_action_and_then_follows_its_bound():
    rewards = np.array([0.0, 1.0, 2.0])
    actions = np.asarray(tabular.q_learning(bandit(rewards), KEY, episodes=60, alpha=1, ucb=2).returns, int)
    assert sorted(actions[:3]) == [0, 1, 2]
    for t in range(3, 60):
        assert actions[t] == np.argmax(rewards + 2 * np.sqrt(np.log(t) / np.bincount(actions[:t])))
    assert (upper_confidence_bounds(jnp.zeros(2), jnp.zeros(2), 0) == np.inf).all()


def test_random_rewards_have_their_mean_and_deviation():
    returns = tabular.td0(bandit([3.0], reward_std=2), KEY, episodes=40_000).returns
    close([returns.mean(), returns.std()], [3, 2], 0.015)


def test_actor_critic_follows_the_plain_loop():
    mdp, theta, v = random_mdp(5), np.zeros((5, 3)), np.zeros(5)
    draws = draw_table(KEY, 20, 9)
    for e in range(20):
        s = np.searchsorted(mdp.start.cumsum(), draws.start[e, 0])
        for t in range(9):
            pi = np.exp(theta[s]) / np.exp(theta[s]).sum()
            a = np.searchsorted(pi.cumsum(), draws.action[e, t])
            s2 = np.searchsorted(mdp.transitions[s, a].cumsum(), draws.outcome[e, t])
            error = mdp.rewards[s, a, s2] + 0.9 * v[s2] - v[s]
            v[s] += 0.2 * error
            theta[s] += 0.3 * 0.9**t * error * (np.eye(3)[a] - pi)
            if mdp.terminal[s := s2]:
                break
    result = tabular.actor_critic(mdp, KEY, episodes=20, max_steps=9, alpha=0.2, actor_alpha=0.3, gamma=0.9)
    close(result.v, v)
    close(result.policy, np.exp(theta) / np.exp(theta).sum(-1, keepdims=True))


@pytest.mark.slow
def test_actor_critic_learns_the_best_allowed_action():
    policy = tabular.actor_critic(bandit([0, 1, 5], allowed=[[1, 1, 0]] * 2), KEY, episodes=2000).policy[0]
    assert policy[1] > 0.95
    assert policy[2] == 0


def test_the_hash_is_jaxs():
    seed, counters = jax.random.bits(KEY, (2,), jnp.uint32), jax.random.bits(KEY, (2, 100), jnp.uint32)
    np.testing.assert_array_equal(threefry(seed, *counters), threefry_2x32(seed, counters))
