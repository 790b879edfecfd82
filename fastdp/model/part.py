"""One MPI rank's block of a model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastdp.errors import ModelError
from fastdp.kernels.jit import NO_INDICES, NO_NUMBERS, Array
from fastdp.model.assemble import Origin
from fastdp.model.dynamics import COMFORTABLE, Dynamics
from fastdp.model.given import Form
from fastdp.model.inputs import check_discount
from fastdp.model.labels import Model, Outline, Span
from fastdp.model.listing import listed, tidied
from fastdp.model.mdp import MDP
from fastdp.model.ranks import Ranks, block_at, even_starts
from fastdp.model.storage import Rows, Storage

SAMPLES = 256  # states at which the work is measured, to cut it evenly


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Part(Outline):
    """A model of which each MPI rank holds one block of states. `solve`, `evaluate` and `solve_horizon` take it."""

    comm: Any
    starts: Array  # rank r has the states from starts[r] to starts[r + 1]
    own: Any  # the block as an `MDP`, whose successors count its own states and then the ghosts; or an `Outline`
    ghosts: Array  # the other ranks' states to which this one's can lead
    source: Model | None  # the whole model, if every rank has that

    @property
    def block(self) -> range:
        """The indices of this rank's states."""
        return self.own.states.block  # type: ignore[no-any-return]

    def replace(self, *, discount: float) -> Part:
        """Return the model with another discount."""
        discount, source = check_discount(discount), self.source and self.source.replace(discount=discount)  # type: ignore[attr-defined]
        return replace(self, discount=discount, own=replace(self.own, discount=discount), source=source)

    def __repr__(self) -> str:
        return f"Part({self.block} of {self.n_states:,} states, discount={self.discount})"


def share_model(model: MDP | Dynamics, ranks: Ranks, threads: int, starts: Array | None) -> Part:
    """Take this rank's block of a model that all have."""
    if isinstance(model, MDP):
        starts = even_work(model.storage, ranks.size) if starts is None else starts
        return make_part(model, ranks, starts, *cut(model.storage, model.origin.actions, block_at(starts, ranks.rank)))
    free = model.matrix_free
    if len(model.stages) > 1 or free or (free is None and model.stored_bytes() > COMFORTABLE * ranks.size):
        return make_part(model, ranks, even_starts(model.n_states, ranks.size) if starts is None else starts)
    if starts is None:
        model.check_limits()
        edges = _edges(model.n_states)
        sampled = np.random.default_rng(0).integers(edges[:-1], edges[1:])  # even steps could fall in with the shape
        work = (model.sizes(model.stages[0], sampled.tolist()) @ [2, 1] + 2) * np.diff(edges)
        starts = _evenly(edges, np.append(0, work.cumsum()), ranks.size)
    storage, actions = listed(model, model.stages[0], block_at(starts, ranks.rank), threads)
    return make_part(model, ranks, starts, tidied(storage, model.n_states)[0] if len(actions) else storage, actions)


def from_own_pairs(build: Callable[[], tuple[MDP, Array]], comm: Any) -> Part:
    """`build` gives a model with only this rank's pairs, and their states."""
    with Ranks(comm) as ranks:
        mdp, states = build()
        ranks.agree(**{"number of states": mdp.n_states}, discount=mdp.discount, minimize=mdp.minimize)
        firsts, lasts, n_actions = ranks.numbers(
            states.min(initial=mdp.n_states), states.max(initial=-1), mdp.n_actions
        ).T.astype(np.int64)
        starts = np.append(np.minimum.accumulate(firsts[::-1])[::-1], mdp.n_states)
        if (late := lasts >= starts[1:]).any():
            raise ModelError(
                f"rank {late.argmax()} gives state {lasts[late.argmax()]}, and a later rank gives state "
                f"{starts[late.argmax() + 1]}; give each rank one run of states, in order, as fastdp.block_of does"
            )
        starts[0], whole = 0, Outline(mdp.discount, mdp.minimize, mdp.states, range(int(n_actions.max())))
        return make_part(whole, ranks, starts, *cut(mdp.storage, mdp.origin.actions, block_at(starts, ranks.rank)))


def even_work(storage: Storage, size: int) -> Array:
    """Return the starts of blocks that hold about as much as each other."""
    edges = _edges(storage.n_states)
    pairs = storage.state_ptr.take(edges).astype(np.int64)
    entries = len(storage.rows.successors) * pairs / pairs[-1] if storage.shared else storage.rows.ptr.take(pairs)
    return _evenly(edges, 2.0 * (edges + pairs) + entries, size)


def _edges(n_states: int) -> Array:
    return even_starts(n_states, min(n_states, SAMPLES))


def _evenly(edges: Array, work_before: Array, size: int) -> Array:
    return np.interp(np.linspace(0, work_before[-1], size + 1), work_before, edges).round().astype(np.int64)


def cut(storage: Storage, actions: Array, block: range) -> tuple[Storage, Array]:
    """Return a block's pairs, with the run of rows that they use. It only slices, so the arrays may be in a file."""
    state_ptr, rows = storage.state_ptr[block.start : block.stop + 1], storage.rows
    pairs = used = slice(int(state_ptr[0]), int(state_ptr[-1]))
    if len(pair_row := storage.pair_row[pairs] if storage.shared else NO_INDICES):
        used = slice(int(pair_row.min()), int(pair_row.max()) + 1)
        pair_row = pair_row - pair_row.min()
    elif storage.shared:
        used = slice(0, 0)
    ptr = rows.ptr[used.start : used.stop + 1]
    entries = slice(int(ptr[0]), int(ptr[-1]))
    rows = Rows(ptr - ptr[0], rows.successors[entries], rows.probabilities[entries], rows.width, rows.endings[used])
    ends = bool(rows.endings.any() or (state_ptr[1:] == state_ptr[:-1]).any())
    part = Storage(state_ptr - state_ptr[0], storage.rewards[pairs], pair_row, rows, ends, 0.0, NO_NUMBERS)
    return part.with_errors(storage.errors[pairs]), actions[pairs]


def make_part(whole: Model, ranks: Ranks, starts: Array, storage: Storage | None = None, actions: Any = None) -> Part:
    """Without the block's storage, the model is solved matrix-free."""
    block, ghosts = block_at(starts, ranks.rank), np.empty(0, np.int64)
    own: Any = Outline(whole.discount, whole.minimize, Span(whole.states, block), whole.actions)
    if storage is not None:
        storage, ghosts = _renumbered(_without_idle_rows(storage), block, whole.n_states)
        form = Form("table", len(block), (len(block), whole.n_actions), None)
        origin = Origin(form, whole.n_actions, actions, None, None, np.empty((0, 4), np.int64), None)
        own = MDP(storage, origin, own.discount, own.minimize, own.states, own.actions)
    common = whole.discount, whole.minimize, whole.states, whole.actions
    source = None if isinstance(whole, Outline) else whole
    return Part(*common, comm=ranks.comm, starts=starts, own=own, ghosts=ghosts, source=source)


def _without_idle_rows(storage: Storage) -> Storage:
    used = np.zeros(len(storage.rows), bool)
    used[storage.pair_row] = True
    if not storage.shared or used.all():
        return storage
    rows, endings = storage.rows.gather(np.flatnonzero(used).astype(np.uint32), 1)[0], storage.rows.endings
    rows = replace(rows, endings=endings[used] if len(endings) else endings)
    return replace(storage, rows=rows, pair_row=(used.cumsum() - 1).astype(np.uint32)[storage.pair_row])


def _renumbered(storage: Storage, block: range, n_states: int) -> tuple[Storage, Array]:
    # Of these two arrays over all states, only the pages that are written take memory.
    reached, numbers = np.zeros(n_states, bool), np.zeros(n_states, np.uint32)
    reached[storage.rows.successors] = True
    ghosts = ghosts_among(reached, block)
    numbers[block.start : block.stop], numbers[ghosts] = np.arange(len(block)), len(block) + np.arange(len(ghosts))
    return replace(storage, rows=replace(storage.rows, successors=numbers[storage.rows.successors])), ghosts


def ghosts_among(reached: Array, block: range) -> Array:
    return np.append(np.flatnonzero(reached[: block.start]), block.stop + np.flatnonzero(reached[block.stop :]))
