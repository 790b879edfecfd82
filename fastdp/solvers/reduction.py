"""Expected visits in a chain, by taking its states out a set at a time.

Nothing is ever subtracted: a state's chance of moving is the sum of its ways out. So each result is right to a few
roundings of itself, even where the chain lingers for 1e100 steps and no iteration would settle.
"""

from typing import Any

import numpy as np
from scipy import sparse

from fastdp.kernels.jit import Array

MOST_DENSE = 8000  # states
MOST_FILL = 20_000_000  # entries, beyond the chain's own
FULL = 0.03  # the share of entries at which dense products are quicker


def reduced_visits(moves: Any, exits: Array, start: Array) -> Array | None:
    """Solve x = start + x @ moves, where `exits` is each row's chance of leaving. None, if that fills in too much."""
    taken, room, rng = [], moves.nnz + MOST_FILL, np.random.default_rng(0)
    while True:
        moves = sparse.csr_array(sparse.triu(moves, 1) + sparse.tril(moves, -1))
        if len(start) <= MOST_DENSE and moves.nnz >= FULL * len(start) * (len(start) - 100):
            break
        if moves.nnz > room:
            return None
        out = _apart(moves, rng)
        kept, onward, stays = ~out, moves[out], 1 / (moves.sum(axis=1)[out] + exits[out])
        onward, inward = sparse.diags_array(stays) @ onward[:, kept], (rest := moves[kept])[:, out]
        taken.append((out, inward, start[out], stays))
        moves, exits = rest[:, kept] + inward @ onward, exits[kept] + inward @ (stays * exits[out])
        start = start[kept] + start[out] @ onward
    visits = start @ _all_visits(moves.toarray(), exits) if len(start) else start
    for out, inward, first, stays in reversed(taken):
        later, visits = visits, np.empty(len(out))
        visits[~out], visits[out] = later, (first + later @ inward) * stays
    return visits


def _apart(moves: Any, rng: np.random.Generator) -> Array:
    """Mark the states whose removal fills in less than that of any neighbour. No two of them are neighbours."""
    n_states, counts = moves.shape[0], np.diff(moves.indptr)
    fill = counts * np.bincount(moves.indices, minlength=n_states) * (1 + rng.random(n_states)) + rng.random(n_states)
    sources, out = np.repeat(np.arange(n_states), counts), np.ones(n_states, bool)
    out[np.where(fill[sources] > fill[moves.indices], sources, moves.indices)] = False
    return out


def _all_visits(moves: Array, exits: Array) -> Array:
    """Return the inverse of I - moves, by halves. The diagonal is not read."""
    if len(exits) == 1:
        return 1 / exits[None]
    a, b = slice(len(exits) // 2), slice(len(exits) // 2, None)
    within = _all_visits(moves[a, a], exits[a] + moves[a, b].sum(axis=1))
    onward, back = within @ moves[a, b], moves[b, a] @ within
    rest = _all_visits(moves[b, b] + moves[b, a] @ onward, exits[b] + back @ exits[a])
    returning = rest @ back
    return np.block([[within + onward @ returning, onward @ rest], [returning, rest]])
