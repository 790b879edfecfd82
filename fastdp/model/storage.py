"""A checked model as CSR on two levels: state -> its pairs, and row -> its successors and probabilities."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from fastdp.kernels import bellman, build
from fastdp.kernels.accurate import row_error
from fastdp.kernels.jit import NO_INDICES, NO_NUMBERS, NONE, Array, frozen, split


def entries_before(cuts: Array, wanted: Array, ptr: Array) -> Array:
    """Count the entries that the `wanted` rows have before each cut."""
    counts = np.zeros(len(cuts), np.int64)
    build.count_entries(cuts, wanted, ptr, counts[1:])
    return counts.cumsum()


class Scratch(dict[str, Array]):
    """Hands out the same memory again under the same name. Fresh pages can cost more than filling them."""

    def take(self, name: str, size: int, dtype: Any) -> Array:
        if name not in self or len(self[name]) < size:
            self.pop(name, None)
            self[name] = np.empty(size + size // 256, dtype)
        return self[name][:size]


class FrozenArrays:
    """Keeps a dataclass's arrays read-only, also through pickling."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray) and value.flags.writeable:
                object.__setattr__(self, name, frozen(value))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, field.name) for field in fields(self))  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Rows(FrozenArrays):
    """Distributions over the next state. A row's successors may be unsorted, and may repeat."""

    ptr: Array  # uint32 (rows + 1,)
    successors: Array  # uint32 (entries,)
    probabilities: Array  # float64 (entries,)
    width: int  # the most terms that went into one row, which sets its rounding error
    endings: Array  # float64 (rows,): the chance of ending. Empty if no row can end, and in working copies

    def __len__(self) -> int:
        return len(self.ptr) - 1

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        return self.ptr, self.successors, self.probabilities

    @property
    def error(self) -> float:
        return row_error(self.width)

    def cuts(self, threads: int | None) -> Array:
        return split(len(self), threads, lambda row: int(self.ptr[row]) + 2 * row)

    def matrix(self, n_states: int) -> Any:
        """Return the rows as a SciPy matrix, which shares their memory unless it needs wider indices."""
        ptr = self.ptr.view(np.int32) if len(self.successors) < 2**31 else self.ptr.astype(np.int64)
        return sparse.csr_array((self.probabilities, self.successors.view(np.int32), ptr), (len(self), n_states))

    def gather(
        self,
        wanted: Array,
        threads: int | None,
        rewards: Array | None = None,
        renamed: Array = NO_INDICES,
        padded: int = 0,
        scratch: Scratch | None = None,
    ) -> tuple[Rows, Array]:
        """Copy the `wanted` rows and, if given, a reward for each. `NONE` gives an empty row that pays 0.

        Successors are `renamed`, and all rows are `padded` to one length, if those are given.
        """
        wanted, length = frozen(wanted), len(self.successors) // max(len(self), 1) + 2
        cuts = split(len(wanted), threads, lambda row: row * length)
        cursor = cuts.astype(np.int64) * padded if padded else entries_before(cuts, wanted, self.ptr)
        take = (Scratch() if scratch is None else scratch).take
        ptr, out_rewards = (
            take("ptr", len(wanted) + 1, np.uint32),
            take("rewards", 0 if rewards is None else len(wanted), float),
        )
        ptr[0], rewards = 0, NO_NUMBERS if rewards is None else rewards
        out = ptr, take("successors", cursor[-1], np.uint32), take("probabilities", cursor[-1], float)
        build.gather_rows(cuts, wanted, *self.arrays, rewards, frozen(renamed), padded, cursor, *out, out_rewards)
        return Rows(*out, self.width, NO_NUMBERS), out_rewards


@dataclass(frozen=True, eq=False)
class Storage(FrozenArrays):
    """All that a backup reads. Rewards are maximised: costs are stored negated."""

    state_ptr: Array  # uint32 (states + 1,); a state without pairs is terminal
    rewards: Array  # float64 (pairs,)
    pair_row: Array  # uint32 (pairs,); empty where pair i has row i
    rows: Rows
    ends: bool  # whether some row can end, or some state is terminal
    slack: float  # the most that a reward which matters is wrong by, beyond the relative `REWARD_ERROR`
    errors: Array  # float64 (pairs,): that error for each pair; empty if the slack is 0, and in working copies

    def with_errors(self, errors: Array) -> Storage:
        return replace(self, slack=float(errors.max(initial=0)), errors=errors)

    @property
    def n_states(self) -> int:
        return len(self.state_ptr) - 1

    @property
    def shared(self) -> bool:
        return len(self.pair_row) > 0

    @property
    def arrays(self) -> tuple[Array, ...]:
        return self.state_ptr, self.rewards, self.pair_row, *self.rows.arrays

    def row_of(self, pairs: Array) -> Array:
        return self.pair_row[pairs] if self.shared else pairs

    def unshared_rows(self, threads: int | None) -> Rows:
        """Return rows in which pair i has row i: a copy, if they were shared."""
        return self.rows.gather(self.pair_row, threads)[0] if self.shared else self.rows

    def pair_states(self) -> Array:
        return np.repeat(np.arange(self.n_states), np.diff(self.state_ptr))

    def cuts(self, threads: int | None) -> Array:
        def work_before(state: int) -> int:
            pairs = int(self.state_ptr[state])
            return 2 * (state + pairs) + (0 if self.shared else int(self.rows.ptr[pairs]))

        return split(self.n_states, threads, work_before)

    def expect(self, values: Array, pairs: Array | None = None) -> Array:
        """Return the expected next value of some pairs, or of all."""
        rows = self.rows if pairs is None else self.rows.gather(self.row_of(pairs).astype(np.uint32), None)[0]
        expected = np.empty(len(rows))
        bellman.expect(rows.cuts(None), *rows.arrays, np.require(values, np.float64, ["C", "A", "W"]), expected)
        return expected[self.pair_row] if pairs is None and self.shared else expected

    def legs(self, order: Array, longest: int, threads: int | None) -> list[Array]:
        """Cut a sweep that spells rows out into legs of about `longest` entries, and each into chunks."""
        if (threads == 1 or not self.shared) and self.spelt_out_entries <= longest:
            return [self.cuts(threads)]
        work = self._spelt_out_work[order] if len(order) else self._spelt_out_work
        before = np.append(0, work.cumsum())
        stops = np.unique(np.searchsorted(before, np.append(np.arange(0, before[-1], longest), before[-1]))).tolist()
        return [
            np.uint64(start) + split(stop - start, threads, (before[start : stop + 1] - before[start]).item)
            for start, stop in pairwise(stops)
        ]

    @cached_property
    def _spelt_out_work(self) -> Array:
        lengths = np.diff(self.rows.ptr) + np.uint32(2)
        before = np.append(0, (lengths[self.pair_row] if self.shared else lengths).cumsum(dtype=np.int64))
        return np.diff(before[self.state_ptr]) + 2

    @cached_property
    def spelt_out_entries(self) -> int:
        """The entries that the model would have if no rows were shared."""
        if not self.shared:
            return len(self.rows.successors)
        return int(np.diff(self.rows.ptr)[self.pair_row].sum(dtype=np.int64))

    @cached_property
    def _one_each(self) -> Array:
        return frozen(np.arange(self.n_states + 1, dtype=np.uint32))

    def restrict(self, choice: Array, threads: int | None, scratch: Scratch | None = None) -> Storage:
        """Keep the one pair `choice[state]` of each state."""
        state_ptr = self._one_each
        if not self.shared:
            rows, rewards = self.rows.gather(choice, threads, self.rewards, scratch=scratch)
            return Storage(state_ptr, rewards, NO_INDICES, rows, self.ends, self.slack, NO_NUMBERS)
        taken, used, pair_row = np.empty((3, self.n_states), np.uint32)
        rewards, places = np.empty(self.n_states), np.full(len(self.rows) + 1, NONE)
        n_used, distinct, total = build.pick_rows(
            choice, self.pair_row, self.rewards, self.rows.ptr, places, taken, rewards, used, pair_row
        )
        # Where few states share a row under this policy, each may as well have its own.
        wanted, pair_row = (taken, NO_INDICES) if total <= 2 * distinct else (used[:n_used], pair_row)
        rows, _ = self.rows.gather(wanted, threads, scratch=scratch)
        return Storage(state_ptr, rewards, pair_row, rows, self.ends, self.slack, NO_NUMBERS)
