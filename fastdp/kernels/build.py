"""Check and copy the caller's arrays. A kernel only finds that something is wrong; Python says what."""

import numpy as np
from numpy import uint64

from fastdp.kernels.instructions import prefetch
from fastdp.kernels.jit import NONE, Array, parallel, serial

ROW_SUM_TOLERANCE = 1e-6
MAX_ACTION = 2**31 - 1
AHEAD = uint64(12)


@parallel
@serial
def scan_pairs(
    chunk: int,
    start: int,
    stop: int,
    states: Array,
    actions: Array,
    rewards: Array,
    sign: float,
    state_ptr: Array,
    out_actions: Array,
    out_rewards: Array,
    top_action: Array,
) -> None:
    """Copy pairs that are valid, finite and strictly sorted. Only then is `top_action[chunk]` written."""
    n_states = len(state_ptr) - 1
    last_state, last_action, top = -1, -1, -1
    if start > 0:
        last_state, last_action = max(states[start - uint64(1)], -1), actions[start - uint64(1)]
    for pair in range(start, stop):
        state, action, reward = states[pair], actions[pair], rewards[pair]
        ordered = (state > last_state) | ((state == last_state) & (action > last_action))
        if not (ordered & (0 <= state < n_states) & (0 <= action <= MAX_ACTION) & (abs(reward) < np.inf)):
            return
        while last_state < state:
            last_state += 1
            state_ptr[uint64(last_state)] = pair
        last_action, top = action, max(top, action)
        out_actions[pair], out_rewards[pair] = action, sign * reward
    top_action[chunk] = top


@parallel
@serial
def store_rows(
    chunk: int,
    start: int,
    stop: int,
    wanted: Array,
    ptr: Array,
    successors: Array,
    probabilities: Array,
    n_states: int,
    normalize: bool,
    out_ptr: Array,
    out_successors: Array,
    out_probabilities: Array,
    out_endings: Array,
    cursor: Array,
    width: Array,
    fault: Array,
) -> None:
    """Copy the `wanted` rows (all, if empty): zeros dropped, neighbouring repeats merged, sums made 1.

    Where there is room for endings, successor `n_states + s` means "go to s and end". A chunk writes
    from its `cursor` on, and leaves there the place where it stopped.
    """
    at, widest = uint64(cursor[chunk]), 0
    limit = uint64(2 * n_states if len(out_endings) else n_states)
    for row in range(start, stop):
        source = uint64(wanted[row]) if len(wanted) else row
        first, last, total, ending, count = at, uint64(NONE), 0.0, 0.0, 0
        for entry in range(uint64(ptr[source]), uint64(ptr[source + uint64(1)])):
            probability, successor = probabilities[entry], uint64(successors[entry])
            if not (probability > 0 and successor < limit):
                if probability == 0:
                    continue
                fault[chunk] = row
                return
            total += probability
            count += 1
            if successor >= uint64(n_states):
                ending += probability
            elif successor == last:
                out_probabilities[at - uint64(1)] += probability
            else:
                out_successors[at], out_probabilities[at] = successor, probability
                at, last = at + uint64(1), successor
        if abs(total - 1) > count * 2.0**-53:
            if not (0 < total < np.inf if normalize else abs(total - 1) <= ROW_SUM_TOLERANCE + count * 2.0**-52):
                fault[chunk] = row
                return
            ending /= total
            for entry in range(first, at):
                out_probabilities[entry] /= total
        if len(out_endings):
            out_endings[row] = ending
        out_ptr[row + uint64(1)] = at
        widest = max(widest, count)
    cursor[chunk], width[chunk] = at, widest


@parallel
@serial
def count_nonzero(chunk: int, start: int, stop: int, matrix: Array, counts: Array) -> None:
    for row in range(start, stop):
        count = 0
        for column in range(matrix.shape[1]):
            count += matrix[row, column] != 0
        counts[row] = count


@parallel
@serial
def compress(chunk: int, start: int, stop: int, matrix: Array, ptr: Array, columns: Array, data: Array) -> None:
    for row in range(start, stop):
        at = uint64(ptr[row])
        for column in range(matrix.shape[1]):
            if matrix[row, column] != 0:
                columns[at], data[at] = column, matrix[row, column]
                at += uint64(1)


@parallel
@serial
def narrow(chunk: int, start: int, stop: int, indices: Array, out: Array) -> None:
    """Copy int64 indices to uint32, so that one which does not fit stays out of range."""
    for entry in range(start, stop):
        out[entry] = min(uint64(indices[entry]), uint64(NONE))


@parallel
@serial
def count_entries(chunk: int, start: int, stop: int, wanted: Array, ptr: Array, counts: Array) -> None:
    """Count the entries in each chunk of the `wanted` rows. `NONE` is an empty row."""
    count = 0
    for row in range(start, stop):
        if wanted[row] != NONE:
            count += np.int64(ptr[wanted[row] + uint64(1)]) - np.int64(ptr[wanted[row]])
    counts[chunk] = count


@parallel
@serial
def gather_rows(
    chunk: int,
    start: int,
    stop: int,
    wanted: Array,
    ptr: Array,
    successors: Array,
    probabilities: Array,
    rewards: Array,
    renamed: Array,
    padded: int,
    cursor: Array,
    out_ptr: Array,
    out_successors: Array,
    out_probabilities: Array,
    out_rewards: Array,
) -> None:
    """Copy the `wanted` rows of a checked model, and their rewards and new state numbers if those are given.

    A row shorter than `padded` repeats its last successor with probability 0.
    """
    at = uint64(cursor[chunk])
    for row in range(start, stop):
        if len(successors) > 16 * len(wanted) and row + AHEAD + AHEAD < stop:
            # The rows lie far apart. Ask early for where one starts, and later for what it holds.
            soon, later = wanted[row + AHEAD], wanted[row + AHEAD + AHEAD]
            prefetch(ptr, later)
            prefetch(rewards, later)
            if soon != NONE:
                prefetch(successors, ptr[soon])
                prefetch(probabilities, ptr[soon])
                prefetch(probabilities, ptr[soon + uint64(1)] - uint64(1))
        source, full, successor = uint64(wanted[row]), at + uint64(padded), np.uint32(0)
        if source != NONE:
            for entry in range(uint64(ptr[source]), uint64(ptr[source + uint64(1)])):
                successor = renamed[successors[entry]] if len(renamed) else successors[entry]
                out_successors[at], out_probabilities[at] = successor, probabilities[entry]
                at += uint64(1)
        while at < full:
            out_successors[at], out_probabilities[at] = successor, 0.0
            at += uint64(1)
        if len(out_rewards):
            out_rewards[row] = rewards[source] if source != NONE else 0.0
        out_ptr[row + uint64(1)] = at


@serial
def list_pairs(order: Array, state_ptr: Array, out_ptr: Array, pairs: Array) -> None:
    """List the pairs of the states in `order`."""
    at = uint64(0)
    for place in range(len(order)):
        out_ptr[place] = at
        for pair in range(uint64(state_ptr[order[place]]), uint64(state_ptr[order[place] + uint64(1)])):
            pairs[at] = pair
            at += uint64(1)
    out_ptr[len(order)] = at


@parallel
@serial
def look_up_actions(chunk: int, start: int, stop: int, pairs: Array, actions: Array, out: Array) -> None:
    for state in range(start, stop):
        out[state] = np.int64(actions[pairs[state]]) if pairs[state] != NONE else -1


@serial
def find_pairs(state_ptr: Array, actions: Array, wanted: Array, pairs: Array) -> int:
    """Find each state's `wanted` action by bisection. Return the first state that has others but not it, or -1."""
    for state in range(len(wanted)):
        low, high = np.int64(state_ptr[state]), np.int64(state_ptr[state + 1])
        pairs[state] = NONE
        if low < high:
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if actions[middle] <= wanted[state] else (low, middle)
            if actions[low] != wanted[state]:
                return state
            pairs[state] = low
    return -1


@serial
def pick_rows(
    choice: Array,
    pair_row: Array,
    rewards: Array,
    ptr: Array,
    places: Array,
    taken: Array,
    out_rewards: Array,
    used: Array,
    out_places: Array,
) -> tuple[int, int, int]:
    """List the row and reward of each chosen pair, the distinct rows as first `used`, and each one's place there.

    `places` starts as `NONE`, and has a last place for terminal states. Return the number of distinct rows,
    their entries, and the entries of all.
    """
    n_used, distinct, total = 0, 0, 0
    for state in range(len(choice)):
        row, length, taken[state], out_rewards[state] = len(places) - 1, 0, NONE, 0.0
        if choice[state] != NONE:
            row = np.int64(pair_row[choice[state]])
            length, taken[state], out_rewards[state] = (
                np.int64(ptr[row + 1]) - np.int64(ptr[row]),
                row,
                rewards[choice[state]],
            )
        if places[row] == NONE:
            places[row], used[n_used] = n_used, taken[state]
            n_used, distinct = n_used + 1, distinct + length
        out_places[state] = places[row]
        total += length
    return n_used, distinct, total


@serial
def list_grid(n_states: int, n_actions: int, states: Array, actions: Array, rows: Array) -> None:
    """List every pair, and if there is room its row among matrices stacked by action."""
    pair = uint64(0)
    for state in range(n_states):
        for action in range(n_actions):
            states[pair], actions[pair] = state, action
            if len(rows):
                rows[pair] = action * n_states + state
            pair += uint64(1)
