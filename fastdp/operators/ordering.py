"""Renumber a stored model so that value flows from each state to the later ones."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from fastdp.kernels import graph
from fastdp.kernels.jit import NONE, PAUSE_WORK, Array
from fastdp.operators.stored import StoredOperator

ALIKE = 0.8  # where this share of the pairs pay the same, counting moves is as good as adding up rewards


class ReorderedOperator(StoredOperator):
    """A copy in which state `order[i]` of the model is state i, so that a sweep reads memory in sequence."""

    def __init__(self, original: StoredOperator, order: Array) -> None:
        self.order, self.rank = order.astype(np.uint32, copy=False), np.empty(len(order), np.uint32)
        graph.invert(self.order, self.rank)
        self._original_ptr = original.storage.state_ptr
        storage = original.storage.reorder(self.order, self.rank, original.threads)
        super().__init__(storage, original.discount, original.threads, original.one_action)

    def vector(self, values: Array) -> Array:
        return values[self.order]

    def array(self, values: Array) -> Array:
        return values[self.rank]

    def pairs(self, choice: Array) -> Array:
        first = self._original_ptr
        return np.where(first[1:] > first[:-1], first[:-1] + self.array(choice - self.storage.state_ptr[:-1]), NONE)


def flow_order(operator: StoredOperator) -> Array:
    """Order the states by the worth of the best path of likely moves from them to the most appealing ones."""
    n_states = operator.n_states
    appeal, ptr, sources, paid = _moves_into(operator)
    best = appeal == appeal.max()
    order, heap = np.empty(n_states + 1, np.uint32), np.empty(n_states if len(paid) else 0, np.uint32)
    places, progress = np.where(best, graph.PLACED, NONE), np.array([0, np.count_nonzero(best), 0, 0])
    order[: progress[1]] = np.flatnonzero(best)

    def search(seeds: Array) -> None:
        arguments = ptr, sources, paid, operator.discount, seeds, appeal, places, heap, order, progress
        while not graph.best_first(*arguments, PAUSE_WORK):
            pass

    search(np.empty(0, np.int64))
    unreached = np.flatnonzero(places == NONE)
    search(unreached[np.argsort(-appeal[unreached])])
    return order[:n_states]


def _moves_into(operator: StoredOperator) -> tuple[Array, Array, Array, Array]:
    """Return each state's appeal, and as CSR the sources and rewards of the likely moves into it."""
    storage, n_states, cuts = operator.storage, operator.n_states, operator.storage.cuts(operator.threads)
    rows = storage.rows.gather(storage.pair_row, operator.threads)[0] if storage.shared else storage.rows
    moves, counts, appeal = np.empty((len(rows.successors), 2), np.uint32), np.empty(n_states, np.uint32), np.empty(n_states)
    graph.likely_moves(cuts, storage.state_ptr, storage.rewards, *rows.arrays, operator.discount, moves, counts, appeal)

    def file_moves(cursor: Array, sources: Array, paid: Array) -> None:
        step = max(1, 4 * PAUSE_WORK * n_states // max(len(moves), 1))
        for first, last in pairwise(cuts.tolist()):
            at = int(rows.ptr[storage.state_ptr[first]])
            for start in range(first, last, step):
                at = graph.reverse(start, min(start + step, last), at, moves, counts, storage.rewards, cursor, sources, paid)

    ptr = np.zeros(n_states + 2, np.uint32)
    file_moves(ptr[2:], np.empty(0, np.uint32), np.empty(0))
    n_moves = np.cumsum(ptr, out=ptr)[-1]
    sample = storage.rewards[:: len(storage.rewards) // 997 + 1]
    alike = np.unique(sample, return_counts=True)[1].max(initial=0) >= ALIKE * len(sample)
    sources, paid = np.empty(n_moves, np.uint32), np.empty(0 if alike else n_moves)
    file_moves(ptr[1:], sources, paid)
    return appeal, ptr, sources, paid
