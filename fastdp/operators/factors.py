"""Solve a policy's equations x = b + discount * P x, exactly where that is cheap and roughly elsewhere.

States are taken component by component, successors first. A state on no cycle then needs one
substitution, and only the components with several states (the blocks) need eliminating.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastdp.kernels import elimination, graph
from fastdp.kernels.jit import NONE, PAUSE_WORK, Array, frozen, split
from fastdp.model.inputs import MAX_ENTRIES
from fastdp.model.storage import Rows

FILL = 4  # extra entries in each half of a row, where all states are in blocks and the effort is 1
STEP_WORK = 10  # entries that a backup gets through in the time of one step of elimination
LEAK = 0.1  # at effort 1, the share of a dropped weight that ends, which steadies rough factors
RENEWING = 0.25  # in a chain that renews itself, this share of the entries leads to the first hundredth of the states
STALLED = 8  # from this effort, a chain without a discount is eliminated in full if it can be
FEW_STATES, MANY_STATES = 1000, 250_000  # so few need no special order for that, and so many never get that effort
FULL, BAND_WORK = 128, 20  # the fill that this needs; and its steps, at the least, over the cube of the bandwidth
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
    eliminate = partial(_eliminate, rows, discount, blocks, 1 - LEAK / effort**4, threads, transposed)
    stalled = effort >= (STALLED // 2 if n_states >= MANY_STATES else STALLED)
    if discount == 1 and stalled and n_states > FEW_STATES and len(blocks):
        wanted = _least_filling(rows, order, blocks, 4 * budget)
        if wanted is not None and (full := eliminate(_sorted(order, blocks, wanted), FULL, n_states, 0.0, 4 * budget)):
            return full
    # The search's own order suits cycles and chains. Anything wider fills in less as a wavefront.
    if len(blocks) and n_entries > 2 * n_states:
        # States that all others fall back to, as when a machine is replaced, fill in least if they come last.
        renews = np.mean(rows.successors[:: n_entries // 997 | 1] < n_states / 100) > RENEWING
        order = _sorted(order, blocks, np.arange(n_states, dtype=np.uint32)[:: -1 if renews else 1])
    # The fewer states are in blocks, the more each may have of the same time and memory.
    fill = int(FILL * effort * math.sqrt((n_states + 10_000) / max(int((blocks[:, 1] - blocks[:, 0]).sum()), 1)))
    return eliminate(order, fill, fill, TOLERANCE * (FILL / fill) ** 2.7, budget)


def _sorted(order: Array, blocks: Array, wanted: Array) -> Array:
    order, scratch = order.copy(), (np.full(len(order), NONE), np.empty(len(blocks), np.uint32))
    graph.sort_blocks(order, blocks, *scratch, frozen(wanted, np.uint32))
    return order


def _least_filling(rows: Rows, order: Array, blocks: Array, budget: float) -> Array | None:
    """Order the states by minimum degree, if the blocks are narrow enough, as a plane is, to eliminate in full."""
    from scipy import sparse
    from scipy.sparse import csgraph, linalg

    n_states, moves = len(rows), rows.matrix(len(rows)).tocoo()
    homes = np.empty(n_states, np.int64)
    homes[order] = np.searchsorted(blocks.ravel(), np.arange(n_states), "right")  # odd within a block
    inner = (homes[moves.row] == homes[moves.col]) & (homes[moves.row] % 2 == 1)
    here, there = moves.row[inner].astype(np.int32), moves.col[inner].astype(np.int32)
    links = sparse.csc_array((np.ones(len(here)), (here, there)), moves.shape)
    places = np.argsort(csgraph.reverse_cuthill_mckee(links))
    band = float(np.abs(places[here] - places[there]).max())
    if band**2 > 10 * n_states or STEP_WORK * BAND_WORK * band**3 > budget:
        return None
    # SciPy offers this order only as part of a factorisation, so ask for the emptiest one.
    options = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
    return np.argsort(
        linalg.spilu(links + len(here) * sparse.eye_array(n_states, format="csc"), 1, 1, **options).perm_c
    )


def _eliminate(
    rows: Rows,
    discount: float,
    blocks: Array,
    staying: float,
    threads: int | None,
    transposed: bool,
    order: Array,
    fill: int,
    widest: int,
    tolerance: float,
    budget: float,
) -> Factors | None:
    n_states, n_entries = len(rows), len(rows.successors)
    before = np.append(0, (blocks[:, 1] - blocks[:, 0]).cumsum(dtype=np.int64))
    n_rows = int(before[-1])
    if STEP_WORK * n_rows * (n_entries / n_states) ** 2 / 8 > budget:  # rows this wide would surely use it up
        return None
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
        settings = discount, order, rank, blocks, fill, widest, tolerance, staying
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
