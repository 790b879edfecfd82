"""Walks over a model's graph. None recurses, and the long ones pause after `budget` steps for Ctrl-C."""

import numpy as np
from numpy import uint64

from fastdp.kernels.jit import NONE, Array, parallel, serial

ONE = uint64(1)


@parallel
@serial
def likely_moves(
    chunk: int, start: int, stop: int, state_ptr: Array, rewards: Array, row_ptr: Array, successors: Array,
    probabilities: Array, discount: float, targets: Array, counts: Array, appeal: Array,
) -> None:  # fmt: skip
    """List, from each state's first entry on, where its actions most likely lead, itself aside.

    A state's `appeal` is its value if all its successors were like itself.
    """
    for state in range(start, stop):
        base = at = uint64(row_ptr[state_ptr[state]])
        best = 0.0 if state_ptr[state] == state_ptr[state + ONE] else -np.inf
        for pair in range(uint64(state_ptr[state]), uint64(state_ptr[state + ONE])):
            first, top, going_on = at, 0.0, 0.0
            for entry in range(uint64(row_ptr[pair]), uint64(row_ptr[pair + ONE])):
                going_on += probabilities[entry]
                chance = probabilities[entry] if successors[entry] != state else -1.0
                at = first if chance > 1.01 * top else at
                targets[at] = successors[entry]
                at += uint64(chance > 0.99 * top)
                top = chance if chance > top else top
            value = rewards[pair] / (1 - discount * (going_on if going_on < 1 - 1e-12 else 1.0))
            best = value if value > best else best
        counts[state], appeal[state] = at - base, best


@serial
def reverse(
    start: int, stop: int, state_ptr: Array, row_ptr: Array, targets: Array, counts: Array, cursor: Array,
    sources: Array,
) -> None:  # fmt: skip
    """Advance each move's target in `cursor`, and file the move's source there if `sources` has room."""
    for state in range(uint64(start), uint64(stop)):
        base = uint64(row_ptr[state_ptr[state]])
        for move in range(base, base + uint64(counts[state])):
            if len(sources):
                sources[cursor[targets[move]]] = state
            cursor[targets[move]] += 1


@serial
def breadth_first(ptr: Array, sources: Array, seeds: Array, order: Array, seen: Array, progress: Array, budget: int) -> bool:
    """Extend `order` by the states that lead into it, and by the next unseen seed when there are no more."""
    head, tail, seed = progress[0], progress[1], progress[2]
    while budget > 0 and (head < tail or seed < len(seeds)):
        budget -= 1
        if head == tail:
            if not seen[seeds[seed]]:
                order[tail], seen[seeds[seed]] = seeds[seed], True
                tail += 1
            seed += 1
            continue
        state = uint64(order[uint64(head)])
        head += 1
        for move in range(uint64(ptr[state]), uint64(ptr[state + ONE])):
            source = sources[move]
            order[uint64(tail)] = source  # `order` has a spare place for this
            tail += not seen[source]
            seen[source] = True
            budget -= 1
    progress[0], progress[1], progress[2] = head, tail, seed
    return budget > 0


@serial
def components(
    ptr: Array, successors: Array, low: Array, path: Array, order: Array, blocks: Array, progress: Array, budget: int
) -> bool:
    """Order the states so that each strongly connected component follows all that it can reach (Tarjan).

    `blocks` gets the range in `order` of each component with several states, which stand as the search
    left them. `low` starts as 0, and is `NONE` once a state is placed. `path` holds (state, next entry,
    number) for the search; the states that wait for their component stand at the back of `order`.
    """
    n_states = len(order)
    root, depth, number, placed, waiting, n_blocks = progress[0], progress[1], progress[2], progress[3], progress[4], progress[5]
    while budget > 0 and (depth > 0 or root < n_states):
        budget -= 1
        if depth == 0:
            state = uint64(root)
            root += 1
            if low[state] != 0:
                continue
            settled = True
            for entry in range(uint64(ptr[state]), uint64(ptr[state + ONE])):
                settled &= (low[successors[entry]] == NONE) | (successors[entry] == state)
                budget -= 1
            if settled:
                order[uint64(placed)], low[state] = state, NONE
                placed += 1
                continue
            number += 1
            low[state], path[0, 0], path[0, 1], path[0, 2], depth = number, state, ptr[state], number, 1
        top = uint64(depth - 1)
        state, entry = uint64(path[top, 0]), uint64(path[top, 1])
        lowest, last = low[state], uint64(ptr[state + ONE])
        while entry < last and low[successors[entry]] != 0:
            lowest = min(lowest, low[successors[entry]])
            entry += ONE
            budget -= 1
        low[state] = lowest
        if entry < last:
            path[top, 1], child = entry, successors[entry]
            number += 1
            low[child], path[top + ONE, 0], path[top + ONE, 1], path[top + ONE, 2] = number, child, ptr[child], number
            depth += 1
            continue
        depth -= 1
        if lowest < path[top, 2]:
            waiting += 1
            order[uint64(n_states - waiting)] = state
            continue
        size = 0
        while size < waiting and low[order[uint64(n_states - waiting + size)]] >= lowest:
            size += 1
        back = n_states - waiting
        for k in range(size // 2):
            order[back + k], order[back + size - 1 - k] = order[back + size - 1 - k], order[back + k]
        for k in range(size):
            order[placed + k] = order[back + k]
            low[order[placed + k]] = NONE
        order[uint64(placed + size)], low[state] = state, NONE
        if size > 0:
            blocks[n_blocks, 0], blocks[n_blocks, 1] = placed, placed + size + 1
            n_blocks += 1
        placed, waiting = placed + size + 1, waiting - size
    progress[0], progress[1], progress[2], progress[3], progress[4], progress[5] = root, depth, number, placed, waiting, n_blocks
    return budget > 0


@serial
def sort_blocks(order: Array, blocks: Array, block_of: Array, cursor: Array) -> None:
    """Put the states of each block in index order. `block_of` starts as `NONE`."""
    for block in range(len(blocks)):
        cursor[block] = blocks[block, 0]
        for place in range(uint64(blocks[block, 0]), uint64(blocks[block, 1])):
            block_of[order[place]] = block
    for state in range(len(order)):
        if block_of[state] != NONE:
            order[cursor[block_of[state]]] = state
            cursor[block_of[state]] += 1


@serial
def invert(order: Array, rank: Array) -> None:
    for place in range(len(order)):
        rank[order[place]] = place


@serial
def measure_blocks(order: Array, blocks: Array, cuts: Array, ptr: Array, fill: int, rank: Array, room: Array) -> None:
    """Rank the states of the blocks, and bound the factor entries of each chunk."""
    for chunk in range(len(room)):
        for block in range(cuts[chunk], cuts[chunk + 1]):
            begin, end = np.int64(blocks[block, 0]), np.int64(blocks[block, 1])
            room[chunk] += (end - begin) * min(2 * fill, end - begin)
            for place in range(uint64(begin), uint64(end)):
                rank[order[place]] = place
                room[chunk] += np.int64(ptr[order[place] + ONE]) - np.int64(ptr[order[place]])
