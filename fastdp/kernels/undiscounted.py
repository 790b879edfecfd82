"""Sweeps and checks for models without a discount."""

import math

import numpy as np
from numpy import uint64

from fastdp.kernels.instructions import select
from fastdp.kernels.jit import NONE, Array, inline, parallel, serial, strict

ONE = uint64(1)
PATIENCE = 4  # small blocks that passes fail to settle, after which no more are tried
SMALL_BLOCK, FOLLOWS = 256, 12
STEADY = 0.01  # the share of 1 - rate by which the rate may still vary


@serial
def guess(
    state_ptr: Array, rewards: Array, ptr: Array, successors: Array, probabilities: Array, values: Array, choice: Array
) -> None:
    """Take later states to be like the one in hand. Each choice can reach an earlier state, so the policy ends."""
    for state in range(ONE, uint64(len(values))):
        best, likeliest = -np.inf, 0.0
        for pair in range(uint64(state_ptr[state]), uint64(state_ptr[state + ONE])):
            total, chance = rewards[pair], 0.0
            for entry in range(uint64(ptr[pair]), uint64(ptr[pair + ONE])):
                weight = probabilities[entry] * (successors[entry] < state)
                total, chance = total + weight * values[successors[entry]], chance + weight
            if chance > 0:
                q = total / chance
                tie = 1e-12 * abs(q)
                if likeliest == 0 or q > best + tie or (q >= best - tie and chance > likeliest):
                    best, likeliest, choice[state] = q, chance, pair
        values[state] = best


@inline
def _follow(
    start: int,
    stop: int,
    rewards: Array,
    ptr: Array,
    successors: Array,
    probabilities: Array,
    values: Array,
    choice: Array,
    steps: Array,
) -> float:
    """Pass over the chosen pairs alone, and return the sum of the steps."""
    total = 0.0
    for state in range(start, stop):
        pair = uint64(choice[state])
        q = rewards[pair]
        for entry in range(uint64(ptr[pair]), uint64(ptr[pair + ONE])):
            q += probabilities[entry] * values[successors[entry]]
        steps[state], values[state] = q - values[state], q
        total += steps[state]
    return total


@inline
def _hasten(
    start: int,
    stop: int,
    rewards: Array,
    ptr: Array,
    successors: Array,
    probabilities: Array,
    values: Array,
    choice: Array,
    steps: Array,
) -> None:
    """In a small block the steps soon shrink at one rate, and what remains of that series is added at once."""
    total, rate = 0.0, 0.0
    for _ in range(FOLLOWS):
        last_total, last_rate, total = (
            total,
            rate,
            _follow(start, stop, rewards, ptr, successors, probabilities, values, choice, steps),
        )
        rate = total / last_total
        if 0 < rate < 1 - 1e-6 and abs(rate - last_rate) < STEADY * (1 - rate):
            for state in range(start, stop):
                values[state] += steps[state] * (rate / (1 - rate))
            return


@inline
def _pass(
    start: int,
    stop: int,
    backwards: bool,
    state_ptr: Array,
    rewards: Array,
    ptr: Array,
    successors: Array,
    probabilities: Array,
    relative: float,
    absolute: Array,
    rounding: float,
    values: Array,
    choice: Array,
) -> float:
    """Return the largest change, as a multiple of its state's tolerance. A tie keeps the choice."""
    worst = 0.0
    for place in range(start, stop):
        state = uint64(stop - ONE - (place - start)) if backwards else uint64(place)
        best, chosen, held = -np.inf, uint64(choice[state]), 0.0
        for pair in range(uint64(state_ptr[state]), uint64(state_ptr[state + ONE])):
            q = rewards[pair]
            for entry in range(uint64(ptr[pair]), uint64(ptr[pair + ONE])):
                q += probabilities[entry] * values[successors[entry]]
            held = q if pair == choice[state] else held
            chosen, best = select(q > best, uint64(pair), chosen), q if q > best else best
        noise = rounding * (abs(best) + abs(rewards[chosen]))
        allowed = absolute[state] + relative * abs(best)
        # Switching for less would follow the noise of inexact solves, towards policies that all but never end.
        best, choice[state] = (best, chosen) if best - held > noise + allowed / 2 else (held, uint64(choice[state]))
        change = abs(best - values[state]) / (allowed + 2 * noise)
        values[state], worst = best, change if change > worst else worst
    return worst


@serial
def sweep(
    state_ptr: Array,
    rewards: Array,
    ptr: Array,
    successors: Array,
    probabilities: Array,
    blocks: Array,
    fewest: int,
    most: int,
    relative: float,
    absolute: Array,
    rounding: float,
    values: Array,
    choice: Array,
    steps: Array,
) -> float:
    """Sweep in place a model whose components follow all that they can reach, and return the change that is left.

    A block is swept again for as long as it seems that `most` passes will settle it.
    """
    model, rest = (state_ptr, rewards, ptr, successors, probabilities), (relative, absolute, rounding, values, choice)
    done, worst, failures = ONE, 0.0, 0
    for block in range(len(blocks)):
        begin, end = uint64(blocks[block, 0]), uint64(blocks[block, 1])
        _pass(done, begin, False, *model, *rest)
        change, before, small = np.inf, np.inf, end - begin <= SMALL_BLOCK
        limit = max(most if failures < PATIENCE else 0, fewest)
        for made in range(1, limit + 1):
            earlier, before, change = before, change, _pass(begin, end, fewest > 3 and made % 2 == 0, *model, *rest)
            if change <= 1:
                break
            if small and fewest < limit > made:
                _hasten(begin, end, *model[1:], values, choice, steps)
            elif made > max(fewest, 5) and 2 * math.log(change + 100) > (most - made) * math.log(earlier / change):
                break
        done, worst, failures = end, max(worst, change), failures + (change > 1) * (1 if small else PATIENCE)
    _pass(done, uint64(len(values)), False, *model, *rest)
    return worst


@parallel
@strict
def gaps(
    chunk: int,
    start: int,
    stop: int,
    state_ptr: Array,
    rewards: Array,
    pair_row: Array,
    ptr: Array,
    successors: Array,
    probabilities: Array,
    endings: Array,
    errors: Array,
    row_error: float,
    high: Array,
    low: Array,
    out: Array,
    out_errors: Array,
) -> None:
    """Compute reward + E[v] - v for each pair, where v is `high + low`, and the most that this is wrong by.

    A row and its ending sum to exactly 1, so only differences between neighbouring values are rounded.
    """
    for state in range(start, stop):
        here, here_low = high[state], low[state]
        for pair in range(uint64(state_ptr[state]), uint64(state_ptr[state + ONE])):
            row = uint64(pair_row[pair]) if len(pair_row) else pair
            ending = endings[row] if len(endings) else 0.0
            total, size = -ending * (here + here_low), ending * (abs(here) + abs(here_low))
            for entry in range(uint64(ptr[row]), uint64(ptr[row + ONE])):
                step, step_low = high[successors[entry]] - here, low[successors[entry]] - here_low
                total += probabilities[entry] * (step + step_low)
                size += probabilities[entry] * (abs(step) + abs(step_low))
            out[pair] = rewards[pair] + total
            out_errors[pair] = row_error * (abs(rewards[pair]) + size) + (1.01 * errors[pair] if len(errors) else 0.0)


@parallel
@strict
def lowest_of_the_best(
    chunk: int,
    start: int,
    stop: int,
    state_ptr: Array,
    scores: Array,
    errors: Array,
    ties: Array,
    choice: Array,
    highest: Array,
) -> None:
    """Choose each state's first pair that may be within its `ties` of the best, and bound the best from above."""
    for state in range(start, stop):
        first, last = uint64(state_ptr[state]), uint64(state_ptr[state + ONE])
        surely, perhaps = -np.inf, -np.inf if first < last else 0.0
        for pair in range(first, last):
            surely, perhaps = max(surely, scores[pair] - errors[pair]), max(perhaps, scores[pair] + errors[pair])
        while first + ONE < last and scores[first] + errors[first] + ties[state] < surely:
            first += ONE
        choice[state], highest[state] = first if first < last else NONE, perhaps
