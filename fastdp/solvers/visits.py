"""Expected visits in a chain: by iteration where its error can be limited, and otherwise exactly."""

from __future__ import annotations

from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from scipy import sparse

from fastdp.errors import ModelError
from fastdp.kernels.accurate import UNIT
from fastdp.kernels.jit import NO_INDICES, NO_NUMBERS, Array
from fastdp.model.storage import Rows, Storage
from fastdp.operators.factors import STALLED
from fastdp.operators.stored import StoredOperator
from fastdp.operators.views import Visits
from fastdp.solvers.linear import Evaluator
from fastdp.solvers.reduction import MOST_DENSE, reduced_visits
from fastdp.solvers.task import make_run

RESIDUAL = 1e-12  # in the L1 norm, as a share of all visits
LOST = 1e-7  # the most of an episode that the residual may leave unaccounted for
WRONG = 4e-7  # the most that a class's visits are off by, as a share of them all
ATTEMPTS = 8
IN_FULL = 2e10  # the budget, in entries of a backup, for eliminating a chain that iteration cannot settle


def as_storage(matrix: Any) -> Storage:
    n_states, width = matrix.shape[0], int(np.diff(matrix.indptr).max())
    rows = Rows(matrix.indptr.astype(np.uint32), matrix.indices.astype(np.uint32), matrix.data, width, NO_NUMBERS)
    return Storage(
        np.arange(n_states + 1, dtype=np.uint32), np.zeros(n_states), NO_INDICES, rows, True, 0.0, NO_NUMBERS
    )


def expected_visits(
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
    chain = StoredOperator(replace(as_storage(cut), rewards=np.ones(len(start))), 1.0, None, one_action=True)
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
