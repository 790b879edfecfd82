"""Find the rows of a sparse matrix that are equal bit for bit."""

import numpy as np
from numpy import uint64

from fastdp.kernels.instructions import prefetch
from fastdp.kernels.jit import NONE, Array, inline, parallel, serial


@inline
def _hash(ptr: Array, successors: Array, bits: Array, row: int) -> int:
    mixed = uint64(0)
    for entry in range(uint64(ptr[row]), uint64(ptr[row + uint64(1)])):
        word = (bits[entry] ^ (bits[entry] >> uint64(29))) + uint64(successors[entry]) * uint64(0xD6E8FEB86659FD93)
        mixed += (word ^ (word >> uint64(32))) * uint64(0x9E3779B97F4A7C15)
    return (mixed ^ (mixed >> uint64(31))) * uint64(0xBF58476D1CE4E5B9)


@inline
def _equal(ptr: Array, successors: Array, bits: Array, row: int, other: int) -> bool:
    at, other_at = uint64(ptr[row]), uint64(ptr[other])
    length = uint64(ptr[row + uint64(1)]) - at
    if length != uint64(ptr[other + uint64(1)]) - other_at:
        return False
    prefetch(bits, at + uint64(256))
    prefetch(successors, at + uint64(512))
    difference = uint64(0)
    for k in range(length):
        difference |= (bits[at + k] ^ bits[other_at + k]) | uint64(successors[at + k] ^ successors[other_at + k])
    return difference == 0


@serial
def hash_rows(rows: Array, ptr: Array, successors: Array, bits: Array, hashes: Array) -> None:
    for i in range(len(rows)):
        hashes[i] = _hash(ptr, successors, bits, uint64(rows[i]))


@parallel
@serial
def group_rows(
    chunk: int,
    start: int,
    stop: int,
    wanted: Array,
    ptr: Array,
    successors: Array,
    bits: Array,
    tables: Array,
    followers: Array,
    groups: Array,
    leaders: Array,
    counts: Array,
) -> None:
    """Number each chunk's distinct rows from `start` on, as first met; `leaders` gets one row of each number.

    Rows tend to recur in runs, so the row that followed the previous one last time is tried before the
    hash table. Once its table is half full, a chunk still looks rows up but adds no more.
    """
    size = uint64(tables.shape[1])
    new, previous = start, uint64(NONE)
    for i in range(start, stop):
        row = uint64(wanted[i]) if len(wanted) else i
        group = uint64(followers[previous]) if previous != NONE else previous
        if group == NONE or not _equal(ptr, successors, bits, row, uint64(leaders[group])):
            slot = ((_hash(ptr, successors, bits, row) >> uint64(32)) * size) >> uint64(32)
            while True:
                group = uint64(tables[chunk, slot])
                if group == NONE or _equal(ptr, successors, bits, row, uint64(leaders[group])):
                    break
                slot = slot + uint64(1) if slot + uint64(1) < size else uint64(0)
            if group == NONE:
                group, new = new, new + uint64(1)
                followers[group] = NONE
                if uint64(2) * (new - start) < size:
                    tables[chunk, slot] = group
            if previous != NONE:
                followers[previous] = group
        groups[i], previous, leaders[group] = group, group, row  # the latest is likeliest to be in the cache
    counts[chunk] = np.int64(new - start)


@serial
def renumber(groups: Array, numbers: Array) -> None:
    for i in range(len(groups)):
        groups[i] = numbers[groups[i]]
