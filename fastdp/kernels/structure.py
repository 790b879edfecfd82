"""Searches of a model's graph, in which only which outcomes can happen matters. Pair i has row i throughout."""

from numpy import uint64

from fastdp.kernels.jit import NONE, Array, inline, parallel, serial

ONE = uint64(1)


@serial
def file_pairs(ptr: Array, successors: Array, cursor: Array, pairs: Array) -> None:
    """Count the entries that lead to each state or, given room in `pairs`, list their pairs."""
    for pair in range(uint64(len(ptr) - 1)):
        for entry in range(uint64(ptr[pair]), uint64(ptr[pair + ONE])):
            if len(pairs):
                pairs[cursor[successors[entry]]] = pair
            cursor[successors[entry]] += 1


@serial
def spread(
    into_ptr: Array, into: Array, owner: Array, alive: Array, layer: Array, order: Array, head: int, tail: int
) -> int:
    """Search backwards, breadth first, from `order[head:tail]`. `layer` is `NONE` where unreached. Return the tail."""
    while head < tail:
        state, head = uint64(order[head]), head + 1
        for place in range(uint64(into_ptr[state]), uint64(into_ptr[state + ONE])):
            source = owner[into[place]]
            if layer[source] == NONE and alive[into[place]]:
                layer[source], order[tail], tail = layer[state] + 1, source, tail + 1
    return tail


@parallel
@serial
def steer(
    chunk: int,
    start: int,
    stop: int,
    state_ptr: Array,
    ptr: Array,
    successors: Array,
    probabilities: Array,
    alive: Array,
    exits: Array,
    layer: Array,
    choice: Array,
) -> None:
    """Choose the pair that is likeliest to leave or to reach a lower layer. A state with none keeps its choice."""
    for state in range(start, stop):
        best = 0.0
        for pair in range(uint64(state_ptr[state]), uint64(state_ptr[state + ONE] if layer[state] != NONE else 0)):
            if alive[pair]:
                chance = exits[pair]
                for entry in range(uint64(ptr[pair]), uint64(ptr[pair + ONE])):
                    chance += probabilities[entry] * (layer[successors[entry]] < layer[state])
                if chance > best * (1 + 1e-9):
                    best, choice[state] = chance, pair


@parallel
@serial
def live_edges(
    chunk: int, start: int, stop: int, owner: Array, ptr: Array, successors: Array, alive: Array, out: Array
) -> None:
    """Copy the successors, with self-loops in the place of dead pairs'."""
    for pair in range(start, stop):
        for entry in range(uint64(ptr[pair]), uint64(ptr[pair + ONE])):
            out[entry] = successors[entry] if alive[pair] else owner[pair]


@parallel
@serial
def crossing(
    chunk: int, start: int, stop: int, owner: Array, ptr: Array, successors: Array, labels: Array, out: Array
) -> None:
    """Mark the pairs that can lead to a state with another label."""
    for pair in range(start, stop):
        out[pair] = False
        for entry in range(uint64(ptr[pair]), uint64(ptr[pair + ONE])):
            out[pair] |= labels[successors[entry]] != labels[owner[pair]]


GONE, SUSPECT, SEEN = 1, 2, 4


@inline
def _closure(
    state: int,
    state_ptr: Array,
    ptr: Array,
    successors: Array,
    alive: Array,
    exits: Array,
    counts: Array,
    marks: Array,
    found: Array,
    limit: int,
) -> tuple[bool, int]:
    """List in `found` all that a state can reach. Give up past `limit` states, or at any way out."""
    found[0], size, head, closed = state, 1, 0, True
    marks[state] |= SEEN
    while closed and head < size:
        here, head = uint64(found[head]), head + 1
        closed = counts[here] > 0 and size <= limit
        for pair in range(uint64(state_ptr[here]), uint64(state_ptr[here + ONE] if closed else 0)):
            closed &= not (alive[pair] and exits[pair] > 0)
            for entry in range(uint64(ptr[pair]), uint64(ptr[pair + ONE] if alive[pair] else 0)):
                if not marks[successors[entry]] & SEEN:
                    marks[successors[entry]] |= SEEN
                    found[size], size = successors[entry], size + 1
    for place in range(size):
        marks[found[place]] &= ~SEEN
    return closed, size


@serial
def peel(
    state_ptr: Array,
    ptr: Array,
    successors: Array,
    into_ptr: Array,
    into: Array,
    owner: Array,
    alive: Array,
    exits: Array,
    counts: Array,
    marks: Array,
    stacks: Array,
    n_gone: int,
    n_suspects: int,
    limit: int,
) -> None:
    """Kill the pairs that lead into what is gone, and with them each state that loses its last.

    Without more, a chain of small traps would take one pass over the model for each. So a state that loses some
    pair is suspected, and goes with all that it can reach if that is a closed set of at most `limit` states.
    `stacks` has the gone states that are still to be dealt with, the suspects, and room to search.
    """
    gone, suspects, found, budget = stacks[0], stacks[1], stacks[2], len(owner)
    while n_gone or (n_suspects and budget > 0):
        if n_gone:
            n_gone -= 1
            state = uint64(gone[n_gone])
            for place in range(uint64(into_ptr[state]), uint64(into_ptr[state + ONE])):
                pair, source = into[place], owner[into[place]]
                if alive[pair] and not marks[source] & GONE:
                    alive[pair] = False
                    counts[source] -= 1
                    if counts[source] <= 0:
                        marks[source], gone[n_gone], n_gone = marks[source] | GONE, source, n_gone + 1
                    elif limit and not marks[source] & SUSPECT:
                        marks[source], suspects[n_suspects], n_suspects = (
                            marks[source] | SUSPECT,
                            source,
                            n_suspects + 1,
                        )
            continue
        n_suspects -= 1
        state = uint64(suspects[n_suspects])
        marks[state] &= ~SUSPECT
        if not marks[state] & GONE:
            closed, size = _closure(state, state_ptr, ptr, successors, alive, exits, counts, marks, found, limit)
            budget += 4 * limit if closed else -size
            for member in found[: size if closed else 0]:
                marks[member], gone[n_gone], n_gone = marks[member] | GONE, member, n_gone + 1


@serial
def fold(
    pairs: Array,
    homes: Array,
    ptr: Array,
    successors: Array,
    probabilities: Array,
    endings: Array,
    renamed: Array,
    out_ptr: Array,
    out_successors: Array,
    out_probabilities: Array,
    leaving: Array,
) -> None:
    """Copy rows with their successors renamed, endings sent to state 0, and returns to their home state solved out.

    `leaving` gets the chance of not returning, as a sum and never a difference. The pair `NONE` only ends.
    """
    at = out_ptr[0] = uint64(0)
    for place in range(len(pairs)):
        pair, first, total, ending = uint64(pairs[place]), at, 0.0, 1.0
        if pair != NONE:
            ending = endings[pair]
            for entry in range(uint64(ptr[pair]), uint64(ptr[pair + ONE])):
                successor = renamed[successors[entry]]
                if successor == 0:
                    ending += probabilities[entry]
                elif successor != homes[place]:
                    out_successors[at], out_probabilities[at] = successor, probabilities[entry]
                    at, total = at + ONE, total + probabilities[entry]
        if ending > 0:
            out_successors[at], out_probabilities[at], at = 0, ending, at + ONE
        leaving[place], out_ptr[place + 1] = total + ending, at
        for entry in range(first, at):
            out_probabilities[entry] /= total + ending
