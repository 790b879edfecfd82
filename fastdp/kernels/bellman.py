"""Bellman backups on two-level CSR.

A model is (state_ptr, rewards, pair_row, row_ptr, successors, probabilities). With shared rows, `expect`
takes each row's expectation once and the backup looks it up. Otherwise `pair_row` is empty, and the
backup takes it on the way.

A sweep reports its *extent*: the maxima of (old - new, new - old, -new, new) over the states.
"""

import math

import numpy as np
from numpy import uint64

from fastdp.kernels.instructions import prefetch, select
from fastdp.kernels.jit import NONE, Array, inline, parallel, serial

ONE, TWO, THREE, FOUR = (uint64(n) for n in (1, 2, 3, 4))
AHEAD = uint64(192)
Block = tuple[int, int, int]  # a thread's first state, how many it has, and how far off the others' values stand
Extent = tuple[float, float, float, float, float]
NO_EXTENT = (-np.inf, -np.inf, -np.inf, -np.inf, 0.0)


@inline
def _max(a: float, b: float) -> float:
    return a if a > b else b  # one instruction; the built-in spends three more on NaN


@inline
def _widen(extent: Extent, old: float, new: float) -> Extent:
    fall, rise, lowest, highest, total = extent
    return _max(fall, old - new), _max(rise, new - old), _max(lowest, -new), _max(highest, new), total + (new - old) * 0


@inline
def _report(extent: Extent, extents: Array, chunk: int) -> None:
    """A maximum can skip a NaN, but the running total cannot."""
    for k in range(4):
        extents[chunk, k] = extent[k] if extent[4] == 0 else np.inf


@inline
def _term(successors: Array, probabilities: Array, values: Array, entry: int, block: Block | None) -> float:
    successor = uint64(successors[entry])
    if block is not None:
        successor += select(successor - block[0] < block[1], uint64(0), block[2])
    return probabilities[entry] * values[successor]


@inline
def _expectation(
    row_ptr: Array, successors: Array, probabilities: Array, values: Array, row: int, block: Block | None
) -> float:
    entry, stop, total = uint64(row_ptr[row]), uint64(row_ptr[row + ONE]), 0.0
    if entry + FOUR < stop:  # scattered reads of the values keep the processor from running ahead by itself
        prefetch(probabilities, entry + AHEAD)
        prefetch(successors, entry + AHEAD)
    while entry + FOUR <= stop:  # short chains of sums, so that a long row does not wait on each addition
        near = _term(successors, probabilities, values, entry, block)
        near += _term(successors, probabilities, values, entry + ONE, block)
        far = _term(successors, probabilities, values, entry + TWO, block)
        far += _term(successors, probabilities, values, entry + THREE, block)
        total += near + far
        entry += FOUR
    if entry < stop:
        total += _term(successors, probabilities, values, entry, block)
        if entry + ONE < stop:
            total += _term(successors, probabilities, values, entry + ONE, block)
            if entry + TWO < stop:
                total += _term(successors, probabilities, values, entry + TWO, block)
    return total


@serial
def _expect(
    chunk: int,
    start: int,
    stop: int,
    row_ptr: Array,
    successors: Array,
    probabilities: Array,
    values: Array,
    expected: Array,
) -> None:
    for row in range(start, stop):
        expected[row] = _expectation(row_ptr, successors, probabilities, values, row, None)


@serial
def _backup(
    chunk: int,
    start: int,
    stop: int,
    state_ptr: Array,
    rewards: Array,
    pair_row: Array,
    row_ptr: Array,
    successors: Array,
    probabilities: Array,
    expected: Array,
    discount: float,
    tie_share: float,
    tie_gap: float,
    values: Array,
    out: Array,
    choice: Array,
    extents: Array,
) -> None:
    """Write each state's best value, and choose the first pair that no later one beats by more than a tie."""
    extent = NO_EXTENT
    for state in range(start, stop):
        first, last = uint64(state_ptr[state]), uint64(state_ptr[state + ONE])
        best, bar, chosen = -np.inf, -np.inf, first
        if len(pair_row):
            for pair in range(first, last):
                q = rewards[pair] + discount * expected[pair_row[pair]]
                if q > best:
                    best = q
                    if q > bar:
                        bar, chosen = q + (tie_share * abs(q) + tie_gap), pair
        else:
            for pair in range(first, last):
                q = rewards[pair] + discount * _expectation(row_ptr, successors, probabilities, values, pair, None)
                best, chosen = _max(best, q), select(q > bar, pair, chosen)
                bar = _max(bar, q + (tie_share * abs(q) + tie_gap) * np.float64(q > bar))
        if first == last:
            best, chosen = 0.0, uint64(NONE)
        out[state], choice[state] = best, chosen
        extent = _widen(extent, values[state], best)
    _report(extent, extents, chunk)


@parallel
@serial
def follow(
    chunk: int,
    start: int,
    stop: int,
    rewards: Array,
    row_ptr: Array,
    successors: Array,
    probabilities: Array,
    discount: float,
    values: Array,
    out: Array,
    sweeps: int,
) -> None:
    """Back up a model in which state i has only pair i and row i, measuring nothing.

    A lone chunk may make several `sweeps`, to and fro between `values` and `out`.
    """
    for _ in range(sweeps):
        for state in range(start, stop):
            out[state] = rewards[state] + discount * _expectation(
                row_ptr, successors, probabilities, values, state, None
            )
        values, out = out, values


@parallel
@serial
def measure(chunk: int, start: int, stop: int, old: Array, new: Array, extents: Array) -> None:
    extent = NO_EXTENT
    for state in range(start, stop):
        extent = _widen(extent, old[state], new[state])
    _report(extent, extents, chunk)


@parallel
@serial
def staying(
    chunk: int,
    start: int,
    stop: int,
    state_ptr: Array,
    pair_row: Array,
    row_ptr: Array,
    successors: Array,
    probabilities: Array,
    discount: float,
    reach: int,
    stretch: Array,
) -> None:
    """Find by how much each pair's step stretches, if the `reach` states from its own on are taken to move with it."""
    for state in range(start, stop):
        for pair in range(uint64(state_ptr[state]), uint64(state_ptr[state + ONE])):
            row, stay = uint64(pair_row[pair]) if len(pair_row) else pair, 0.0
            for entry in range(uint64(row_ptr[row]), uint64(row_ptr[row + ONE])):
                stay += probabilities[entry] * np.float64(uint64(successors[entry]) - state < uint64(reach))
            stretch[pair] = 1 / _max(1 - discount * stay, 1 - discount)


@serial
def _sweep(
    start: int,
    stop: int,
    state_ptr: Array,
    rewards: Array,
    row_ptr: Array,
    successors: Array,
    probabilities: Array,
    discount: float,
    order: Array,
    values: Array,
    choice: Array,
    pair_row: Array | None,
    stretch: Array | None,
    block: Block | None,
) -> Extent:
    """Each None takes a test out of the inner loop."""
    extent = NO_EXTENT
    for place in range(start, stop):
        state = uint64(order[place]) if len(order) else place
        first, last = uint64(state_ptr[state]), uint64(state_ptr[state + ONE])
        best, chosen, old = -np.inf, first, values[state]
        for pair in range(first, last):
            row = pair if pair_row is None else uint64(pair_row[pair])
            q = rewards[pair] + discount * _expectation(row_ptr, successors, probabilities, values, row, block)
            if stretch is not None:
                q = old + (q - old) * stretch[pair] if len(stretch) else q
            best, chosen = _max(best, q), select(q > best, pair, chosen)
        if first == last:
            best, chosen = 0.0, uint64(NONE)
        extent = _widen(extent, old, best)
        values[state], choice[state] = best, chosen
    return extent


@serial
def _relax(
    chunk: int,
    start: int,
    stop: int,
    state_ptr: Array,
    rewards: Array,
    pair_row: Array,
    row_ptr: Array,
    successors: Array,
    probabilities: Array,
    discount: float,
    order: Array,
    stretch: Array,
    values: Array,
    choice: Array,
    extents: Array,
) -> None:
    """Update states in place: through `order`, and with each pair's step times its `stretch`, if those are given.

    If `values` is twice as long as the states, other chunks' values are read from its second half, which
    nobody writes, so that the result does not depend on timing.
    """
    common = start, stop, state_ptr, rewards, row_ptr, successors, probabilities, discount, order, values, choice
    block = start, stop - start, uint64(len(values) - len(choice))
    if len(pair_row):
        extent = _sweep(*common, pair_row, stretch, block)
    elif not block[2]:
        extent = _sweep(*common, None, stretch, None)
    elif len(stretch):
        extent = _sweep(*common, None, stretch, block)
    else:
        extent = _sweep(*common, None, None, block)
    _report(extent, extents, chunk)


relax = parallel(_relax)
expect = parallel(_expect)
backup = parallel(_backup)


@serial
def iterate(
    state_ptr: Array,
    rewards: Array,
    pair_row: Array,
    row_ptr: Array,
    successors: Array,
    probabilities: Array,
    expected: Array,
    discount: float,
    tie_share: float,
    tie_gap: float,
    values: Array,
    out: Array,
    choice: Array,
    extents: Array,
    enough: float,
    centre: bool,
) -> int:
    """Back a small model up once for each row of `extents`, to and fro between `values` and `out`.

    Stop early once the changes are within `enough` of 0 or, if they may be centred, of their middle.
    """
    zero, n_states = uint64(0), uint64(len(values))
    for sweep in range(len(extents)):
        _expect(sweep, zero, uint64(len(expected)), row_ptr, successors, probabilities, values, expected)
        _backup(
            sweep,
            zero,
            n_states,
            state_ptr,
            rewards,
            pair_row,
            row_ptr,
            successors,
            probabilities,
            expected,
            discount,
            tie_share,
            tie_gap,
            values,
            out,
            choice,
            extents,
        )
        values, out = out, values
        fall, rise = extents[sweep, 0], extents[sweep, 1]
        if ((fall + rise) / 2 if centre and min(fall, rise) < 0 else max(fall, rise)) <= enough:
            return sweep + 1
    return len(extents)


@serial
def relax_often(
    state_ptr: Array,
    rewards: Array,
    pair_row: Array,
    row_ptr: Array,
    successors: Array,
    probabilities: Array,
    discount: float,
    order: Array,
    stretch: Array,
    values: Array,
    choice: Array,
    extents: Array,
    enough: float,
) -> int:
    """Sweep a small model in place once for each row of `extents`, or until no change exceeds `enough`."""
    for sweep in range(len(extents)):
        _relax(
            sweep,
            uint64(0),
            uint64(len(values)),
            state_ptr,
            rewards,
            pair_row,
            row_ptr,
            successors,
            probabilities,
            discount,
            order,
            stretch,
            values,
            choice,
            extents,
        )
        if max(extents[sweep, 0], extents[sweep, 1]) <= enough:
            return sweep + 1
    return len(extents)


@serial
def induct(
    state_ptr: Array,
    rewards: Array,
    pair_row: Array,
    row_ptr: Array,
    successors: Array,
    probabilities: Array,
    expected: Array,
    discount: float,
    tie_share: float,
    tie_gap: float,
    values: Array,
    choices: Array,
    extents: Array,
) -> None:
    """Back a small model up from the last row of `values` to the first."""
    zero, n_states = uint64(0), uint64(values.shape[1])
    model = state_ptr, rewards, pair_row, row_ptr, successors, probabilities, expected, discount, tie_share, tie_gap
    for stage in range(len(choices) - 1, -1, -1):
        _expect(stage, zero, uint64(len(expected)), row_ptr, successors, probabilities, values[stage + 1], expected)
        _backup(stage, zero, n_states, *model, values[stage + 1], values[stage], choices[stage], extents)


@parallel
@serial
def soften(
    chunk: int,
    start: int,
    stop: int,
    state_ptr: Array,
    rewards: Array,
    discount: float,
    scale: float,
    weights: Array,
    own_rewards: Array,
    likeliest: Array,
    out: Array,
) -> None:
    """Turn each pair's expected next value, in `weights`, into its logit probability, and write the smoothed values."""
    for state in range(start, stop):
        first, last = uint64(state_ptr[state]), uint64(state_ptr[state + ONE])
        best, chosen, total, paid = -np.inf, uint64(NONE), 0.0, 0.0
        for pair in range(first, last):
            weights[pair] = rewards[pair] + discount * weights[pair]
            best, chosen = _max(best, weights[pair]), select(weights[pair] > best, pair, chosen)
        for pair in range(first, last):
            behind = weights[pair] - best
            weights[pair] = math.exp(behind / scale) if behind > -746 * scale else 0.0
            total += weights[pair]
            paid += weights[pair] * (rewards[pair] - behind) if weights[pair] else 0.0
        for pair in range(first, last):
            weights[pair] /= total
        bonus, likeliest[state] = scale * math.log(total), chosen
        out[state], own_rewards[state] = (best + bonus, paid / total + bonus) if first < last else (0.0, 0.0)


@parallel
@serial
def mix(chunk: int, start: int, stop: int, state_ptr: Array, weights: Array, by_pair: Array, out: Array) -> None:
    for state in range(start, stop):
        total = 0.0
        for pair in range(uint64(state_ptr[state]), uint64(state_ptr[state + ONE])):
            total += weights[pair] * by_pair[pair]
        out[state] = total


@serial
def backup_block(
    state_ptr: Array,
    rewards: Array,
    paid: float,
    row_ptr: Array,
    successors: Array,
    probabilities: Array,
    actions: Array,
    tie_share: float,
    values: Array,
    out: Array,
    choice: Array,
) -> None:
    """Back up states that are numbered apart from their successors, and choose actions. `values` are discounted."""
    for state in range(uint64(len(out))):
        best, bar, chosen = -np.inf, -np.inf, NONE
        for pair in range(uint64(state_ptr[state]), uint64(state_ptr[state + ONE])):
            q = paid * rewards[pair] + _expectation(row_ptr, successors, probabilities, values, pair, None)
            if q > best:
                best = q
                if q > bar:
                    bar, chosen = q + tie_share * abs(q), actions[pair]
        out[state], choice[state] = best if state_ptr[state] < state_ptr[state + ONE] else 0.0, chosen
