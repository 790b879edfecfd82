"""Solve a policy's equations x = b + discount * P x, exactly where that is cheap and roughly elsewhere.

States are taken component by component, successors first. A state on no cycle then needs one
substitution, and only the components with several states (the blocks) need eliminating.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastdp.kernels import elimination, graph
from fastdp.kernels.jit import NONE, PAUSE_WORK, Array, frozen, split
from fastdp.model.inputs import MAX_ENTRIES
from fastdp.model.storage import Rows

FILL = 4  # extra entries in each half of a row, where all states are in blocks and the effort is 1
STEP_WORK = 10  # entries that a backup gets through in the time of one step of elimination
LEAK = 0.1  # at effort 1, the share of a dropped weight that ends, which steadies rough factors
RENEWING = 0.25  # in a chain that renews itself, this share of the entries leads to the first hundredth of the states
SPARE = 1024  # factor entries that each chunk has in hand at its start
TOLERANCE = 0.02  # at that fill, the share of a row's largest weight below which a weight is dropped


@dataclass
class Factors:
    solve: Callable[[Array], Array]
    exact: bool
    work: int

    def __call__(self, b: Array) -> Array:
        return self.solve(b)


def factorize(
    rows: Rows, discount: float, effort: int, budget: float, threads: int | None, transposed: bool = False
) -> Factors | None:
    """Factor the chain in which state i has row i. Give up after the work of backing up `budget` entries."""
    n_states, n_entries = len(rows), len(rows.successors)
    order, blocks = components(rows.ptr, rows.successors)
    # The search's own order suits cycles and chains. Anything wider fills in less as a wavefront.
    if len(blocks) and n_entries > 2 * n_states:
        # States that all others fall back to, as when a machine is replaced, fill in least if they come last.
        renews = bool(np.mean(rows.successors[:: n_entries // 997 | 1] < n_states / 100) > RENEWING)
        graph.sort_blocks(order, blocks, np.full(n_states, NONE), np.empty(len(blocks), np.uint32), renews)
    before = np.append(0, (blocks[:, 1] - blocks[:, 0]).cumsum(dtype=np.int64))
    n_rows = int(before[-1])
    # The fewer states are in blocks, the more each may have of the same time and memory.
    fill = int(FILL * effort * math.sqrt((n_states + 10_000) / max(n_rows, 1)))
    cuts = split(len(blocks), threads, lambda block: 16 * int(before[block]))
    rank = np.full(n_states if n_rows else 0, NONE)
    room = np.full(len(cuts), SPARE)
    elimination.measure_blocks(order, blocks, cuts, rows.ptr, fill, rank, room[1:])
    room = room.cumsum() - SPARE
    if room[-1] > MAX_ENTRIES:
        return None
    factors = np.empty((n_rows, 3), np.uint32), np.empty(room[-1], np.uint32), np.empty(room[-1]), np.empty(n_rows)
    progress = np.zeros((len(cuts) - 1, 7), np.int64)
    progress[:, 0], progress[:, 2], progress[:, 3] = cuts[:-1], before[cuts[:-1]], room[:-1]
    progress[:, 6] = SPARE
    if n_rows:
        lists = np.empty((2, n_states + len(cuts)), np.uint32)
        settings = discount, order, rank, blocks, fill, TOLERANCE * (FILL / fill) ** 2.7, 1 - LEAK / effort**4
        scratch = np.zeros(n_states), *lists, np.empty(n_rows)
        while (progress[:, 0] < cuts[1:]).any():
            if STEP_WORK * progress[:, 4].sum() > budget:
                return None
            elimination.factor(
                cuts,
                *rows.arrays,
                *settings,
                *scratch,
                *factors,
                progress,
                int(min(5 * PAUSE_WORK, budget / STEP_WORK + 1)),
            )
    work = STEP_WORK * (n_entries + n_states + int(progress[:, 4].sum()))
    substitute = elimination.substitute_transposed if transposed else elimination.substitute

    def solve(b: Array) -> Array:
        x = np.empty(len(b))
        substitute(*rows.arrays, discount, order, blocks, *factors, frozen(b), x)
        return x

    return Factors(solve, not progress[:, 5].any(), work)


def components(ptr: Array, successors: Array) -> tuple[Array, Array]:
    """Order the states as `graph.components` does, and return the order and its blocks."""
    n_states = len(ptr) - 1
    low, path = np.zeros(n_states, np.uint32), np.empty((n_states, 3), np.uint32)
    order, blocks, progress = (
        np.empty(n_states, np.uint32),
        np.empty((n_states // 2, 2), np.uint32),
        np.zeros(6, np.int64),
    )
    while not graph.components(ptr, successors, low, path, order, blocks, progress, PAUSE_WORK):
        pass
    return order, blocks[: progress[5]].copy()
