import numpy as np
import pytest
from reference import distance, exact_optimum, exact_pairs, sweep

import fastdp
from fastdp import GridWorldMDP, TabularMDP

UNIFORM = np.full((25, 4), 0.25)


def test_the_grid():
    grid = GridWorldMDP()
    assert (grid.nS, grid.nA, grid.gamma) == (25, 4, 0.99)

    def outcomes(state, action):
        return sorted((round(p, 12), *rest) for p, *rest in grid.P[state][action])

    assert outcomes(1, 1) == [(0.05, 0, -1, False), (0.05, 2, -1, False), (0.9, 6, -10, False)]
    assert outcomes(23, 3) == [(0.05, 18, -10, False), (0.05, 23, -1, False), (0.9, 24, 10, True)]
    assert outcomes(0, 0) == [(0.05, 1, -1, False), (0.95, 0, -1, False)]
    assert GridWorldMDP(3, traps=[(0, 1)]).P == GridWorldMDP(3, traps={1}).P != GridWorldMDP(3, traps=[]).P
    assert GridWorldMDP(3, traps=np.arange(9) == 4).P == GridWorldMDP(3).P


@pytest.mark.parametrize("solver", [fastdp.value_iteration, fastdp.policy_iteration])
def test_solvers_reach_the_optimum(solver):
    grid = GridWorldMDP(4, 0.9)
    values, policy, _ = solver(grid)
    assert (
        distance(values, exact_optimum(exact_pairs([list(state.values()) for state in grid.P.values()]), 0.9)) <= 1e-6
    )
    np.testing.assert_allclose(fastdp.policy_evaluation(grid, policy), values, atol=2e-6)
    assert (policy == fastdp.extract_greedy_policy(grid, values)).all()
    assert policy[15].tolist() == [1, 0, 0, 0]


def test_a_cap_warns_and_returns_that_sweep():
    grid, best, followed = GridWorldMDP(), np.zeros(25), np.zeros(25)
    for sweeps in 1, 2, 3:
        best, followed = sweep(grid.P, 0.99, best, range(25)), sweep(grid.P, 0.99, followed, range(25), UNIFORM)
        with pytest.warns(RuntimeWarning, match="max_iter"):
            values, _, count = fastdp.value_iteration(grid, max_iter=sweeps)
        assert (values, count) == (pytest.approx(best), sweeps)
        with pytest.warns(RuntimeWarning, match="max_iter"):
            assert fastdp.policy_evaluation(grid, UNIFORM, max_iter=sweeps) == pytest.approx(followed)
    with pytest.warns(RuntimeWarning, match="max_iter"):
        assert fastdp.policy_iteration(grid, max_iter=1)[0] == pytest.approx(fastdp.policy_evaluation(grid, UNIFORM))


def test_a_capped_sweep_is_not_extrapolated():
    mdp = TabularMDP(1, 1, 0.5)
    mdp.P[0][0].append((1, 0, 1, False))
    with pytest.warns(RuntimeWarning):
        assert fastdp.value_iteration(mdp, max_iter=2)[0].tolist() == [1.5]


def test_the_table_is_read_afresh_and_absent_weight_is_spread(capsys):
    mdp = TabularMDP(2, 3, gamma=0.5)
    assert fastdp.value_iteration(mdp)[0].tolist() == fastdp.policy_iteration(mdp)[0].tolist() == [0, 0]
    mdp.P[0][1], mdp.P[0][2] = [(1, 1, 4, True)], [(1, 1, 8, False)]
    assert fastdp.solve(mdp).value(0) == 8
    for weights, value in ([1, 0, 0], 6), ([0.2, 0.6, 0.2], 5):
        assert fastdp.policy_evaluation(mdp, [weights, [0, 0, 0]], verbose=True, tol=1e-30)[0] == pytest.approx(value)
    assert "iteration 1:" in capsys.readouterr().out
