"""Turn whatever array or matrix the caller has into the few forms that the kernels take."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse

from fastdp.errors import ModelError
from fastdp.kernels import build
from fastdp.kernels.jit import NO_NUMBERS, Array, all_threads, frozen, split
from fastdp.model.storage import FrozenArrays

MAX_STATES = 2**31 - 1
MAX_ENTRIES = 2**32 - 2
BLOCK = 2**18  # numbers converted at a time, so that no whole second copy is made


@dataclass(frozen=True, eq=False)
class Outcomes(FrozenArrays):
    """Rows as the caller gave them: unmerged, not rescaled, and perhaps still views of their arrays."""

    ptr: Array  # uint32 (rows + 1,)
    successors: Array  # uint32 (entries,)
    probabilities: Array  # float64 (entries,)
    rewards: Array  # float64 (entries,); empty unless rewards come per transition
    ends: bool = False  # if so, successor n_states + s means "go to s and end"

    def __len__(self) -> int:
        return len(self.ptr) - 1

    def cuts(self) -> Array:
        return split(len(self), None, lambda row: int(self.ptr[row]) + 2 * row)

    def only(self, rows: Array) -> Outcomes | None:
        """Copy the rows that the mask marks, and leave the others empty."""
        if not rows.any():
            return None
        if rows.all():
            return Outcomes(self.ptr.copy(), self.successors.copy(), self.probabilities.copy(), self.rewards, self.ends)
        lengths = np.diff(self.ptr)
        entries = np.repeat(rows, lengths)
        ptr = np.zeros(len(self.ptr), np.uint32)
        np.cumsum(lengths * rows, out=ptr[1:])
        return Outcomes(ptr, self.successors[entries], self.probabilities[entries], self.rewards[entries], self.ends)


def check_size(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ModelError(f"the model has {count:,} {what}, and the limit is {limit:,}")


def check_count(count: Any, name: str, least: int = 1, most: int = MAX_STATES) -> int:
    if not isinstance(count, Integral) or not least <= int(count) <= most:
        raise ModelError(f"{name} is {count!r}; give an integer from {least} to {most:,}")
    return int(count)


def optional_count(number: Any, name: str, most: float = math.inf) -> int | None:
    whole = isinstance(number, Integral) or (isinstance(number, float) and number.is_integer())
    if number is not None and not (whole and 1 <= number <= most):
        span = "that is at least 1" if most == math.inf else f"from 1 to {most:,}"
        raise ValueError(f"{name} is {number!r}; give a whole number {span}, or None")
    return None if number is None else int(number)


def thread_count(threads: int | None) -> int:
    return min(optional_count(threads, "threads") or all_threads(), all_threads())


def optional_number(number: Any, name: str) -> float | None:
    if number is not None and not (isinstance(number, Real) and float(number) >= 0):
        raise ValueError(f"{name} is {number!r}; give a number that is at least 0, or None")
    return None if number is None else float(number)


def check_probability(given: Any, name: str) -> float:
    number = given.item() if isinstance(given, np.ndarray) and given.ndim == 0 else given
    if not isinstance(number, Real) or not 0 <= float(number) <= 1:
        raise ModelError(f"{name} is {given!r}; give a number from 0 to 1")
    return float(number)


def check_discount(discount: Any) -> float:
    return check_probability(discount, "the discount")


def numbers(given: Any, name: str) -> Array:
    """Return `given` as an array of real numbers, without copying one that is."""
    if np.ma.is_masked(given):
        raise ModelError(f"{name} has masked entries; fill them first, as in .filled(value)")
    try:
        array = np.asarray(given)
        if array.dtype in (object, np.longdouble):
            with np.errstate(over="raise"):
                array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError, ArithmeticError) as error:
        raise ModelError(f"{name} must be real numbers, in rows of equal length ({error})") from None
    if array.dtype.kind not in "biuf":
        raise ModelError(f"{name} must be real numbers, not {array.dtype}")
    return array


def integers(given: Any, name: str) -> Array:
    """Return `given` as a vector of int64."""
    array = numbers(given, name)
    if array.ndim != 1:
        raise ModelError(f"{name} must be one-dimensional, and its shape is {array.shape}")
    if array.dtype.kind == "f" or array.dtype == np.uint64:
        whole = (array == np.floor(array)) & (np.abs(array) < np.float64(2.0**63))
        if not whole.all():
            raise ModelError(f"{name}[{whole.argmin()}] is {array[whole.argmin()]}; give whole numbers in range")
    return frozen(array, np.int64)


def is_matrix_list(given: Any) -> bool:
    """Tell a sequence of 2-D arrays or sparse matrices from a nested list or a plain array."""
    listed = isinstance(given, Sequence) or (
        isinstance(given, np.ndarray) and given.dtype == object and given.ndim == 1
    )
    return listed and any(getattr(item, "ndim", None) == 2 for item in given)


def matrices(given: Any, name: str) -> tuple[list[Any], tuple[int, ...]]:
    """Read a dense or sparse array, or a list of matrices, as parts to be stacked and their joint shape."""
    if not is_matrix_list(given):
        whole = given if sparse.issparse(given) else numbers(given, name)
        return [whole], whole.shape
    parts = [item if sparse.issparse(item) else numbers(item, name) for item in given]
    for index, part in enumerate(parts):
        if part.shape != parts[0].shape:
            raise ModelError(f"{name}[{index}] has shape {part.shape}, but {name}[0] has {parts[0].shape}")
    return parts, (len(parts), *parts[0].shape)


def read_rows(parts: list[Any]) -> Outcomes:
    """Stack matrices, with all their leading axes flattened into rows."""
    check_size(sum(int(np.prod(part.shape[:-1])) for part in parts), MAX_ENTRIES, "rows")
    blocks = [
        block for part in parts for block in ([_sparse_rows(part)] if sparse.issparse(part) else _dense_rows(part))
    ]
    if len(blocks) == 1:
        return blocks[0]
    starts = np.cumsum([0] + [len(block.successors) for block in blocks])
    check_size(starts[-1], MAX_ENTRIES, "transitions")
    return Outcomes(
        np.concatenate(
            [np.zeros(1, np.uint32)] + [b.ptr[1:] + np.uint32(at) for b, at in zip(blocks, starts, strict=False)]
        ),
        np.concatenate([block.successors for block in blocks]),
        np.concatenate([block.probabilities for block in blocks]),
        NO_NUMBERS,
    )


def read_entries(parts: list[Any], outcomes: Outcomes) -> Array:
    """Look up, in stacked matrices, the number that stands at each of the outcomes' places."""
    found, first_row = np.zeros(len(outcomes.successors)), 0
    for part in parts:
        n_rows, n_columns = int(np.prod(part.shape[:-1])), part.shape[-1]
        ptr = outcomes.ptr[first_row : first_row + n_rows + 1]
        first_row += n_rows
        if sparse.issparse(part):
            given = _sparse_rows(part)
            if np.array_equal(given.ptr, ptr - ptr[0]) and np.array_equal(
                given.successors, outcomes.successors[ptr[0] : ptr[-1]]
            ):
                part = _as_csr(given, n_columns, copy=False)
                if part.has_canonical_format:
                    found[ptr[0] : ptr[-1]] = given.probabilities
                    continue
            part = _as_csr(given, n_columns, copy=True)
            part.sum_duplicates()
        for start in range(int(ptr[0]), int(ptr[-1]), BLOCK):
            entries = np.arange(start, min(start + BLOCK, int(ptr[-1])), dtype=np.uint32)
            rows = np.searchsorted(ptr, entries, side="right") - 1
            columns = np.minimum(outcomes.successors[entries], n_columns - 1)  # a bad one is reported later
            found[entries] = part[(*np.unravel_index(rows, part.shape[:-1]), columns)]
    return found


def rows_holding(parts: list[Any], number: float) -> Array:
    """Mark the rows of stacked matrices in which `number` stands."""
    return np.concatenate([np.asarray((_flat(part) == number).sum(axis=-1)).ravel() > 0 for part in parts])


def _flat(part: Any) -> Any:
    return part.reshape((-1, part.shape[-1])) if sparse.issparse(part) and part.ndim != 2 else part


def _as_csr(rows: Outcomes, n_columns: int, copy: bool) -> Any:
    columns = np.minimum(rows.successors, n_columns - 1).view(np.int32)
    return sparse.csr_array((rows.probabilities, columns, rows.ptr.astype(np.int64)), (len(rows), n_columns), copy=copy)


def _sparse_rows(matrix: Any) -> Outcomes:
    matrix = _flat(matrix)
    try:
        if matrix.format == "coo":
            matrix = sparse.coo_array((matrix.data, matrix.coords), matrix.shape)
            matrix.has_canonical_format = True  # or SciPy would add repeats up, in the caller's dtype
        elif matrix.format in ("csc", "bsr"):
            matrix = type(matrix)((matrix.data, matrix.indices, matrix.indptr), matrix.shape)
            matrix.check_format()
        matrix = matrix.tocsr()
    except ValueError as error:
        raise ModelError(f"a sparse matrix is malformed: {error}") from None
    ptr, columns, data = matrix.indptr, matrix.indices, numbers(matrix.data, "a sparse matrix's entries")
    fits = len(ptr) == matrix.shape[0] + 1 and ptr[0] == 0 and ptr[-1] <= min(len(columns), len(data))
    if not fits or (ptr[1:] < ptr[:-1]).any():
        raise ModelError("a sparse matrix is malformed: its indptr must rise from 0 to the number of entries")
    check_size(ptr[-1], MAX_ENTRIES, "transitions")
    return Outcomes(_unsigned(ptr), _unsigned(columns[: ptr[-1]]), frozen(data[: ptr[-1]], np.float64), NO_NUMBERS)


def _unsigned(indices: Array) -> Array:
    if indices.dtype == np.int32:
        return frozen(indices).view(np.uint32)
    narrowed = np.empty(len(indices), np.uint32)
    build.narrow(split(len(indices)), frozen(indices, np.int64), narrowed)
    return narrowed


def _dense_rows(array: Array) -> list[Outcomes]:
    ready = array.dtype == np.float64 and array.flags.c_contiguous
    step = max(1, len(array) if ready else BLOCK * len(array) // max(array.size, 1))
    blocks = []
    for start in range(0, max(len(array), 1), step):
        matrix = frozen(array[start : start + step], np.float64).reshape(-1, array.shape[-1])
        cuts = split(len(matrix), None, lambda row: row * array.shape[-1])
        counts = np.zeros(len(matrix) + 1, np.int64)
        build.count_nonzero(cuts, matrix, counts[1:])
        check_size(int(counts.sum()), MAX_ENTRIES, "transitions")
        ptr = counts.cumsum().astype(np.uint32)
        columns, data = np.empty(ptr[-1], np.uint32), np.empty(ptr[-1])
        build.compress(cuts, matrix, ptr, columns, data)
        blocks.append(Outcomes(ptr, columns, data, NO_NUMBERS))
    return blocks
