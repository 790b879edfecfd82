"""Every way to give a model means the same, and bad input is named."""

import pickle
import tracemalloc

import numpy as np
import pytest
from reference import sweep
from scipy import sparse

import fastdp
from fastdp import MDP, ModelError

S, A = 6, 3
RNG = np.random.default_rng(0)
P = RNG.multinomial(8, np.ones(S) / S, (S, A)) / 8  # eighths are exact in every float dtype
PAID = RNG.integers(-5, 6, (S, A, S)).astype(float)
R = (P * PAID).sum(axis=2)
V = RNG.normal(size=S)
STATES, ACTIONS = np.divmod(np.arange(S * A), A)
FORMATS = [
    getattr(sparse, f"{name}_{kind}")
    for name in ("csr", "csc", "coo", "lil", "dok", "dia", "bsr")
    for kind in ("array", "matrix")
]


def assert_is(mdp, rewards=R, transitions=P):
    q = rewards + 0.9 * transitions @ V
    values, policy = fastdp.backup(mdp.replace(discount=0.9), V)
    np.testing.assert_allclose(values, q.min(axis=1) if mdp.minimize else q.max(axis=1), rtol=1e-13)
    np.testing.assert_allclose(q[np.arange(len(q)), policy], values, rtol=1e-13)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


DENSE = [np.asarray, np.asfortranarray, np.ndarray.tolist, read_only, np.float32, np.float16, np.longdouble]
DENSE += [lambda a: a.astype(object), lambda a: a.astype(">f8"), lambda a: np.repeat(a, 2, axis=-1)[..., ::2]]


@pytest.mark.parametrize("form", DENSE)
@pytest.mark.parametrize("minimize", [False, True])
def test_dense_forms(form, minimize):
    assert_is(MDP.from_arrays(form(P), form(R), minimize=minimize))
    assert_is(MDP.from_arrays(form(P), form(PAID), minimize=minimize))
    assert_is(MDP.from_arrays(form(P.swapaxes(0, 1)), form(PAID.swapaxes(0, 1)), minimize=minimize))
    assert_is(MDP.from_arrays(form(P.swapaxes(0, 1)), form(R[:, 0]), minimize=minimize), R[:, :1])
    assert_is(MDP.from_pairs(form(STATES), form(ACTIONS), form(P.reshape(-1, S)), form(R.ravel()), minimize=minimize))


@pytest.mark.parametrize("form", FORMATS)
def test_sparse_forms(form):
    by_action = [form(P[:, a]) for a in range(A)]
    assert_is(MDP.from_arrays(by_action, R))
    assert_is(MDP.from_arrays(by_action, [form(PAID[:, a]) for a in range(A)]))
    assert_is(MDP.from_arrays(by_action, PAID.swapaxes(0, 1)))
    order = RNG.permutation(S * A)
    matrix, paid = P.reshape(-1, S)[order], PAID.reshape(-1, S)[order]
    assert_is(MDP.from_pairs(STATES[order], ACTIONS[order], form(matrix), R.ravel()[order]))
    assert_is(MDP.from_pairs(STATES[order], ACTIONS[order], form(matrix), form(paid)))


def test_three_dimensional_sparse():
    assert_is(MDP.from_arrays(sparse.coo_array(P), sparse.coo_array(PAID)))


def test_repeats_add_up_and_zeros_are_not_read():
    weights = np.array([100, 100, 0, 100, 100], np.int8)
    matrix = sparse.coo_array((weights, ([0, 0, 0, 0, 1], [0, 0, 1, 1, 1])))
    mdp = MDP.from_pairs([0, 1], [0, 0], matrix, [0, 0], normalize=True)
    assert fastdp.backup(mdp, [3, 0])[0][0] == pytest.approx(2)
    table = [[[(0.0, 99, np.nan, True), (0, None, "x", 7), (0.5, 0, 1, False), (0.5, 0, 3, False)]]]
    assert fastdp.solve(MDP.from_table(table, discount=0.5)).value(0) == pytest.approx(4)


def test_shared_rows_given_and_found():
    rng = np.random.default_rng(1)
    n, distinct = 3000, rng.dirichlet(np.ones(12), 40)
    pool = sparse.csr_array((distinct.ravel(), rng.integers(n, size=480), np.arange(41) * 12), (40, n))
    states, actions = np.divmod(np.arange(5 * n), 5)
    rows, rewards, values = rng.integers(40, size=5 * n), rng.random(5 * n), rng.random(n)
    expected = (rewards + pool[rows] @ values).reshape(n, 5).max(axis=1)
    for mdp in (
        MDP.from_pairs(states, actions, pool, rewards, rows),
        MDP.from_pairs(states, actions, pool[rows], rewards),
    ):
        assert len(mdp.storage.rows) == 40
        np.testing.assert_allclose(fastdp.backup(mdp, values)[0], expected)


def test_large_untidy_rows():
    rng = np.random.default_rng(2)
    n = 30_000
    chances = rng.multinomial(3, [0.25] * 4, n) / 3
    matrix = sparse.csr_array(
        (
            chances.ravel(),
            np.sort(rng.integers(3, size=(n, 4))).ravel() + np.arange(n).repeat(4) // 2,
            np.arange(n + 1) * 4,
        ),
        (n, n),
    )
    values = rng.random(n)
    mdp = MDP.from_pairs(np.arange(n), np.zeros(n), matrix, np.zeros(n))
    np.testing.assert_allclose(fastdp.backup(mdp, values)[0], matrix @ values)


def test_absent_actions_and_terminal_states():
    rewards, transitions = R.copy(), P.copy()
    rewards[2, 0], transitions[2, 0] = -np.inf, np.nan
    assert_is(MDP.from_arrays(transitions, rewards), rewards)
    assert_is(MDP.from_arrays(transitions, -rewards, minimize=True), -rewards)
    paid = PAID.copy()
    paid[2, 0], transitions[2, 0] = -np.inf, 0
    assert_is(MDP.from_arrays(transitions, paid), rewards)

    solution = fastdp.solve(MDP.from_pairs([1], [7], [[0, 0, 1]], [-5], discount=0.9))
    assert solution.values.tolist() == [0, -5, 0]
    assert solution.policy.tolist() == [-1, 7, -1]
    assert (solution.action(0), solution.optimal_actions(0), solution.mdp.n_actions) == (None, [], 8)
    assert solution.q_values(1).tolist() == [-np.inf] * 7 + [-5]


def test_layout_is_needed_only_when_ambiguous():
    cube = P[:3, :, :3] + 0.1
    with pytest.raises(ModelError, match="layout"):
        MDP.from_arrays(cube, np.zeros(3), normalize=True)
    by_list = MDP.from_arrays(list(cube), R[:3], normalize=True).to_table()
    assert by_list == MDP.from_arrays(cube, R[:3], "ass", normalize=True).to_table()
    assert by_list == MDP.from_arrays(cube.swapaxes(0, 1), R[:3], "sas", normalize=True).to_table()
    assert MDP.from_arrays([[[1]]], [1]).n_states == 1


def test_replace():
    order = RNG.permutation(S * A)
    for mdp, per_pair, per_transition in (
        (MDP.from_arrays(P, R * 0), lambda r: r, PAID),
        (MDP.from_arrays(P.swapaxes(0, 1), R * 0), lambda r: r, PAID.swapaxes(0, 1)),
        (
            MDP.from_pairs(STATES[order], ACTIONS[order], P.reshape(-1, S)[order], order),
            lambda r: r.ravel()[order],
            PAID.reshape(-1, S)[order],
        ),
    ):
        assert mdp.replace(rewards=per_pair(R)).storage.rows is mdp.storage.rows
        assert_is(mdp.replace(rewards=per_pair(R)))
        assert_is(mdp.replace(rewards=per_transition))
        fewer = np.where(R.max(axis=1, keepdims=True) == R, -np.inf, R)
        smaller = mdp.replace(rewards=per_pair(fewer))
        assert_is(smaller, fewer)
        assert_is(smaller.replace(rewards=per_pair(fewer + 1)), fewer + 1)
        with pytest.raises(ModelError, match="was absent"):
            smaller.replace(rewards=per_pair(R))


def test_table_round_trip_keeps_outcomes():
    table = {0: {1: [(0.25, 1, 2.0, True), (0.75, 0, 1.0, False)], 0: []}, 1: {0: [(1.0, 0, 3.0, False)], 1: []}}
    mdp = MDP.from_table(table, discount=0.5, minimize=True)
    assert mdp.to_table() == table
    assert mdp.replace(rewards=[[9, 4], [5, 9]]).to_table()[0] == {0: [], 1: [(0.25, 1, 4, True), (0.75, 0, 4, False)]}
    assert fastdp.backup(mdp, [1, 7])[0].tolist() == sweep(table, 0.5, [1, 7])


def test_the_callers_arrays_are_neither_changed_nor_kept():
    matrix, paid = sparse.csr_array(P.reshape(-1, S) * (1 + 1e-7)), sparse.csr_array(PAID.reshape(-1, S))
    given = STATES.copy(), ACTIONS.copy(), matrix.data, matrix.indices, matrix.indptr, paid.data
    before = [array.copy() for array in given]
    mdp = MDP.from_pairs(*given[:2], matrix, paid)
    table = mdp.to_table()
    for array, copy in zip(given, before, strict=True):
        assert (array == copy).all()
        array[:] = -1
    assert_is(mdp)
    assert mdp.to_table() == table


def test_pickling():
    solution = fastdp.solve(fastdp.problems.grid_world(4))
    copy = pickle.loads(pickle.dumps(solution, protocol=4))
    assert (fastdp.solve(copy.mdp).values == copy.values).all()
    assert copy.mdp.to_table() == solution.mdp.to_table()
    assert not copy.mdp.storage.rewards.flags.writeable
    assert pickle.loads(pickle.dumps(fastdp.NotConvergedError("short", solution))).solution.iterations


def changed(array, place, value):
    array = np.array(array, dtype=float)
    array[place] = value
    return array


def pairs(states=STATES, actions=ACTIONS, transitions=P.reshape(-1, S), rewards=R.ravel(), **options):  # noqa: B008
    return MDP.from_pairs(states, actions, transitions, rewards, **options)


def tampered(name, place, value, dtype=np.int32):
    matrix = sparse.csr_array(P.reshape(-1, S))
    setattr(matrix, name, getattr(matrix, name).astype(dtype))
    getattr(matrix, name)[place] = value
    return matrix


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: MDP.from_arrays(changed(P, (4, 1, 2), np.nan), R), "state 4, action 1.*NaN"),
        (lambda: MDP.from_arrays(changed(P, (4, 1, 2), np.nan), PAID), "state 4, action 1.*probability.*NaN"),
        (lambda: MDP.from_arrays(changed(P, (4, 1, 2), -0.1).swapaxes(0, 1), R), "state 4, action 1.*negative"),
        (lambda: MDP.from_arrays(changed(P, (4, 1), 0.2), R), "state 4, action 1.*1.2.*normalize=True"),
        (lambda: MDP.from_arrays(changed(P, (4, 1), 0), R, normalize=True), "state 4, action 1.*sum to 0"),
        (lambda: MDP.from_arrays(P, changed(R, (4, 1), np.nan)), "state 4, action 1.*NaN"),
        (lambda: MDP.from_arrays(P, changed(PAID, (4, 1), np.inf)), "state 4, action 1.*inf"),
        (lambda: MDP.from_arrays(P, changed(R, 4, -np.inf)), "state 4.*every action"),
        (lambda: MDP.from_arrays(P, R.T), r"shape \(3, 6\).*\(6, 3\)"),
        (lambda: MDP.from_arrays(P[:, :, :5], R), "shape"),
        (lambda: MDP.from_arrays(P * 1j, R), "real"),
        (lambda: MDP.from_arrays([[[1], [1, 0]]], R), "equal length"),
        (lambda: MDP.from_arrays(P, np.ma.masked_less(R, 0)), "masked"),
        (lambda: MDP.from_arrays(P, R, discount=1.01), "discount"),
        (lambda: MDP.from_arrays(P, R, discount=np.nan), "discount"),
        (lambda: pairs(states=changed(STATES, 4, 6)), "state 6, action 1.*range"),
        (lambda: pairs(states=changed(STATES, 4, 0.5)), "whole"),
        (lambda: pairs(actions=changed(ACTIONS, 4, -1)), "state 1, action -1"),
        (lambda: pairs(actions=changed(ACTIONS, 4, 0)), "state 1, action 0.*repeated"),
        (lambda: pairs(actions=ACTIONS[1:]), "length"),
        (lambda: pairs(rows=changed(STATES, 4, 18)), "state 1, action 1.*row 18"),
        (lambda: pairs(transitions=tampered("indices", -1, -1)), "state 5, action 2.*range"),
        (lambda: pairs(transitions=tampered("indices", -1, 2**32, np.int64)), "state 5, action 2.*range"),
        (lambda: pairs(transitions=tampered("indptr", 3, 1000)), "malformed"),
        (lambda: MDP.from_pairs([0], [0], sparse.coo_array((1, 2**40)), [0]), "limit"),
        (lambda: MDP.from_table([[[(1.0, 1, 0, False)]]]), "state 0, action 0.*range"),
        (lambda: MDP.from_table([[[(1.0, 0.5, 0, False)]]]), "state 0, action 0.*range"),
        (lambda: MDP.from_table([[[], [(1.0, 0, 0)]]]), "state 0, action 1.*done"),
        (lambda: MDP.from_table([[[(1.0, 0, True, -5)]]]), "state 0, action 0.*done"),
        (lambda: MDP.from_table([[(1.0, 0, 0, False)]]), "state 0, action 0.*list of"),
        (lambda: MDP.from_table({0: {"up": []}}), "action 'up'"),
        (lambda: MDP.from_table({}), "no states"),
        (lambda: MDP.from_gymnasium(object()), "no transition table"),
        (lambda: fastdp.solve(P), "not a model"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(ModelError, match=message):
        build()


@pytest.mark.parametrize("width", [1, 3, 40])
@pytest.mark.parametrize("method", ["auto", "gauss_seidel", "policy_iteration"])
def test_peak_memory(width, method):
    rng, n = np.random.default_rng(0), 20_000
    states, actions = np.divmod(np.arange(2 * n), 2)
    successors = np.clip(states[:, None] + rng.integers(-3 - width, 4 + width, (2 * n, width)), 0, n - 1)
    matrix = sparse.csr_array((np.full(successors.size, 1 / width), successors.ravel(), np.arange(2 * n + 1) * width))
    rewards = rng.random(2 * n)

    def job():
        fastdp.solve(MDP.from_pairs(states, actions, matrix, rewards, discount=0.99), 1e-3, method)

    job()
    tracemalloc.start()
    job()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak <= 30 * matrix.nnz + 48 * 2 * n + 200 * n
