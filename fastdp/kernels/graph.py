"""Walks over a model's graph. None recurses, and the long ones pause after `budget` steps for Ctrl-C."""

import numpy as np
from numpy import uint64

from fastdp.kernels.jit import NONE, Array, parallel, serial

ONE = uint64(1)
PLACED = np.uint32(NONE - 1)


@parallel
@serial
def likely_moves(
    chunk: int,
    start: int,
    stop: int,
    state_ptr: Array,
    rewards: Array,
    row_ptr: Array,
    successors: Array,
    probabilities: Array,
    discount: float,
    moves: Array,
    counts: Array,
    appeal: Array,
) -> None:
    """List, from each state's first entry on, the (target, pair) where its actions most likely lead, itself aside.

    A chunk's moves stand together. A state's `appeal` is its value if all its successors were like itself.
    """
    at = uint64(row_ptr[state_ptr[start]])
    for state in range(start, stop):
        base, best = at, 0.0 if state_ptr[state] == state_ptr[state + ONE] else -np.inf
        for pair in range(uint64(state_ptr[state]), uint64(state_ptr[state + ONE])):
            first, top, going_on = at, 0.0, 0.0
            for entry in range(uint64(row_ptr[pair]), uint64(row_ptr[pair + ONE])):
                going_on += probabilities[entry]
                chance = probabilities[entry] if successors[entry] != state else -1.0
                at = first if chance > 1.01 * top else at
                moves[at, 0], moves[at, 1] = successors[entry], pair
                at += uint64(chance > 0.99 * top)
                top = chance if chance > top else top
            value = rewards[pair] / (1 - discount * (going_on if going_on < 1 - 1e-12 else 1.0))
            best = value if value > best else best
        counts[state], appeal[state] = at - base, best


@serial
def reverse(
    start: int,
    stop: int,
    at: int,
    moves: Array,
    counts: Array,
    rewards: Array,
    cursor: Array,
    sources: Array,
    paid: Array,
) -> int:
    """Advance the `cursor` of each move's target, and file the move there if there is room. Return the next move."""
    for state in range(uint64(start), uint64(stop)):
        for move in range(uint64(at), uint64(at + counts[state])):
            place = cursor[moves[move, 0]]
            if len(sources):
                sources[place] = state
            if len(paid):
                paid[place] = rewards[moves[move, 1]]
            cursor[moves[move, 0]] = place + 1
        at += counts[state]
    return at


@serial
def _sift(heap: Array, keys: Array, places: Array, size: int, place: int, state: int) -> None:
    """Put `state` in the hole at `place` of a max-heap, and move it up or down to where it belongs."""
    key = keys[state]
    while place > 0 and keys[heap[(place - 1) // 2]] < key:
        heap[place] = heap[(place - 1) // 2]
        places[heap[place]], place = place, (place - 1) // 2
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size:
            child += np.int64(keys[heap[child + 1]] > keys[heap[child]])
        if keys[heap[child]] <= key:
            break
        heap[place] = heap[child]
        places[heap[place]], place = place, child
    heap[place], places[state] = state, place


@serial
def best_first(
    ptr: Array,
    sources: Array,
    paid: Array,
    discount: float,
    seeds: Array,
    keys: Array,
    places: Array,
    heap: Array,
    order: Array,
    progress: Array,
    budget: int,
) -> bool:
    """Extend `order` as Dijkstra's method does, by the state whose best move into it is worth most.

    When no state leads in, take the next seed, with the key that it has. `places` is a state's place in the
    heap, `NONE` before and `PLACED` after. Without `paid`, all moves pay alike, and a queue does the job.
    """
    head, tail, seed, size = progress[0], progress[1], progress[2], progress[3]
    while budget > 0 and (head < tail or size > 0 or seed < len(seeds)):
        budget -= 1
        if head == tail:
            state = np.int64(heap[0]) if size else seeds[seed]
            if size:
                size -= 1
                _sift(heap, keys, places, size, 0, np.int64(heap[size]))
                budget -= 4
            else:
                seed += 1
                if places[state] != NONE:
                    continue
            order[tail], places[state] = state, PLACED
            tail += 1
        target = uint64(order[uint64(head)])
        head += 1
        for move in range(uint64(ptr[target]), uint64(ptr[target + ONE])):
            source, place = sources[move], places[sources[move]]
            budget -= 1
            if len(paid) == 0:
                order[uint64(tail)], places[source] = source, PLACED  # `order` has a spare place for this
                tail += place == NONE
            elif place != PLACED:
                key = paid[move] + discount * keys[target]
                if place == NONE or key > keys[source]:
                    keys[source], size = key, size + (place == NONE)
                    _sift(heap, keys, places, size, size - 1 if place == NONE else np.int64(place), np.int64(source))
    progress[0], progress[1], progress[2], progress[3] = head, tail, seed, size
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
    root, depth, number, placed, waiting, n_blocks = (
        progress[0],
        progress[1],
        progress[2],
        progress[3],
        progress[4],
        progress[5],
    )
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
    progress[0], progress[1], progress[2], progress[3], progress[4], progress[5] = (
        root,
        depth,
        number,
        placed,
        waiting,
        n_blocks,
    )
    return budget > 0


@serial
def sort_blocks(order: Array, blocks: Array, block_of: Array, cursor: Array, wanted: Array) -> None:
    """Put the states of each block in the order that they have in `wanted`. `block_of` starts as `NONE`."""
    for block in range(len(blocks)):
        cursor[block] = blocks[block, 0]
        for place in range(uint64(blocks[block, 0]), uint64(blocks[block, 1])):
            block_of[order[place]] = block
    for state in wanted:
        if block_of[state] != NONE:
            order[cursor[block_of[state]]] = state
            cursor[block_of[state]] += 1


@serial
def invert(order: Array, rank: Array) -> None:
    for place in range(len(order)):
        rank[order[place]] = place
