"""Renumber a stored model so that value flows from each state to the later ones."""

from __future__ import annotations

import numpy as np

from fastdp.kernels import graph
from fastdp.kernels.jit import NONE, PAUSE_WORK, Array
from fastdp.operators.stored import StoredOperator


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
    """Order the states by how many likely moves they are from the most appealing ones."""
    storage, n_states = operator.storage, operator.n_states
    rows = storage.rows.gather(storage.pair_row, operator.threads)[0] if storage.shared else storage.rows
    targets, counts, appeal = np.empty(len(rows.successors), np.uint32), np.empty(n_states, np.uint32), np.empty(n_states)
    model = storage.state_ptr, storage.rewards, *rows.arrays, operator.discount
    graph.likely_moves(storage.cuts(operator.threads), *model, targets, counts, appeal)

    def file_moves(cursor: Array, sources: Array) -> None:
        step = max(1, 4 * PAUSE_WORK * n_states // max(len(targets), 1))
        for start in range(0, n_states, step):
            graph.reverse(start, min(start + step, n_states), storage.state_ptr, rows.ptr, targets, counts, cursor, sources)

    ptr = np.zeros(n_states + 2, np.uint32)
    file_moves(ptr[2:], np.empty(0, np.uint32))
    sources = np.empty(np.cumsum(ptr, out=ptr)[-1], np.uint32)
    file_moves(ptr[1:], sources)

    def search(seeds: Array) -> None:
        while not graph.breadth_first(ptr, sources, seeds, order, seen, progress, PAUSE_WORK):
            pass

    order, seen = np.empty(n_states + 1, np.uint32), appeal == appeal.max()
    progress = np.array([0, np.count_nonzero(seen), 0])
    order[: progress[1]] = np.flatnonzero(seen)
    search(np.empty(0, np.int64))
    unseen = np.flatnonzero(~seen)
    search(unseen[np.argsort(-appeal[unseen])])
    return order[:n_states]
