"""The options of `solve`, the meaning of the named methods, and the result."""

import io
import sys
import types

import numpy as np
import pytest
from reference import sweep

import fastdp
from fastdp import MDP, ModelError, NotConvergedError
from fastdp.operators import stored
from fastdp.solvers import progress
from fastdp.solvers.task import METHODS

GRID = fastdp.problems.grid_world(6, 0.9)
TABLE = GRID.to_table()


def test_value_iteration_is_synchronous_from_zeros():
    history = fastdp.solve(GRID, method="value_iteration", keep_values=True).history
    assert not history.values[0].any()
    for old, new, change in zip(history.values, history.values[1:], history.change, strict=False):
        np.testing.assert_allclose(new, sweep(TABLE, 0.9, old), atol=1e-12)
        assert change == np.abs(new - old).max()


@pytest.mark.parametrize("longest_call", [stored.LONGEST_CALL, 50])
def test_gauss_seidel_follows_the_order(longest_call, monkeypatch):
    monkeypatch.setattr(stored, "LONGEST_CALL", longest_call)
    order = np.random.default_rng(0).permutation(36)
    values = fastdp.solve(GRID, method="gauss_seidel", order=order, initial=order, keep_values=True).history.values
    assert (values[0] == order).all()
    np.testing.assert_allclose(values[1:], [sweep(TABLE, 0.9, old, order) for old in values[:-1]], atol=1e-12)


@pytest.mark.parametrize(
    "mdp", [GRID, MDP.from_arrays(np.full((3, 2, 3), 1 / 3), [[1, 0], [0, 2], [3, 1]], discount=0.9)]
)
def test_policy_iteration_evaluates_each_greedy_policy(mdp):
    values = fastdp.solve(mdp, method="policy_iteration", keep_values=True).history.values
    for old, new in zip(values, values[1:], strict=False):  # noqa: RUF007
        np.testing.assert_allclose(new, fastdp.evaluate(mdp, fastdp.backup(mdp, old)[1]).values, atol=2e-6)


@pytest.mark.parametrize("method", METHODS)
def test_history_and_warm_start(method):
    cold = fastdp.solve(GRID, method=method, keep_values=True)
    history = cold.history
    assert history.values.shape == (cold.iterations + 1, 36)
    assert (
        len(history.change) == len(history.error_bound) == len(history.seconds) == len(history.step) == cold.iterations
    )
    assert history.error_bound[-1] == cold.error_bound
    assert (np.diff(history.seconds) >= 0).all()
    np.testing.assert_allclose(history.change, np.abs(np.diff(history.values, axis=0)).max(axis=1), atol=1e-12)
    assert cold.method.startswith(method)
    assert fastdp.solve(GRID, method=method, initial=cold).iterations == 1


@pytest.mark.parametrize("method", METHODS)
def test_caps(method):
    mdp = fastdp.problems.grid_world(30, 0.999)
    for cap, message in ({"max_iterations": 2}, "2 iterations"), ({"seconds": 0}, "0 seconds"):
        with pytest.raises(NotConvergedError, match=message) as caught:
            fastdp.solve(mdp, method=method, **cap)
        assert (
            np.abs(caught.value.solution.values - fastdp.solve(mdp).values).max() <= caught.value.solution.error_bound
        )


@pytest.mark.parametrize("method", METHODS)
def test_large_runs_repeat_and_agree_across_threads(method):
    mdp = fastdp.problems.grid_world(90, 0.95)
    first, again, serial = (fastdp.solve(mdp, method=method, threads=threads) for threads in (2, 2, 1))
    assert (first.values == again.values).all()
    assert (first.policy == again.policy).all()
    assert np.abs(first.values - serial.values).max() <= first.error_bound + serial.error_bound


@pytest.mark.parametrize("method", METHODS)
def test_ties_go_to_the_lowest_action(method):
    solution = fastdp.solve(
        MDP.from_arrays([[[1], [1], [1], [1]]], [[0.2, 0.3, 0.1 + 0.2, 0.3]]), method=method, discount=0.5
    )
    assert (solution.action(0), solution.optimal_actions(0)) == (1, [1, 2, 3])


def test_costs_are_reported_as_costs():
    costs = [
        [[(p, j, -r, done) for p, j, r, done in outcomes] for outcomes in state.values()] for state in TABLE.values()
    ]
    low = fastdp.solve(MDP.from_table(costs, discount=0.9, minimize=True), keep_values=True)
    high = fastdp.solve(GRID, keep_values=True)
    assert (low.values == -high.values).all()
    assert (low.q_values() == -high.q_values()).all()
    assert (low.history.values == -high.history.values).all()
    assert low.q_values(35).tolist() == [np.inf] * 4


def test_q_values_and_frame():
    solution = fastdp.solve(GRID)
    q = solution.q_values()
    for action in range(4):
        np.testing.assert_allclose(
            q[:35, action], sweep(TABLE, 0.9, solution.values, policy=np.eye(4)[[action] * 36])[:35]
        )
    assert (solution.q_values(7) == q[7]).all()
    assert solution.to_frame().loc[7].tolist() == [7, solution.value(7), solution.action(7)]
    with pytest.raises(ModelError, match="no state -1"):
        solution.value(-1)


def test_policy_forms():
    solution = fastdp.solve(GRID)
    table = np.eye(4)[solution.policy]
    for policy in (
        solution,
        solution.policy,
        table,
        solution.action,
        table.__getitem__,
        dict(enumerate(solution.policy[:35])),
    ):
        np.testing.assert_allclose(fastdp.evaluate(GRID, policy).values, solution.values, atol=2e-6)
    mixed, values = np.random.default_rng(0).dirichlet(np.ones(4), 36), np.arange(36.0)
    new, likeliest = fastdp.backup(GRID, values, mixed)
    np.testing.assert_allclose(new, sweep(TABLE, 0.9, values, policy=mixed))
    assert likeliest.tolist() == [*mixed.argmax(axis=1)[:35], -1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fastdp.solve(GRID, method="vi"), "value_iteration"),
        (lambda: fastdp.solve(GRID, tol=-1), "tol"),
        (lambda: fastdp.solve(GRID, rtol=np.nan), "rtol"),
        (lambda: fastdp.solve(GRID, threads=0), "threads"),
        (lambda: fastdp.solve(GRID, max_iterations=1.5), "whole"),
        (lambda: fastdp.solve(GRID, initial=[0]), "shape"),
        (lambda: fastdp.solve(GRID, initial=[np.nan] * 36), "finite"),
        (lambda: fastdp.solve(GRID, order=[0] * 36), "exactly once"),
        (lambda: fastdp.solve(GRID, method="value_iteration", order=range(36)), "gauss_seidel"),
        (lambda: fastdp.evaluate(GRID, [4] * 36), "state 0, action 4"),
        (lambda: fastdp.evaluate(GRID, np.full((36, 4), 0.3)), "sum to 1.2"),
        (lambda: fastdp.evaluate(GRID, [[2, -1, 0, 0]] * 36), "state 0, action 1"),
        (lambda: fastdp.evaluate(MDP.from_pairs([0], [1], [[1]], [0], discount=0), [[0.5, 0.5]]), "action 0.*absent"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("where", "wanted", "shown"),
    [
        ("terminal", None, True),
        ("notebook", None, True),
        ("pipe", None, False),
        ("terminal", False, False),
        ("pipe", True, True),
    ],
)
def test_progress_bar(where, wanted, shown, monkeypatch):
    stream = type("Stream", (io.StringIO,), {"isatty": lambda _: where == "terminal"})()
    shell = types.SimpleNamespace(kernel=None) if where == "notebook" else None
    monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "DELAY", 0)
    fastdp.solve(GRID, progress=wanted)
    assert ("solving" in stream.getvalue()) == shown


def test_a_policy_function_may_reuse_its_array_and_mix_its_forms():
    table, row = np.random.default_rng(0).dirichlet(np.ones(4), 36), np.zeros(4)
    table[::2] = [0, 1, 0, 0]

    def policy(state):
        row[:] = table[state]
        return row if state % 2 else 1

    assert (fastdp.evaluate(GRID, policy).values == fastdp.evaluate(GRID, table).values).all()
    with pytest.raises(ModelError, match="state 1: the policy gives nothing"):
        fastdp.evaluate(GRID, {0: 1})


@pytest.mark.parametrize("method", ["auto", "value_iteration", "policy_iteration"])
@pytest.mark.parametrize(("lowest", "aversion"), [(0, 1), (1e-6, 5), (1e-6, 10)])
def test_a_huge_value_does_not_drown_the_small_ones(lowest, aversion, method):
    capital = np.linspace(lowest, 2, 50)
    eaten = capital[:, None] ** 0.65 - capital
    some = np.maximum(eaten, 1e-9)
    utility = np.log(some) if aversion == 1 else some ** (1 - aversion) / (1 - aversion)
    rewards, truth = np.where(eaten > 0, utility, -np.inf if lowest else -1e20), np.zeros(50)
    for _ in range(3000):
        truth = (rewards + 0.95 * truth).max(axis=1)
    mdp = fastdp.MDP.from_arrays(np.tile(np.eye(50), (50, 1, 1)), rewards, "sas", discount=0.95)
    solution = fastdp.solve(mdp, method=method)
    assert solution.values == pytest.approx(truth, rel=1e-8, abs=2e-6)
    assert (solution.policy[1:] == (rewards + 0.95 * truth).argmax(axis=1)[1:]).all()
    assert fastdp.evaluate(mdp, solution).values == pytest.approx(truth, rel=1e-8, abs=2e-6)
    assert fastdp.solve(mdp, logit_scale=1e-4).values == pytest.approx(truth, rel=1e-8, abs=0.01)
