"""Renumber a stored model so that value flows from each state to the later ones."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from fastdp.kernels import build, graph
from fastdp.kernels.jit import NO_INDICES, NO_NUMBERS, NONE, PAUSE_WORK, Array
from fastdp.model.inputs import MAX_ENTRIES
from fastdp.model.storage import Storage
from fastdp.operators.base import Backups
from fastdp.operators.stored import StoredOperator

ALIKE = 0.8  # where this share of the pairs pay the same, counting moves is as good as adding up rewards


class Reordering:
    """A copy of the transitions in which state `order[i]` is state i, so that a sweep reads memory in sequence."""

    def __init__(self, storage: Storage, order: Array, threads: int | None, pad: bool = True) -> None:
        self.order, self.rank = order.astype(np.uint32, copy=False), np.empty(len(order), np.uint32)
        graph.invert(self.order, self.rank)
        self.state_ptr, self.pairs = np.empty(len(order) + 1, np.uint32), np.empty(len(storage.rewards), np.uint32)
        build.list_pairs(self.order, storage.state_ptr, self.state_ptr, self.pairs)
        # Rows of one length make the backup's branches predictable, which is worth some wasted entries.
        width = storage.rows.width
        padded = width if pad and len(self.pairs) * width <= min(1.4 * storage.spelt_out_entries, MAX_ENTRIES) else 0
        self.rows, _ = storage.rows.gather(storage.row_of(self.pairs), threads, renamed=self.rank, padded=padded)


class ReorderedOperator(StoredOperator):
    def __init__(self, model: StoredOperator, reordering: Reordering) -> None:
        self.order, self.rank, self._model_ptr = reordering.order, reordering.rank, model.storage.state_ptr
        rewards = model.storage.rewards.take(reordering.pairs)
        storage = Storage(
            reordering.state_ptr, rewards, NO_INDICES, reordering.rows, model.ends, model.slack, NO_NUMBERS
        )
        super().__init__(storage, model.discount, model.threads, model.one_action)

    def vector(self, values: Array) -> Array:
        return values.take(self.order)

    def array(self, values: Array) -> Array:
        return values.take(self.rank)

    def restrict(self, choice: Array) -> StoredOperator:
        if (policy := super().restrict(choice)) is not self:
            policy.array = self.array  # type: ignore[method-assign]
        return policy

    def pairs(self, choice: Array) -> Array:
        first = self._model_ptr
        return np.where(first[1:] > first[:-1], first[:-1] + self.array(choice - self.storage.state_ptr[:-1]), NONE)


def in_flow_order(model: StoredOperator, warm: bool) -> ReorderedOperator:
    """Reorder the model. A `warm` start takes the first order found for its transitions, and keeps the copy."""
    model.scratch.clear()  # from here on, policies come from the copy
    known = model.analysis
    if warm and "flow copy" in known:
        return ReorderedOperator(model, known["flow copy"])
    order = known["flow order"] if warm and "flow order" in known else flow_order(model)
    reordering = Reordering(model.storage, order, model.threads)
    known.setdefault("flow order", order)
    if warm:
        known["flow copy"] = reordering
    model.analysis = {"flow order": order}  # for a recentred round of this run
    return ReorderedOperator(model, reordering)


def in_value_order(model: StoredOperator, values: Array) -> ReorderedOperator:
    return ReorderedOperator(model, Reordering(model.storage, np.argsort(-values), model.threads))


def has_goal(model: StoredOperator, check: Backups) -> bool:
    """Whether episodes end, or the best state keeps to itself, or most states cannot yet tell their actions apart."""
    storage, best = model.storage, int(check.values.argmax())
    if model.ends:
        return True
    row = storage.row_of(check.choice[best])
    if (storage.rows.successors[storage.rows.ptr[row] : storage.rows.ptr[row + 1]] == best).all():
        return True
    states = np.arange(0, model.n_states, model.n_states // 61 + 1)
    pairs = np.concatenate([storage.state_ptr[states], storage.state_ptr[states + 1] - 1])
    first, last = (storage.rewards[pairs] + model.discount * storage.expect(check.values, pairs)).reshape(2, -1)
    return bool(np.mean(np.abs(first / 2 - last / 2) <= 1e-12 * np.abs(first)) > 0.5)


def is_scattered(model: StoredOperator) -> bool:
    """Whether consecutive states lead far apart, in a model large and wide enough for that to slow elimination."""
    storage = model.storage
    if model.n_states < 10_000 or len(storage.rows.successors) <= 2 * len(storage.rows):
        return False
    states = np.linspace(0, model.n_states - 2, 100).astype(int)
    pairs = np.minimum(storage.state_ptr[[states, states + 1]], model.n_pairs - 1)
    successors = storage.rows.successors.take(storage.rows.ptr[storage.row_of(pairs)], mode="clip").astype(int)
    return bool(np.median(np.abs(successors[1] - successors[0])) > model.n_states / 20)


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
    rows = storage.unshared_rows(operator.threads)
    moves, counts, appeal = (
        np.empty((len(rows.successors), 2), np.uint32),
        np.empty(n_states, np.uint32),
        np.empty(n_states),
    )
    graph.likely_moves(cuts, storage.state_ptr, storage.rewards, *rows.arrays, operator.discount, moves, counts, appeal)

    def file_moves(cursor: Array, sources: Array, paid: Array) -> None:
        step = max(1, 4 * PAUSE_WORK * n_states // max(len(moves), 1))
        for first, last in pairwise(cuts.tolist()):
            at = int(rows.ptr[storage.state_ptr[first]])
            for start in range(first, last, step):
                at = graph.reverse(
                    start, min(start + step, last), at, moves, counts, storage.rewards, cursor, sources, paid
                )

    ptr = np.zeros(n_states + 2, np.uint32)
    file_moves(ptr[2:], np.empty(0, np.uint32), np.empty(0))
    n_moves = np.cumsum(ptr, out=ptr)[-1]
    sample = storage.rewards[:: len(storage.rewards) // 997 + 1]
    alike = np.unique(sample, return_counts=True)[1].max(initial=0) >= ALIKE * len(sample)
    sources, paid = np.empty(n_moves, np.uint32), np.empty(0 if alike else n_moves)
    file_moves(ptr[1:], sources, paid)
    return appeal, ptr, sources, paid
