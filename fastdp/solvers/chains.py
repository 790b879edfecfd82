"""The Markov chain of a policy, and where it spends its time in the long run."""

from __future__ import annotations

from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from scipy import sparse

from fastdp.errors import ModelError
from fastdp.kernels.accurate import UNIT
from fastdp.kernels.jit import NO_INDICES, NO_NUMBERS, NONE, Array
from fastdp.model.listing import as_mdp
from fastdp.model.mdp import MDP
from fastdp.model.policies import Policy, read_policy
from fastdp.model.storage import Rows, Storage
from fastdp.model.targets import ending_matrix, read_start
from fastdp.operators.factors import STALLED
from fastdp.operators.graph import Graph
from fastdp.operators.stored import StoredOperator
from fastdp.operators.views import Visits
from fastdp.solvers.linear import SMALL_CHAIN, Evaluator
from fastdp.solvers.reduction import MOST_DENSE, reduced_visits
from fastdp.solvers.task import make_run

RESIDUAL = 1e-12  # in the L1 norm, as a share of all visits
LOST = 1e-7  # the most of an episode that the residual may leave unaccounted for
WRONG = 4e-7  # the most that a class's visits are off by, as a share of them all
FAINTEST = 1e-300  # visits below which underflow may have set in
BEYOND_FLOATS = (
    "the chain stays in one of its parts for some 1e300 steps, which float64 cannot weigh; solve each part by itself"
)
ATTEMPTS = 8
IN_FULL = 2e10  # the budget, in entries of a backup, for eliminating a chain that iteration cannot settle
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
    graph = Graph(_as_storage(going), None)
    classes = graph.end_components(graph.everything()).labels
    recurrent, homes = classes >= 0, np.append(np.arange(n_states), resting)
    weights: Array = np.ones(1)
    if first is not None and classes.max() > 0:
        weights = np.bincount(classes[recurrent], _visits(going, recurrent, first)[0][recurrent])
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


def _as_storage(matrix: Any) -> Storage:
    n_states, width = matrix.shape[0], int(np.diff(matrix.indptr).max())
    rows = Rows(matrix.indptr.astype(np.uint32), matrix.indices.astype(np.uint32), matrix.data, width, NO_NUMBERS)
    return Storage(
        np.arange(n_states + 1, dtype=np.uint32), np.zeros(n_states), NO_INDICES, rows, True, 0.0, NO_NUMBERS
    )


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
        visits, eliminated = _visits(matrix, anchors, anchors @ matrix, shares / most[classes], classes)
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
        return bool(_visits(matrix, stops, ones, ones, np.zeros(len(stops), int))[0].sum() < WRONG / FAINTEST)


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


def _visits(
    matrix: Any, stops: Array, start: Array, guess: Array | None = None, classes: Any = None
) -> tuple[Array, bool]:
    """Return the expected visits to each state, until one of the `stops` is reached, and whether they were eliminated.

    Those to the stops are within `LOST`. With a `guess`, all are within `WRONG` of their class's total.
    """
    lengths = np.diff(matrix.indptr)
    kept = np.repeat(~stops, lengths)
    cut = sparse.csr_array(
        (matrix.data[kept], matrix.indices[kept], np.append(0, (lengths * ~stops).cumsum())), matrix.shape
    )
    chain = StoredOperator(replace(_as_storage(cut), rewards=np.ones(len(start))), 1.0, None, one_action=True)
    system, steps = Visits(chain, start), cache(partial(_most_steps, chain))
    evaluator, visits = _evaluator(len(start)), start if guess is None else guess
    share, exact = RESIDUAL, cache(partial(_exactly, system, cut, stops))
    with np.errstate(all="ignore"):
        for attempt in range(ATTEMPTS):
            goal = share * visits.mean() if guess is not None else RESIDUAL / len(start)
            visits = evaluator.solve(system, visits, goal, goal)
            if evaluator.method == "elimination":
                return visits, True
            residual = np.abs(system.backup(visits).values - visits) + UNIT * np.abs(visits)
            settled = residual.sum() <= 10 * RESIDUAL * visits.sum()
            if settled and guess is None and residual.sum() <= LOST:
                return np.maximum(visits, 0), False
            if settled and guess is not None:  # what is misplaced in a state goes on for as many steps as it has left
                excess = (np.bincount(classes, residual * steps()) / np.bincount(classes, visits)).max() / WRONG
                if 0 <= excess <= 1:
                    return np.maximum(visits, 0), False
                if attempt == 0 and 0 < excess < 1000:
                    share /= 4 * excess
                    continue
            if exact() is not None:
                return exact(), True
    raise ModelError(
        "the chain passes between its parts too seldom to be iterated, and is too knit to be eliminated; "
        "estimate the shares with simulate, or solve each part by itself"
    )


def _evaluator(n_states: int) -> Evaluator:
    """Finer factors are not worth trying where the exact way is sure to work."""
    return Evaluator(make_run(None, progress=False), n_states, 4 if n_states <= MOST_DENSE else np.inf)


def _most_steps(chain: StoredOperator) -> Array:
    """Limit the expected steps from each state, each of which pays 1. The limit is infinite if none is found."""
    evaluator, steps = _evaluator(chain.n_states), np.zeros(chain.n_states)
    for _ in range(3):
        steps = evaluator.solve(chain, steps, 0.3, 0.3)
        if (chain.backup(steps).values - steps + chain.row_error * np.abs(steps)).max() <= 0.5:
            return 2 * steps
        if evaluator.method == "elimination":
            break
    return np.full_like(steps, np.inf)


def _exactly(system: Visits, moves: Any, stops: Array) -> Any:
    """Find the visits without ever subtracting, which is right however long the chain lingers; or return None."""
    if (full := system.preconditioner(STALLED, IN_FULL / system.work)) and full.exact:
        return full(system.rewards)
    return reduced_visits(moves, stops.astype(float), system.rewards)
