"""Values kept in double length, and how far they are from satisfying the Bellman equation."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastdp.errors import ModelError
from fastdp.kernels import undiscounted
from fastdp.kernels.jit import NONE, Array, frozen
from fastdp.model.storage import Storage


class Gaps(NamedTuple):
    """reward + E[v(next)] - v for each pair, and the most that this is wrong by."""

    gaps: Array
    errors: Array

    def choose(self, storage: Storage, threads: int | None, ties: Array | None = None) -> tuple[Array, Array]:
        """Return the lowest pair of each state that may be within `ties` of the best, and a limit on the best gap."""
        choice, highest = np.empty(storage.n_states, np.uint32), np.empty(storage.n_states)
        ties = np.zeros(storage.n_states) if ties is None else ties
        undiscounted.lowest_of_the_best(storage.cuts(threads), storage.state_ptr, *self, ties, choice, highest)
        return choice, highest

    def taken(self, choice: Array) -> Gaps:
        """For each state, those of its chosen pair; 0 if it has none."""
        return Gaps(
            *(np.where(choice == NONE, 0.0, array.take(choice, mode="clip") if len(array) else 0.0) for array in self)
        )


class Estimate(NamedTuple):
    """The values are `high + low`, and `low` is below the rounding of `high`."""

    high: Array
    low: Array

    @classmethod
    def of(cls, values: Array) -> Estimate:
        return cls(values, np.zeros_like(values))

    def plus(self, change: Array) -> Estimate:
        change = change + self.low
        high = self.high + change
        taken = high - self.high
        return Estimate(high, (self.high - (high - taken)) + (change - taken))

    def check(self, storage: Storage, threads: int | None, rewards: Array | None = None) -> Gaps:
        """Other `rewards`, if given, are taken as exact."""
        paid, errors = (storage.rewards, storage.errors) if rewards is None else (frozen(rewards), storage.errors[:0])
        out, rows = Gaps(*np.empty((2, len(paid)))), storage.rows
        model = storage.state_ptr, paid, storage.pair_row, *rows.arrays, rows.endings, errors
        undiscounted.gaps(storage.cuts(threads), *model, rows.error, *self, *out)
        return out


def check_finite(values: Array) -> None:
    if not np.isfinite(values).all():
        raise ModelError("the values overflow float64; scale the rewards, and any initial values, down")
