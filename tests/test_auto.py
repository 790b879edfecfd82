"""Each path of the default strategy, forced on small models and met on larger ones."""

import sys
from pathlib import Path

import numpy as np
import pytest
from reference import distance, exact_optimum, exact_pairs, exact_values, random_table, sparse_optimum
from scipy import sparse
from scipy.sparse import csgraph, linalg

import fastdp
from fastdp import MDP
from fastdp.kernels import jit
from fastdp.operators import factors, ordering, stored
from fastdp.solvers import auto, linear

sys.path.insert(0, str(Path(__file__).parents[1] / "bench"))
import families


def one_block(ptr, successors):
    return np.arange(len(ptr) - 1, dtype=np.uint32), np.array([[0, len(ptr) - 1]], np.uint32)


NO_HEAD_START = [(auto, "CALL_WORK", 0)]
SOLVING = [*NO_HEAD_START, (linear.Evaluator, "too_slow", lambda *_: True), (auto, "SHORT_SIGHTED", 0)]
UNORDERED = [*SOLVING, (auto, "has_goal", lambda *_: False)]
ORDERED = [*SOLVING, (auto, "has_goal", lambda *_: True), (auto, "FEW_STATES", 0)]
NO_FACTORS = (stored.StoredOperator, "preconditioner", lambda *_: None)
PATHS = {
    "backups": ("backup", [(auto, "CALL_WORK", 10**9)]),
    "sweeps": ("sweeps", [*NO_HEAD_START, (linear, "FIRST_GUESS", 10**9)]),
    "elimination": ("elimination", UNORDERED),
    "plain krylov": ("krylov", [*UNORDERED, NO_FACTORS]),
    "rough factors": (
        "krylov",
        [
            *UNORDERED,
            (factors, "SPARE", 0),
            (factors, "FILL", 0.03),
            (factors, "TOLERANCE", 1e5),
            (factors, "components", one_block),
        ],
    ),
    "krylov stalls": (
        "sweeps",
        [*UNORDERED, NO_FACTORS, (linear, "_bicgstab", lambda _, __, b, *___: (b * np.nan, False, 1))],
    ),
    "ordered sweeps": ("ordered sweeps", ORDERED),
    "ordered": ("ordered elimination", [*ORDERED, (auto, "SHALLOW_WORK", 0), (auto, "LATE", 0)]),
    "second opinion": ("ordered sweeps", [*UNORDERED, (auto, "RESORT", 1)]),
    "sorted by value": ("ordered elimination", [*ORDERED, (auto, "SHALLOW_WORK", 0), (auto, "RESORT", 1)]),
    "many chunks": (
        "ordered elimination",
        [*ORDERED, (auto, "SHALLOW_WORK", 0), (jit, "CHUNK_WORK", 1), (stored, "SMALL_WORK", 0)],
    ),
    "pauses": (
        "ordered elimination",
        [*ORDERED, (auto, "SHALLOW_WORK", 0), (factors, "PAUSE_WORK", 1), (ordering, "PAUSE_WORK", 1)],
    ),
}


@pytest.mark.parametrize("path", PATHS)
def test_a_forced_path_keeps_its_bounds(path, monkeypatch):
    (step, settings), taken = PATHS[path], 0
    for setting in settings:
        monkeypatch.setattr(*setting)
    for seed in range(200):
        table, discount = random_table(np.random.default_rng(seed)), [0.5, 0.9, 0.99, 0.999][seed % 4]
        solution, model = (
            fastdp.solve(MDP.from_table(table, discount=discount), 0 if seed % 3 == 0 else None, seconds=100),
            exact_pairs(table),
        )
        optimum, followed = exact_optimum(model, discount), exact_values(model, solution.policy.tolist(), discount)
        assert distance(solution.values, optimum) <= solution.error_bound
        assert max(best - value for best, value in zip(optimum, followed, strict=True)) <= solution.policy_loss
        taken += step in solution.history.step
    assert taken >= 5


@pytest.mark.parametrize("name", families.FAMILIES)
def test_families_against_a_direct_solver(name):
    model = families.make(name, 0.004 if name.startswith(("scatter", "dense", "web")) else 0.06)
    mdp, slack = model.build(), 1e-14 / (1 - model.discount)
    solution = fastdp.solve(mdp, model.tol)
    nudged = model.rewards * (1 + 1e-3 * np.cos(model.actions))
    for result, rewards in (
        (solution, model.rewards),
        (fastdp.solve(mdp.replace(rewards=nudged), initial=solution), nudged),
    ):
        truth = sparse_optimum(model.states, model.transitions, rewards, model.discount, result.values)
        assert np.abs(result.values - truth).max() <= result.error_bound + 4 * slack * np.abs(truth).max()


def random_chain(seed):
    rng = np.random.default_rng(seed)
    n, width = int(rng.integers(2, 120)), int(rng.integers(1, 4))
    successors = np.clip(np.arange(n)[:, None] + rng.integers(-9, 5, (n, width)), 0, n - 1)
    matrix = sparse.csr_array(
        (rng.dirichlet(np.ones(width), n).ravel(), successors.ravel(), np.arange(n + 1) * width), (n, n)
    )
    return matrix, MDP.from_pairs(np.arange(n), np.zeros(n), matrix, np.zeros(n)).storage.rows


@pytest.mark.parametrize("seed", range(40))
def test_components_and_elimination_against_scipy(seed):
    matrix, rows = random_chain(seed)
    order, blocks = factors.components(rows.ptr, rows.successors)
    matrix.sum_duplicates()  # on repeats, older SciPy searches for ever
    _, labels = csgraph.connected_components(matrix, connection="strong")
    found = {frozenset(order[start:stop].tolist()) for start, stop in blocks}
    assert found == {
        frozenset(np.flatnonzero(labels == label).tolist()) for label in np.flatnonzero(np.bincount(labels) > 1)
    }
    solver, b = factors.factorize(rows, 0.9999, 8, np.inf, 2), np.cos(np.arange(len(order)))
    assert solver.exact
    np.testing.assert_allclose(
        solver(b), linalg.spsolve(sparse.identity(len(b), format="csc") - 0.9999 * matrix.tocsc(), b), atol=1e-7
    )


def test_flow_order_is_dijkstras():
    model = families.make("terrain", 0.004)._replace(discount=1 - 1e-12)
    mdp, moves = model.build(), model.transitions.indices
    costs = sparse.csr_array((mdp.n_states,) * 2).tolil()
    costs[moves, model.states] = -model.rewards
    distances = csgraph.dijkstra(costs.tocsr(), indices=model.states[model.rewards.argmax()])
    order = ordering.flow_order(stored.StoredOperator(mdp.storage, mdp.discount, 1))
    assert (order == np.argsort(distances)).all()


def test_a_chain_of_a_million_states_needs_no_recursion():
    n = 10**6
    matrix = sparse.csr_array((np.ones(n), (np.arange(n) + 1) % n, np.arange(n + 1)))
    discount, rewards = 1 - 1e-6, np.eye(1, n, n - 1)[0]
    solution = fastdp.solve(MDP.from_pairs(np.arange(n), np.zeros(n), matrix, rewards, discount=discount))
    assert (
        np.abs(solution.values - discount ** np.arange(n)[::-1] / (1 - discount**n)).max()
        <= solution.error_bound + 1e-14
    )
    assert solution.iterations < 10


def drifting_walk():
    moves = families.compass(100)
    rewards = np.sin(np.arange(100) / 11)[:, None] * np.sin(np.arange(100) / 11)
    return families.tabulate(np.stack([moves] * 4, 1), 0.245 + 0.02 * np.eye(4), rewards.reshape(-1, 1), 0.99999)


def weakly_coupled_clusters():
    rng, cluster = np.random.default_rng(0), np.arange(2000) // 50
    targets = 50 * (cluster[:, None, None] + [0, 0, 0, 1]) % 2000 + rng.integers(50, size=(2000, 3, 4))
    rewards = rng.random((2000, 3)) + rng.random(40)[cluster, None]
    return families.tabulate(targets, [0.5, 0.3, 0.1999, 0.0001], rewards, 0.99999)


@pytest.mark.parametrize("build", [drifting_walk, weakly_coupled_clusters])
@pytest.mark.parametrize("method", ["auto", "policy_iteration"])
def test_very_slow_mixing_does_not_stall(build, method):
    model = build()
    solution = model.solve(method=method, max_iterations=40)
    truth = sparse_optimum(model.states, model.transitions, model.rewards, model.discount, solution.values)
    assert np.abs(solution.values - truth).max() <= 1e-9 * np.abs(truth).max()


def test_a_misleading_start_costs_few_iterations():
    mdp = families.make("river", 0.5).build()
    misleading = fastdp.solve(mdp.replace(rewards=np.random.default_rng(0).random(mdp.n_pairs)))
    for initial in misleading, np.full(mdp.n_states, 1e6):
        solution = fastdp.solve(mdp, initial=initial, max_iterations=40)
        assert np.abs(solution.values - fastdp.solve(mdp).values).max() <= 2e-6
