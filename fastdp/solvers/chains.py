"""The Markov chain of a policy, and where it spends its time in the long run."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from fastdp.errors import ModelError
from fastdp.kernels.jit import NONE, Array
from fastdp.model.listing import as_mdp
from fastdp.model.mdp import MDP
from fastdp.model.policies import Policy, read_policy
from fastdp.model.targets import ending_matrix, read_start
from fastdp.operators.graph import Graph
from fastdp.solvers.linear import SMALL_CHAIN
from fastdp.solvers.visits import LOST, RESIDUAL, WRONG, as_storage, expected_visits

FAINTEST = 1e-300  # visits below which underflow may have set in
BEYOND_FLOATS = (
    "the chain stays in one of its parts for some 1e300 steps, which float64 cannot weigh; solve each part by itself"
)
SCOUTING = 10  # steps of the chain between two looks at its residual


def markov_chain(mdp: Any, policy: Any) -> Any:
    """Return the policy's transitions as a SciPy CSR array of shape (S, S). A terminal state stays where it is.

    A `done` outcome leads to its next state if nothing ever leaves that one. Otherwise it is left out, and its row
    sums to less than 1.
    """
    mdp = as_mdp(mdp)
    going, ending = _moves(mdp, read_policy(mdp, policy))
    if ending.nnz:
        whole = (going + ending).tocoo()
        absorbing = np.bincount(whole.row[whole.row != whole.col], minlength=mdp.n_states) == 0
        going = going + ending @ sparse.diags_array(absorbing.astype(float))
        going.eliminate_zeros()
    going = going.copy()
    going.sum_duplicates()
    return going


def stationary_distribution(mdp: Any, policy: Any, start: Any = None) -> Array:
    """Return the long-run share of time in each state. An episode that ends rests in its last state.

    `start` is a state or a distribution, and is needed if the answer depends on it.
    """
    mdp = as_mdp(mdp)
    going, ending = _moves(mdp, read_policy(mdp, policy))
    n_states, first = mdp.n_states, None if start is None else read_start(mdp, start)
    resting = np.unique(ending.indices)
    if len(resting):  # each gets a twin that absorbs
        going = sparse.block_array([[going, ending[:, resting]], [None, sparse.eye_array(len(resting))]], format="csr")
        first = None if first is None else np.append(first, np.zeros(len(resting)))
    graph = Graph(as_storage(going), None)
    classes = graph.end_components(graph.everything()).labels
    recurrent, homes = classes >= 0, np.append(np.arange(n_states), resting)
    weights: Array = np.ones(1)
    if first is not None and classes.max() > 0:
        weights = np.bincount(classes[recurrent], expected_visits(going, recurrent, first)[0][recurrent])
        if not abs(weights.sum() - 1) <= 2 * LOST:
            raise ModelError(BEYOND_FLOATS)
    elif classes.max() > 0:
        sizes, places = np.bincount(classes[recurrent]), homes[recurrent]
        if (places != places[0]).any():
            raise ModelError(
                f"the chain has {len(sizes):,} closed classes of states, so the long run depends on where it begins; "
                "give start=, a state or a distribution"
            )
        weights = np.ones(len(sizes))
    states = np.flatnonzero(recurrent)
    closed = going if recurrent.all() else going[states][:, states]
    shares = _within_classes(closed, classes[states]) * weights[classes[states]]
    return np.bincount(homes[states], shares / shares.sum(), n_states)


def _moves(mdp: MDP, policy: Policy) -> tuple[Any, Any]:
    """Return the chances of going on in each state, and of ending in each."""
    n_states, chain = mdp.n_states, policy.chain(mdp.storage, None)
    going = chain.unshared_rows(None).matrix(n_states)
    if not chain.ends:
        return going, sparse.csr_array((n_states, n_states))
    terminal = sparse.diags_array((policy.pairs == NONE).astype(float))
    return (going + terminal).tocsr(), policy.matrix(mdp.storage) @ ending_matrix(mdp)


def _within_classes(matrix: Any, classes: Array) -> Array:
    """A class's distribution is the visits between two returns to any one of its states, best a frequent one."""
    shares, settled = _scout(matrix)
    if settled and len(classes) > SMALL_CHAIN and not classes.any():
        return shares / shares.sum()
    for _ in range(4):
        most = np.zeros(classes.max() + 1)
        np.maximum.at(most, classes, shares)
        marks, anchors = np.zeros(len(most), np.int64), np.zeros(len(classes), bool)
        marks[classes[shares == most[classes]]] = np.flatnonzero(shares == most[classes])
        anchors[marks] = True
        visits, eliminated = expected_visits(matrix, anchors, anchors @ matrix, shares / most[classes], classes)
        if eliminated and visits.max() < 1e100 and visits.min() < FAINTEST and not _soon_over(matrix, anchors):
            break  # visits that underflowed may have led to a well
        shares = np.nan_to_num(visits, nan=1e300, posinf=1e300)
        if shares.max() < 1e100:
            return shares / np.bincount(classes, shares)[classes]
    raise ModelError(BEYOND_FLOATS)


def _soon_over(matrix: Any, stops: Array) -> bool:
    """Whether what underflow loses stays negligible, however long it would have gone on from any state."""
    ones = np.ones(len(stops))
    with np.errstate(all="ignore"):
        return bool(expected_visits(matrix, stops, ones, ones, np.zeros(len(stops), int))[0].sum() < WRONG / FAINTEST)


def _scout(matrix: Any) -> tuple[Array, bool]:
    """Step the chain while it mixes briskly. Return its shares, and whether those are the answer.

    A chain that lingers in each of its parts settles too, but where it began. So two starts must come to agree.
    """
    shares = np.column_stack([np.ones(matrix.shape[0]), np.random.default_rng(0).exponential(size=matrix.shape[0])])
    shares, residual, onward = shares / shares.sum(axis=0), np.inf, matrix.T
    while True:
        for _ in range(SCOUTING):
            change = onward @ shares
            change -= shares
            change *= 0.9
            shares += change
        before, residual = residual, np.abs(change).sum()
        if not RESIDUAL / 10 < residual < before / 5:
            return shares[:, 0], residual <= RESIDUAL / 10 and np.abs(shares @ [1, -1]).sum() <= 10 * RESIDUAL
