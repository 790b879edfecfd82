"""Incomplete Gaussian elimination of x = b + discount * P x, one block of states after another.

Eliminating a state routes its predecessors straight to its successors. Small weights are dropped, and
mostly treated as staying put, so that smooth errors, the slowest to fade, are still removed. Pivots
are sums of weights and never differences, so they stay accurate as the discount nears 1. At 1, every
ending must be a state of its own.

Factor row k has `ptr[k, 0]` to `ptr[k, 1]` for earlier states, and on to `ptr[k, 2]` for later ones.
States outside every block depend only on earlier states, and have no factor row.
"""

import numpy as np
from numpy import uint64

from fastdp.kernels.jit import Array, inline, parallel, serial

ONE = uint64(1)
LARGE = 0.05  # a weight of this share of its row's largest is kept if at all possible
SMALL_BLOCK = 32  # eliminated in full, while earlier rows have left room to spare


@inline
def _allowance(entries: int, fill: int, size: int) -> int:
    """The room for fill that a row brings. What it does not use is spare for the rows after it."""
    return min(min(entries, 4) * fill // 2, size)


@serial
def measure_blocks(order: Array, blocks: Array, cuts: Array, ptr: Array, fill: int, rank: Array, room: Array) -> None:
    """Rank the states of the blocks, and add up the room that each chunk's factor rows have."""
    for chunk in range(len(room)):
        for block in range(cuts[chunk], cuts[chunk + 1]):
            begin, end = np.int64(blocks[block, 0]), np.int64(blocks[block, 1])
            for place in range(uint64(begin), uint64(end)):
                rank[order[place]] = place
                entries = np.int64(ptr[order[place] + ONE]) - np.int64(ptr[order[place]])
                room[chunk] += entries + _allowance(entries, fill, end - begin)


@parallel
@serial
def factor(
    chunk: int,
    start: int,
    stop: int,
    row_ptr: Array,
    successors: Array,
    probabilities: Array,
    discount: float,
    order: Array,
    rank: Array,
    blocks: Array,
    fill: int,
    widest: int,
    tolerance: float,
    staying: float,
    weights: Array,
    pending: Array,
    later: Array,
    leaks: Array,
    ptr: Array,
    columns: Array,
    factors: Array,
    scales: Array,
    progress: Array,
    budget: int,
) -> None:
    """Factor a chunk of blocks, until `budget` runs out.

    `progress[chunk]` is (block, place, factor row, factor entry, work done, entries dropped, room to spare).

    Each half of a row may grow by `fill` entries, or up to `widest` where there is room to spare. The share `staying`
    of a dropped weight stays put, and the rest ends. `weights`, by place, starts and ends as zeros.
    """
    block, place, row, at = (
        progress[chunk, 0],
        uint64(progress[chunk, 1]),
        uint64(progress[chunk, 2]),
        uint64(progress[chunk, 3]),
    )
    work, drops, spare, base = 0, 0, progress[chunk, 6], uint64(blocks[start, 0] + chunk) if start < stop else start
    coarse = tolerance
    while block < np.int64(stop) and work < budget:
        begin, end = uint64(blocks[block, 0]), uint64(blocks[block, 1])
        place = max(place, begin)
        state, ptr[row, 0] = uint64(order[place]), at
        first, last = uint64(row_ptr[state]), uint64(row_ptr[state + ONE])
        n_pending = n_later = base
        leak, outside, largest, dropped = 1.0, 0.0, 0.0, 0.0
        for entry in range(first, last):
            other, weight = uint64(rank[successors[entry]]), discount * probabilities[entry]
            if other - begin >= end - begin:
                columns[at], factors[at] = successors[entry], weight
                at, outside = at + ONE, outside + weight
                continue
            leak -= weight
            if other != place and weight > 0:
                fresh = weights[other] == 0
                pending[n_pending], later[n_later] = other, other
                n_pending, n_later = (
                    n_pending + uint64(fresh & (other < place)),
                    n_later + uint64(fresh & (other > place)),
                )
                weights[other] += weight
                largest = max(largest, weight)
        leak = max(leak, 1 - discount) if discount < 1 else outside
        size = np.int64(end - begin)
        spare += _allowance(np.int64(last - first), fill, size)
        whole = size <= min(max(fill, SMALL_BLOCK), spare)
        small, extra = (0.0, uint64(size)) if whole else (coarse * largest, uint64(min(widest, spare // 2)))
        reserve = n_pending - base + extra // uint64(8)
        room, later_room = at + (n_pending - base) + extra, n_later + extra

        while n_pending > base:
            nearest, other = base, uint64(pending[base])
            for k in range(base + ONE, n_pending):
                if pending[k] < other:
                    nearest, other = k, uint64(pending[k])
            n_pending -= ONE
            pending[nearest], weight, weights[other] = pending[n_pending], weights[other], 0.0
            # Earlier states come up in order and not by weight, so the last places are saved for large ones.
            if weight < (small if whole or at + reserve < room else max(small, LARGE * largest)) or at == room:
                dropped, drops = dropped + weight, drops + 1
                continue
            columns[at], factors[at] = order[other], weight
            at += ONE
            other_row = row - (place - other)
            leak += weight * leaks[other_row]
            upper, upper_end = uint64(ptr[other_row, 1]), uint64(ptr[other_row, 2])
            for entry in range(upper, upper_end):
                onward, share = uint64(rank[columns[entry]]), weight * factors[entry]
                fresh = (weights[onward] == 0) & (share > 0)
                pending[n_pending], later[n_later] = onward, onward
                n_pending, n_later = (
                    n_pending + uint64(fresh & (onward < place)),
                    n_later + uint64(fresh & (onward > place)),
                )
                weights[onward] += share
            work += np.int64(upper_end - upper + (n_pending - base)) + 4
        weights[place], ptr[row, 1] = 0.0, at
        crowded = not whole and at + reserve >= room
        coarse = min(1.3 * coarse, max(tolerance, LARGE)) if crowded else max(0.98 * coarse, tolerance)

        small = small if n_later > base + uint64(2) else 0.0
        count = n_later
        while count > later_room:
            small, count = max(2 * small, 1e-12), base
            for k in range(base, n_later):
                count += uint64(weights[later[k]] >= small)
        upper, kept = at, 0.0
        for k in range(base, n_later):
            weight, weights[later[k]] = weights[later[k]], 0.0
            if weight < small:
                dropped, drops = dropped + weight, drops + 1
            else:
                columns[at], factors[at] = order[later[k]], weight
                at, kept = at + ONE, kept + weight
        # A row that would stay put far more than it moves is not to be believed: let the excess end.
        leak += dropped - min(staying * dropped, kept + leak)
        scales[row] = 1 / (leak + kept)
        leaks[row], ptr[row, 2] = leak * scales[row], at
        for entry in range(upper, at):
            factors[entry] *= scales[row]
        work += np.int64(last - first + (n_later - base)) + 4
        spare += np.int64(last - first) - (np.int64(at) - np.int64(ptr[row, 0]))
        place, row = place + ONE, row + ONE
        block += place == end
    progress[chunk, 0], progress[chunk, 1], progress[chunk, 2], progress[chunk, 3] = block, place, row, at
    progress[chunk, 4] += work
    progress[chunk, 5] += drops
    progress[chunk, 6] = spare


@serial
def substitute(
    row_ptr: Array,
    successors: Array,
    probabilities: Array,
    discount: float,
    order: Array,
    blocks: Array,
    ptr: Array,
    columns: Array,
    factors: Array,
    scales: Array,
    b: Array,
    x: Array,
) -> None:
    done, row = uint64(0), uint64(0)
    for block in range(len(blocks) + 1):
        begin = uint64(blocks[block, 0]) if block < len(blocks) else uint64(len(order))
        for place in range(done, begin):
            state, total, stay = uint64(order[place]), 0.0, 0.0
            for entry in range(uint64(row_ptr[state]), uint64(row_ptr[state + ONE])):
                if successors[entry] == state:
                    stay += probabilities[entry]
                else:
                    total += probabilities[entry] * x[successors[entry]]
            total = b[state] + discount * total
            x[state] = total / max(1 - discount * stay, 1 - discount) if stay else total
        if block == len(blocks):
            break
        done = uint64(blocks[block, 1])
        for place in range(begin, done):
            total = b[order[place]]
            for entry in range(uint64(ptr[row, 0]), uint64(ptr[row, 1])):
                total += factors[entry] * x[columns[entry]]
            x[order[place]] = total * scales[row]
            row += ONE
        for back in range(ONE, done - begin + ONE):
            total = x[order[done - back]]
            for entry in range(uint64(ptr[row - back, 1]), uint64(ptr[row - back, 2])):
                total += factors[entry] * x[columns[entry]]
            x[order[done - back]] = total


@serial
def substitute_transposed(
    row_ptr: Array,
    successors: Array,
    probabilities: Array,
    discount: float,
    order: Array,
    blocks: Array,
    ptr: Array,
    columns: Array,
    factors: Array,
    scales: Array,
    b: Array,
    x: Array,
) -> None:
    """Solve x = b + x P, at discount 1, by the steps of `substitute` taken backwards."""
    for state in range(len(b)):
        x[state] = b[state]
    done, row = len(order), len(scales)
    for block in range(len(blocks) - 1, -2, -1):
        end = np.int64(blocks[block, 1]) if block >= 0 else 0
        for place in range(done - 1, end - 1, -1):
            state, leaving = uint64(order[place]), 0.0
            for entry in range(uint64(row_ptr[state]), uint64(row_ptr[state + ONE])):
                leaving += probabilities[entry] * (successors[entry] != state)
            x[state] /= leaving if leaving else 1.0
            for entry in range(uint64(row_ptr[state]), uint64(row_ptr[state + ONE])):
                x[successors[entry]] += probabilities[entry] * x[state] * (successors[entry] != state)
        done = np.int64(blocks[block, 0]) if block >= 0 else 0
        row -= end - done
        for place in range(done, end):
            for entry in range(uint64(ptr[row + place - done, 1]), uint64(ptr[row + place - done, 2])):
                x[columns[entry]] += factors[entry] * x[order[place]]
        for place in range(end - 1, done - 1, -1):
            x[order[place]] *= scales[row + place - done]
            for entry in range(uint64(ptr[row + place - done, 0]), uint64(ptr[row + place - done, 1])):
                x[columns[entry]] += factors[entry] * x[order[place]]
