"""The operator of a model that is held as CSR in main memory."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fastdp.kernels import accurate, bellman
from fastdp.kernels.jit import NO_INDICES, NO_NUMBERS, Array, frozen
from fastdp.model.storage import Scratch, Storage
from fastdp.operators.base import Backups, Preconditioner
from fastdp.operators.factors import factorize
from fastdp.operators.host import HostOperator

SMALL_WORK = 60_000  # up to here, one thread looping in a kernel beats several called from Python
LONGEST_CALL = 100_000_000  # entries that one in-place sweep may touch before it lets Ctrl-C in


class StoredOperator(HostOperator):
    def __init__(
        self,
        storage: Storage,
        discount: float,
        threads: int | None,
        one_action: bool = False,
        analysis: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(storage.n_states, threads)
        self.analysis = {} if analysis is None else analysis  # outlives the operator; see `MDP.analysis`
        self.storage, self.discount, self.one_action = storage, discount, one_action
        self.scratch = Scratch()
        self.n_pairs = len(storage.rewards)
        self.ends, self.width, self.slack = storage.ends, storage.rows.width, storage.slack
        self.work = len(storage.rows.successors) + 2 * (self.n_pairs + self.n_states)
        self._cuts = storage.cuts(threads)
        self._row_cuts = storage.rows.cuts(threads) if storage.shared else self._cuts
        self._expected = np.empty(len(storage.rows) if storage.shared else 0)
        self._model = *storage.arrays, self._expected, discount, self.tie_share, self.slack

    @cached_property
    def can_spell_out(self) -> bool:
        """Whether visiting a shared row once for each of its pairs is affordable."""
        storage, limit = self.storage, 2 * self.work + 16 * self.n_states
        if not storage.shared:
            return True
        return self.n_pairs * int(np.diff(storage.rows.ptr).min()) <= limit and storage.spelt_out_entries <= limit

    def worth_nothing(self) -> bool:
        return self.storage.rewards.max(initial=0) == 0 and super().worth_nothing()

    def backup(self, values: Array) -> Backups:
        if self.one_action and not self.storage.shared:
            return self.advance(values, 1)
        out, choice, parts = (
            np.empty(self.n_states),
            np.empty(self.n_states, np.uint32),
            np.empty((len(self._cuts) - 1, 4)),
        )
        extent = self._backup_into(values, out, choice, parts)
        return Backups(out, choice, np.array([extent]))

    def _backup_into(self, values: Array, out: Array, choice: Array, parts: Array) -> list[float]:
        if len(self._expected):
            bellman.expect(self._row_cuts, *self.storage.rows.arrays, values, self._expected)
        bellman.backup(self._cuts, *self._model, values, out, choice, parts)
        return list(map(max, parts.T.tolist()))

    def backup_zeros(self) -> Backups:
        """Back up as if every row were empty, which saves reading them."""
        if self.storage.shared or len(self.storage.rows.successors) < max(5 * self.n_pairs, 10**6):
            return super().backup_zeros()
        rows = replace(self.storage.rows, ptr=np.zeros(self.n_pairs + 1, np.uint32))
        hollow = StoredOperator(replace(self.storage, rows=rows), self.discount, self.threads, self.one_action)
        return hollow.backup(np.zeros(self.n_states))

    def iterate(self, values: Array, sweeps: int, enough: float) -> Backups:
        if sweeps == 1:
            return self.backup(values)
        buffers = values.copy(), np.empty(self.n_states)
        choice, extents = np.empty(self.n_states, np.uint32), np.empty((sweeps, 4))
        if self.work <= SMALL_WORK:
            done = bellman.iterate(*self._model, *buffers, choice, extents, enough, not self.ends)
        else:
            parts = np.empty((len(self._cuts) - 1, 4))
            for done in range(1, sweeps + 1):
                extents[done - 1] = extent = self._backup_into(buffers[1 - done % 2], buffers[done % 2], choice, parts)
                if not self.residual(extent) > enough:
                    break
        return Backups(buffers[done % 2], choice, extents[:done])

    def induct(self, values: Array, choices: Array) -> Array:
        extents, parts = np.empty((len(choices), 4)), np.empty((len(self._cuts) - 1, 4))
        if self.work <= SMALL_WORK:
            bellman.induct(*self._model, values, choices, extents)
            return extents
        for stage in reversed(range(len(choices))):
            extents[stage] = self._backup_into(values[stage + 1], values[stage], choices[stage], parts)
        return extents

    def advance(self, values: Array, sweeps: int) -> Backups:
        storage = self.storage
        if storage.shared or not self.one_action:
            return super().advance(values, sweeps)
        model, spare = (
            (storage.rewards, *storage.rows.arrays, self.discount),
            [np.empty(self.n_states) for _ in range(2)],
        )
        bellman.follow(self._cuts, *model, values, spare[0], 1)
        if len(self._cuts) == 2:
            bellman.follow(self._cuts, *model, *spare, sweeps - 1)
        else:
            for sweep in range(sweeps - 1):
                bellman.follow(self._cuts, *model, spare[sweep % 2], spare[1 - sweep % 2], 1)
        new = spare[1 - sweeps % 2]
        return Backups(new, storage.state_ptr[:-1], self.extent(spare[sweeps % 2] if sweeps > 1 else values, new))

    def stretch(self, reach: int = 1) -> Array:
        """With this, `relax` takes the `reach` states from each on to move with it. 1 solves self-loops out."""
        storage, stretch = self.storage, np.empty(self.n_pairs)
        for cuts in storage.legs(NO_INDICES, LONGEST_CALL, self.threads):
            bellman.staying(
                cuts, storage.state_ptr, storage.pair_row, *storage.rows.arrays, self.discount, reach, stretch
            )
        return frozen(stretch)

    def relax(
        self, values: Array, sweeps: int, enough: float, order: Array = NO_INDICES, stretch: Array = NO_NUMBERS
    ) -> Backups:
        """Sweep in place `sweeps` times, or until no change exceeds `enough`. Each thread takes a block of states.

        A given `order` is followed exactly, on one thread.
        """
        n_states, work = self.n_states, self.storage.spelt_out_entries + 2 * self.n_pairs
        model, choice = (*self.storage.arrays, self.discount, frozen(order), stretch), np.empty(n_states, np.uint32)
        legs = self.storage.legs(order, LONGEST_CALL, 1 if len(order) else self.threads)
        blocks = max(len(cuts) for cuts in legs) - 1
        live = np.concatenate([values] * min(blocks, 2))
        extents = np.empty((sweeps, 4))
        if blocks == 1 and work * sweeps <= LONGEST_CALL:
            return Backups(live, choice, extents[: bellman.relax_often(*model, live, choice, extents, enough)])
        for sweep in range(sweeps):
            if sweep and blocks > 1:
                live[n_states:] = live[:n_states]
            parts = np.full((len(legs), blocks, 4), -np.inf)
            for cuts, part in zip(legs, parts, strict=True):
                bellman.relax(cuts, *model, live, choice, part)
            extents[sweep] = parts.max(axis=(0, 1))
            if not extents[sweep, :2].max() > enough:
                break
        return Backups(live[:n_states], choice, extents[: sweep + 1])

    def restrict(self, choice: Array) -> StoredOperator:
        if self.one_action:
            return self
        return StoredOperator(
            self.storage.restrict(choice, self.threads, self.scratch), self.discount, self.threads, one_action=True
        )

    def recentre(self, values: Array, reach: float) -> StoredOperator:
        storage, rows = self.storage, self.storage.rows
        self.scratch.clear()
        centred, advantages, slack = np.empty((len(rows), 3)), np.empty(self.n_pairs), np.zeros(len(self._cuts) - 1)
        accurate.centred_rows(rows.cuts(self.threads), *rows.arrays, rows.endings, values, centred)
        accurate.advantages(
            self._cuts,
            *storage.arrays[:3],
            storage.errors,
            centred,
            self.row_error,
            self.discount,
            values,
            reach,
            advantages,
            slack,
        )
        storage = replace(storage, rewards=advantages, slack=float(slack.max()), errors=NO_NUMBERS)
        return StoredOperator(storage, self.discount, self.threads, self.one_action, dict(self.analysis))

    def expect(self, values: Array) -> Array:
        out = np.empty(len(self.storage.rows))
        bellman.expect(self._row_cuts, *self.storage.rows.arrays, values, out)
        return out[self.storage.pair_row] if self.storage.shared else out

    def own_rewards(self) -> Array:
        return self.storage.rewards

    def preconditioner(self, effort: int, budget: float) -> Preconditioner | None:
        if not self.can_spell_out:
            return None
        asked = self.storage.rows, self.discount, effort, budget  # the same chain may come back with other rewards
        if self.analysis.get("factored") != asked:
            self.analysis |= {"factored": None, "factors": None}  # room for the new ones
            rows = self.storage.unshared_rows(self.threads)
            factors = factorize(rows, self.discount, effort, budget * self.work, self.threads)
            self.analysis |= {"factored": asked, "factors": factors}
        return self.analysis["factors"]
