"""Finite horizons, logit choice, and what is asked of a given policy."""

from fractions import Fraction

import gymnasium
import numpy as np
import pandas
import pytest
import reference as exact
from scipy import sparse
from scipy.special import logsumexp, softmax

import fastdp
from fastdp import MDP, ModelError, markov_chain, simulate, solve, solve_horizon, stationary_distribution
from fastdp.problems import grid_world


def test_horizons_against_exact_induction():
    for seed in range(300):
        rng = np.random.default_rng(seed)
        table, discount, sign = exact.random_table(rng), [1.0, 0.9, 0.0][seed % 3], -1 if seed % 2 else 1
        terminal, model = rng.normal(size=len(table)), exact.exact_pairs(table, sign)
        mdp = MDP.from_table(table, discount=discount, minimize=sign < 0)
        solution, values = solve_horizon(mdp, 4, sign * terminal), list(map(Fraction, terminal))
        for stage in (3, 2, 1, 0):
            q = [exact.exact_q(actions, values, discount) for actions in model]
            values = [max(one.values(), default=0) for one in q]
            assert exact.distance(sign * solution.values[stage], values) <= solution.error_bound
            assert all(
                best - one.get(a, 0) <= 4 * solution.error_bound
                for best, one, a in zip(values, q, solution.policy[stage], strict=True)
            )
        first = solve_horizon(mdp, 4, sign * terminal, first_only=True)
        assert (first.values == solution.values[:1]).all() and (first.policy == solution.policy[:1]).all()


@pytest.mark.parametrize("discount", [1.0, 0.99, 0.0])
def test_a_long_horizon_coasts_within_its_bound(discount, monkeypatch):
    monkeypatch.setattr("fastdp.solvers.horizon.BATCH_WORK", 1)
    for seed in range(40):
        table = exact.random_table(np.random.default_rng(seed))
        mdp, model, values = MDP.from_table(table, discount=discount), exact.exact_pairs(table), [0] * len(table)
        solution, first = solve_horizon(mdp, 70), solve_horizon(mdp, 70, first_only=True)
        for stage in reversed(range(70)):
            best = (max(exact.exact_q(actions, values, discount).values(), default=Fraction(0)) for actions in model)
            values = [Fraction(round(value * 2**300), 2**300) for value in best]
            assert exact.distance(solution.values[stage], values) <= solution.error_bound
        assert (
            exact.distance(first.values[0], values) <= first.error_bound and (first.policy == solution.policy[:1]).all()
        )


def test_a_model_for_each_stage():
    base = grid_world(90, 1)
    stages = [base.replace(rewards=np.random.default_rng(stage // 2).random((8100, 4))) for stage in range(5)]
    values = np.zeros(8100)
    for mdp in stages[::-1]:
        values, policy = fastdp.backup(mdp, values)
    for solution in (solve_horizon(stages), solve_horizon(lambda stage: stages[stage].replace(), 5, first_only=True)):
        assert (solution.values[0] == values).all() and (solution.policy[0] == policy).all()
    assert solve_horizon(base, 0).values.shape == (1, 8100)
    with pytest.raises(ModelError, match="same states"):
        solve_horizon([base, grid_world(3)])


def test_an_infinite_terminal_value_forbids_ending_there():
    P = [[[(1, 0, 1, 0)], [(1, 1, 0, 0)]], [[(1, 0, 5, 0)], [(1, 1, 0, 0)]], [[(1, 2, 9, 0)]]]
    solution = solve_horizon(MDP.from_table(P), 2, [-np.inf, 0, -np.inf])
    assert solution.values[0].tolist() == [1, 5, -np.inf] and solution.policy[:, 0].tolist() == [0, 1]


def newton(P, rewards, discount, scale):
    values = np.zeros(len(rewards))
    for _ in range(50):
        q = (rewards + discount * P @ values) / scale
        chances = softmax(q, axis=1)
        values += np.linalg.solve(
            np.eye(len(values)) - discount * np.einsum("sa,sat->st", chances, P), scale * logsumexp(q, axis=1) - values
        )
    return values, chances


def bus_engine(n=175):
    keep = np.zeros((n, n))
    for step, chance in enumerate([0.0937, 0.4475, 0.4459, 0.0127, 0.0002]):
        np.add.at(keep, (np.arange(n), np.minimum(np.arange(n) + step, n - 1)), chance)
    return np.stack([keep, np.tile(keep[0], (n, 1))], axis=1), np.column_stack(
        [-0.001 * 2.45569 * np.arange(n), np.full(n, -11.7257)]
    )


@pytest.mark.parametrize(
    ("method", "discount"),
    [("auto", 0.9999), ("policy_iteration", 0.9999), ("value_iteration", 0.9), ("modified_policy_iteration", 0.9)],
)
@pytest.mark.parametrize("scale", [1e-3, 1, 100])
def test_the_bus_engine_matches_a_dense_newton_solve(method, discount, scale):
    P, rewards = bus_engine()
    values, chances = newton(P, rewards, discount, scale)
    solution = solve(MDP.from_arrays(P, -rewards, discount=discount, minimize=True), logit_scale=scale, method=method)
    assert np.abs(solution.values + values).max() <= solution.error_bound + 1e-11 * np.abs(values).max()
    assert solution.probabilities == pytest.approx(chances, abs=1e-5 / scale)


def test_logit_choice_does_not_overflow():
    P = [[[(1, 0, 1e6, False)], [(1, 0, 1e6, False)], [(1, 1, -1e300, False)], []], []]
    solution = solve(MDP.from_table(P, discount=0.5), logit_scale=1e-3, tol=0)
    assert solution.value(0) == pytest.approx(2e6 + 2e-3 * np.log(2), abs=1e-8) and solution.error_bound < 1e-8
    assert solution.probabilities.tolist() == [[0.5, 0.5, 0, 0], [0, 0, 0, 0]]
    with pytest.raises(ModelError, match="below 1"):
        solve(MDP.from_table(P), logit_scale=1)


def test_stationary_distributions_against_exact_gains():
    for seed in range(300):
        table = [
            [[(p, to, 0, False) for p, to, _, _ in one] for one in row]
            for row in exact.random_cyclic_table(np.random.default_rng(seed))
        ]
        mdp, n = MDP.from_table(table), len(table)
        policy = [next((a for a, one in enumerate(row) if one), -1) for row in table]
        rows = [
            actions.get(a, (0, {s: 1}))[1]
            for s, (actions, a) in enumerate(zip(exact.exact_pairs(table), policy, strict=True))
        ]
        shares = [
            float(exact.exact_gains([{0: (int(s == there), row)} for s, row in enumerate(rows)], [0] * n)[0])
            for there in range(n)
        ]
        assert stationary_distribution(mdp, policy, start=0) == pytest.approx(shares, rel=1e-9, abs=0)
        assert markov_chain(mdp, policy).toarray() == pytest.approx(
            np.array([[float(row.get(s, 0)) for s in range(n)] for row in rows])
        )


@pytest.mark.parametrize("side", [15, 70])
def test_a_larger_stationary_distribution(side):
    walk = np.diag(np.full(side - 1, 0.45), 1) + np.diag(np.full(side - 1, 0.55), -1)
    walk[0, 0], walk[-1, -1] = 0.55, 0.45
    walk = sparse.csr_array(walk)
    mdp = MDP.from_arrays(
        [sparse.kron(walk, np.eye(side), "csr"), sparse.kron(np.eye(side), walk, "csr")], np.zeros(side**2)
    )
    one = (0.45 / 0.55) ** np.arange(side)
    assert (
        np.abs(
            stationary_distribution(mdp, np.full((side**2, 2), 0.5)) - np.outer(one, one).ravel() / one.sum() ** 2
        ).sum()
        < 1e-8
    )
    with pytest.raises(ModelError, match="start="):
        stationary_distribution(mdp, np.zeros(side**2))


def test_an_episode_rests_where_it_ends():
    lake = MDP.from_gymnasium(gymnasium.make("FrozenLake-v1"))
    policy = solve(lake)
    assert stationary_distribution(lake, policy, 0)[15] == pytest.approx(14 / 17)
    assert markov_chain(lake, policy).sum(axis=1) == pytest.approx(1)
    onward = MDP.from_table([[[(1, 1, 0, True)]], [[(1, 0, 0, False)]]])
    assert stationary_distribution(onward, [0, 0]).tolist() == [0, 1] and markov_chain(onward, [0, 0]).sum() == 1


@pytest.mark.parametrize("seed", range(20))
def test_simulation_agrees_with_evaluation(seed):
    table = exact.random_cyclic_table(np.random.default_rng(seed))
    mdp = MDP.from_table(table, discount=0.8, minimize=seed % 2)
    policy = solve(mdp, logit_scale=1 if seed % 3 else None)
    played, values = (
        simulate(mdp, policy, np.full(len(table), 1 / len(table)), 20_000, seed=seed),
        fastdp.evaluate(mdp, policy).values,
    )
    assert (
        abs(played.mean - values.mean())
        <= 5 * played.standard_error + 1e-5 * np.abs(mdp.storage.rewards).max(initial=0)
        and not played.truncated
    )


def test_trajectories_are_the_episodes():
    mdp, policy = grid_world(4, 0.9), np.full((16, 4), 0.25)
    played, table = simulate(mdp, policy, 0, 5000, 30, seed=1, trajectories=True), mdp.to_table()
    assert (played.returns == simulate(mdp, policy, 0, 5000, 30, seed=1, threads=1).returns).all()
    assert played.truncated == sum(one.states[-1] != 15 for one in played.trajectories) > 0
    for total, (states, actions, rewards) in zip(played.returns, played.trajectories[:200], strict=False):
        assert total == pytest.approx(rewards @ 0.9 ** np.arange(len(rewards)))
        assert all(
            (to, r) in [one[1:3] for one in table[s][a]]
            for s, a, r, to in zip(states, actions, rewards, states[1:], strict=False)
        )


def test_a_horizon_is_followed_stage_by_stage():
    mdp = MDP.from_table([[[(1, 0, 1, False)], [(1, 0, 3, True)]]])
    played = simulate(mdp, solve_horizon(mdp, 4), episodes=2, trajectories=True)
    assert (played.mean, played.truncated, played.trajectories[0].actions) == (6, 0, [0, 0, 0, 1])
    assert simulate(mdp, [0], episodes=2).truncated == 2
    assert simulate(MDP.from_table([[[(1, 1, 2, False)]], [[(1, 1, 0, False)]]]), [0, 0]).lengths.max() == 1


@pytest.mark.parametrize("depth", [3, 120])
def test_a_chain_that_lingers_in_many_wells(depth):
    """Metropolis moves on a ring with chords, so that the shares are proportional to exp(-energy)."""
    rng, n = np.random.default_rng(0), 6000
    energy, ring = depth * np.abs(np.sin(np.arange(n) / 9)) + rng.random(n), np.arange(n)
    ends = np.hstack([[ring, np.roll(ring, 1)], [ring, np.roll(ring, 2)], rng.permutation(n)[:1200].reshape(2, -1)])
    here, there = np.hstack([ends, ends[::-1]])
    moves = sparse.csr_array((np.exp(np.minimum(energy[here] - energy[there], 0)) / 6, (here, there)))
    mdp = MDP.from_arrays([moves + sparse.diags_array(1 - moves.sum(axis=1))], energy)
    shares = np.exp(-energy) / np.exp(-energy).sum()
    assert fastdp.stationary_distribution(mdp, np.zeros(n)) == pytest.approx(shares, rel=1e-6, abs=1e-12)


def test_the_average_reward_of_a_policy():
    mdp = MDP.from_arrays([[[0, 1], [1, 0]], [[1, 0], [0, 1]]], [[0, 1], [4, 0]], "ass")
    assert fastdp.solve_average(mdp, policy=[1, 1]).gain == pytest.approx([1, 0], abs=1e-6)
    assert fastdp.solve_average(mdp, policy=np.full((2, 2), 0.5)).gain == pytest.approx([1.25, 1.25])
    assert fastdp.solve_average(mdp, policy=pandas.Series({1: 0, 0: 1})).gain == pytest.approx([1, 1])


def two_wells(side):
    """Metropolis moves on a plane with two valleys of unequal depth."""
    cells = np.arange(side * side).reshape(side, side)
    x, y = np.divmod(cells.ravel(), side)
    energy = 40 * np.abs(np.sin(2 * np.pi * (x / side - 0.25))) + x / side + y / 9
    ends = np.hstack([[cells[1:].ravel(), cells[:-1].ravel()], [cells[:, 1:].ravel(), cells[:, :-1].ravel()]])
    here, there = np.hstack([ends, ends[::-1]])
    moves = sparse.csr_array((np.exp(np.minimum(energy[here] - energy[there], 0)) / 5, (here, there)))
    return moves + sparse.diags_array(1 - moves.sum(axis=1)), np.exp(-energy) / np.exp(-energy).sum()


def test_a_plane_with_two_wells_is_eliminated_in_full(monkeypatch):
    moves, shares = two_wells(110)
    monkeypatch.setattr("fastdp.solvers.visits.reduced_visits", None)
    found = fastdp.stationary_distribution(MDP.from_arrays([moves], shares), np.zeros(len(shares)))
    assert found == pytest.approx(shares, rel=1e-6, abs=1e-12)


def test_logit_choice_along_a_corridor_takes_few_steps():
    n = 2000
    ahead = sparse.csr_array((np.ones(n), (range(n), np.minimum(np.arange(n) + 1, n - 1))))
    rewards = np.where(np.arange(n)[:, None] == n - 1, 0.0, [-1.0, -1.1])
    mdp = MDP.from_arrays([sparse.eye_array(n, format="csr"), ahead], rewards, discount=0.9999)
    solution = fastdp.solve(mdp, logit_scale=0.05)
    q = rewards + 0.9999 * np.column_stack([solution.values, ahead @ solution.values])
    assert solution.iterations < 20
    assert 0.05 * np.logaddexp(*q.T / 0.05) == pytest.approx(solution.values, abs=1e-8)


def test_parts_that_mix_fast_and_seldom_meet():
    half, rng = 600, np.random.default_rng(0)
    shuffles = [sparse.eye_array(half, format="csr")[rng.permutation(half)] for _ in range(8)]
    moves = sparse.block_diag([sum(shuffles) / 8] * 2, "lil")
    moves[0, half], moves[half, 0] = 1e-18, 3e-18
    found = fastdp.stationary_distribution(MDP.from_arrays([moves.tocsr()], np.zeros(2 * half)), np.zeros(2 * half))
    assert found == pytest.approx(np.repeat([0.75, 0.25], half) / half)


def line(up):
    down = up[::-1]
    return MDP.from_arrays([sparse.diags_array([down[1:], 1 - up - down, up[:-1]], offsets=[-1, 0, 1])], up)


def test_wells_beyond_floats_are_refused():
    def wells(n):
        return line(np.where(np.arange(n) % (n // 2) < n // 4, 1 / 4, 1 / 16) * (np.arange(n) < n - 1))

    assert fastdp.stationary_distribution(wells(1600), np.zeros(1600))[:800].sum() == pytest.approx(0.5)
    with pytest.raises(ModelError, match="float64 cannot weigh"):
        fastdp.stationary_distribution(wells(2400), np.zeros(2400))
    trap = line(np.repeat([0, 1 / 4, 1 / 8, 0], [1, 1050, 1049, 1]))
    with pytest.raises(ModelError, match="float64 cannot weigh"):
        fastdp.stationary_distribution(trap, np.zeros(2101), start=1050)


def test_shares_may_underflow_where_nothing_lingers():
    found = fastdp.stationary_distribution(line(np.repeat([1 / 4, 1 / 8, 0], [3000, 2999, 1])), np.zeros(6000))
    assert found[3000:3010] == pytest.approx(0.25 * 0.5 ** np.arange(10))
