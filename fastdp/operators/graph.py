"""What follows from which outcomes can happen at all: reachability, and end components.

A question is asked of the *alive* pairs, a mask. *Exits* are each pair's chance of a way out that counts as arriving.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastdp.kernels import structure
from fastdp.kernels.jit import NO_INDICES, NO_NUMBERS, NONE, Array, frozen, split
from fastdp.model.inputs import MAX_ENTRIES, check_size
from fastdp.model.storage import Storage
from fastdp.operators.factors import components


class EndComponents(NamedTuple):
    """The largest sets of states in which some policy can stay for ever, and visit each."""

    labels: Array  # int64 (states,), from 0; -1 outside all
    inside: Array  # bool (pairs,): those that stay within their component
    total: int

    def holding(self, states: Array) -> Array:
        """Mark the states of the components that hold any of these."""
        held = np.zeros(self.total + 1, bool)
        held[self.labels[states]] = True
        held[-1] = False
        return held[self.labels]


class Graph:
    def __init__(self, storage: Storage, threads: int | None) -> None:
        check_size(storage.spelt_out_entries, MAX_ENTRIES, "transitions once its shared rows are spelt out")
        self.storage, self.threads, self.n_states, self.n_pairs = (
            storage,
            threads,
            storage.n_states,
            len(storage.rewards),
        )
        self.state_ptr, self.rows = storage.state_ptr, storage.unshared_rows(threads)
        self.owner = frozen(np.repeat(np.arange(self.n_states, dtype=np.uint32), np.diff(self.state_ptr)))
        self.no_exits, ends = frozen(np.zeros(self.n_pairs)), storage.rows.endings
        self.endings = self.no_exits if not len(ends) else frozen(ends[storage.pair_row]) if storage.shared else ends
        self.terminal = self.state_ptr[1:] == self.state_ptr[:-1]
        self._cuts = self.rows.cuts(threads)

    @cached_property
    def _into(self) -> tuple[Array, Array]:
        """As CSR, the pairs that lead to each state."""
        ptr, pairs = np.zeros(self.n_states + 2, np.uint32), np.empty(len(self.rows.successors), np.uint32)
        structure.file_pairs(*self.rows.arrays[:2], ptr[2:], pairs[:0])
        np.cumsum(ptr, out=ptr)
        if len(pairs):
            structure.file_pairs(*self.rows.arrays[:2], ptr[1:], pairs)
        return ptr, pairs

    @cached_property
    def _moving(self) -> Array:
        """The pairs that do not just stay put."""
        moving = np.empty(self.n_pairs, bool)
        structure.crossing(
            self._cuts, self.owner, *self.rows.arrays[:2], np.arange(self.n_states, dtype=np.uint32), moving
        )
        return moving | (self.endings > 0)

    def everything(self) -> Array:
        return np.ones(self.n_pairs, bool)

    def by_pair(self, by_state: Array) -> Array:
        return by_state.take(self.owner, mode="clip")

    def having(self, pairs: Array) -> Array:
        """Mark the states that have any of the marked pairs."""
        states = np.zeros(self.n_states, bool)
        states[self.owner[pairs]] = True
        return states

    def chance_of(self, states: Array) -> Array:
        """Return each pair's chance of going on in one of the marked states."""
        return self.storage.expect(states) if states.any() else self.no_exits

    def first_pairs(self, alive: Array) -> Array:
        """Return each state's lowest alive pair, or `NONE`."""
        choice, pairs = np.full(self.n_states, NONE), np.flatnonzero(alive)[::-1]
        choice[self.owner[pairs]] = pairs  # of repeated places, the last is kept
        return choice

    def layers(self, alive: Array, *goals: tuple[Array | None, Array | None]) -> tuple[Array, Array]:
        """Count the moves to a goal, a mask of states with exits, and then from what is left to the next goal.

        Return those counts, `NONE` where no goal can be reached, and the states in the order reached.
        """
        layer, order, tail = np.full(self.n_states, NONE), np.empty(self.n_states, np.uint32), 0
        for states, exits in goals:
            head, base = tail, layer[order[tail - 1]] + 1 if tail else 0
            for depth, mask in enumerate((states, None if exits is None else self.having(alive & (exits > 0)))):
                if mask is not None:
                    new = np.flatnonzero(mask & (layer == NONE))
                    layer[new], order[tail : tail + len(new)], tail = base + depth, new, tail + len(new)
            if head < tail < self.n_states:
                tail = structure.spread(*self._into, self.owner, alive, layer, order, head, tail)
        return layer, order[:tail]

    def reaching(self, alive: Array, states: Array | None, exits: Array | None = None) -> Array:
        """Mark the states that can arrive."""
        return self.layers(alive, (states, exits))[0] != NONE

    def steer(self, choice: Array, alive: Array, states: Array | None, exits: Array | None = None) -> Array:
        """Where a state can arrive and is not yet there, choose its likeliest step nearer. Mark all that can."""
        layer = self.layers(alive, (states, exits))[0]
        alive, exits = (
            alive if states is None else alive & ~self.by_pair(states),
            self.no_exits if exits is None else frozen(exits),
        )
        structure.steer(
            split(self.n_states, self.threads), self.state_ptr, *self.rows.arrays, alive, exits, layer, choice
        )
        return layer != NONE

    def surely_reaching(self, alive: Array, states: Array, exits: Array) -> tuple[Array, Array]:
        """Mark the states from which some policy arrives for certain, and their pairs that keep that possible."""
        safe, gone, limit = alive & ~self.by_pair(states), np.zeros(self.n_states, bool), 0
        while (lost := ~self.reaching(safe, states, exits) & ~gone).any():
            gone, limit = gone | self.peel(safe, lost, exits, limit), 2 * limit + 8
            safe &= ~self.by_pair(gone)
        return ~gone, safe | (alive & self.by_pair(states) & (self.chance_of(gone) == 0))

    def peel(
        self, alive: Array, gone: Array, exits: Array | None = None, limit: int = 0, suspects: Array = NO_INDICES
    ) -> Array:
        """Kill the pairs that lead to a gone state, in place, and so on with each state that loses its last.

        With a `limit`, closed sets of up to so many states go too, and so staying put does not count.
        Return the mask of all that are gone.
        """
        counts = np.bincount(self.owner[alive & self._moving if limit else alive], minlength=self.n_states)
        marks, stacks, first = gone.astype(np.uint8), np.empty((3, self.n_states), np.uint32), np.flatnonzero(gone)
        stacks[0, : len(first)], stacks[1, : len(suspects)] = first, suspects
        marks[suspects] |= structure.SUSPECT
        graph = self.state_ptr, *self.rows.arrays[:2], *self._into, self.owner
        exits = self.no_exits if exits is None else frozen(exits)
        structure.peel(
            *graph, alive, exits, counts, marks, stacks, len(first), len(suspects), min(limit, self.n_states)
        )
        return (marks & structure.GONE).view(bool)

    def components(self, alive: Array | None = None) -> tuple[Array, Array]:
        """Label the strongly connected components, each above all that it can reach. Also return the blocks."""
        successors = self.rows.successors
        if alive is not None and not alive.all():
            successors = np.empty_like(successors)
            structure.live_edges(self._cuts, self.owner, *self.rows.arrays[:2], alive, successors)
        order, blocks = components(frozen(self.rows.ptr[self.state_ptr]), frozen(successors))
        joined = np.zeros(self.n_states + 1, np.int8)
        joined[blocks[:, 0] + 1], joined[blocks[:, 1]] = 1, -1
        labels = np.empty(self.n_states, np.uint32)
        labels[order] = (joined[:-1].cumsum(dtype=np.int8) == 0).cumsum(dtype=np.uint32) - 1
        return labels, blocks

    def end_components(self, alive: Array) -> EndComponents:
        inside, leaves, limit = alive & (self.endings == 0), np.empty(self.n_pairs, bool), 0
        labels = np.zeros(self.n_states, np.uint32)
        while inside.any():
            labels = self.components(inside)[0]
            structure.crossing(self._cuts, self.owner, *self.rows.arrays[:2], labels, leaves)
            leaves &= inside
            if not leaves.any():
                break
            inside &= ~leaves
            touched, left = self.having(leaves), self.having(inside)
            if left.any():
                self.peel(inside, touched & ~left, None, limit, np.flatnonzero(touched & left) if limit else NO_INDICES)
            limit = 2 * limit + 8
        members, used = self.having(inside), np.zeros(self.n_states, bool)
        used[labels[members]] = True
        return EndComponents(np.where(members, used.cumsum()[labels] - 1, -1), inside, int(used.sum()))

    def part(self, alive: Array, rewards: Array, errors: Array, states: Array | None = None) -> tuple[Storage, Array]:
        """Return the model of the alive pairs, and which they are. Given `states`, it has only those, in that order."""
        pairs, renamed, owners = np.flatnonzero(alive), NO_INDICES, self.owner[alive]
        if states is not None:
            renamed = np.zeros(self.n_states, np.uint32)
            renamed[states] = np.arange(len(states))
            owners = renamed[owners]
            pairs = pairs[sorting(owners)]
        state_ptr = pointers(owners, self.n_states if states is None else len(states))
        rows, paid = self.rows.gather(pairs.astype(np.uint32), self.threads, frozen(rewards), renamed)
        endings = self.endings[pairs]
        ends = bool(endings.any() or (state_ptr[1:] == state_ptr[:-1]).any())
        rows = type(rows)(*rows.arrays, rows.width, endings if endings.any() else NO_NUMBERS)
        storage = Storage(state_ptr, paid, NO_INDICES, rows, ends, 0.0, NO_NUMBERS)
        return storage.with_errors(errors[pairs] if len(errors) else errors), pairs


def sorting(keys: Array) -> Array:
    """A stable argsort of 32-bit keys, several times as quick as NumPy's own."""
    if (keys[1:] >= keys[:-1]).all():
        return np.arange(len(keys))
    packed = keys.astype(np.int64) << 32 | np.arange(len(keys))
    packed.sort()
    return packed & 0xFFFFFFFF


def pointers(owners: Array, count: int) -> Array:
    ptr = np.zeros(count + 1, np.uint32)
    np.cumsum(np.bincount(owners, minlength=count), out=ptr[1:])
    return ptr
