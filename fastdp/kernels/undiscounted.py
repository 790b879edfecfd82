"""Sweeps and checks for models without a discount."""

import math

import numpy as np
from numpy import uint64

from fastdp.kernels.jit import NONE, Array, inline, parallel, serial, strict

ONE = uint64(1)
FEWEST_PASSES = 3


@serial
def guess(
    state_ptr: Array, rewards: Array, ptr: Array, successors: Array, probabilities: Array, values: Array, choice: Array
) -> None:
    """Take later states to be like the one in hand. Each choice can reach an earlier state, so the policy ends."""
    values[0], choice[0] = 0.0, NONE
    for state in range(ONE, uint64(len(values))):
        best, likeliest = -np.inf, 0.0
        for pair in range(uint64(state_ptr[state]), uint64(state_ptr[state + ONE])):
            total, chance = rewards[pair], 0.0
            for entry in range(uint64(ptr[pair]), uint64(ptr[pair + ONE])):
                if successors[entry] < state:
                    total += probabilities[entry] * values[successors[entry]]
                    chance += probabilities[entry]
            if chance > 0:
                q = total / chance
                tie = 1e-12 * abs(q)
                if likeliest == 0 or q > best + tie or (q >= best - tie and chance > likeliest):
                    best, likeliest, choice[state] = q, chance, pair
        values[state] = best


@inline
def _pass(
    start: int,
    stop: int,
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
    """Return the largest change, as a multiple of its state's tolerance. A tie keeps the choice as it was."""
    worst = 0.0
    for state in range(start, stop):
        best, chosen, held = -np.inf, uint64(choice[state]), 0.0
        for pair in range(uint64(state_ptr[state]), uint64(state_ptr[state + ONE])):
            q = rewards[pair]
            for entry in range(uint64(ptr[pair]), uint64(ptr[pair + ONE])):
                q += probabilities[entry] * values[successors[entry]]
            held = q if pair == choice[state] else held
            chosen, best = (pair, q) if q > best else (chosen, best)
        noise = rounding * (abs(best) + abs(rewards[chosen]))
        choice[state] = chosen if best - held > noise else choice[state]
        change = abs(best - values[state]) / (absolute[state] + relative * abs(best) + 2 * noise)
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
    most: int,
    relative: float,
    absolute: Array,
    rounding: float,
    values: Array,
    choice: Array,
) -> float:
    """Sweep in place a model whose components follow all that they can reach, and return the change that is left.

    A block is swept again for as long as it seems that `most` passes will settle it.
    """
    model, rest = (state_ptr, rewards, ptr, successors, probabilities), (relative, absolute, rounding, values, choice)
    done, worst = ONE, 0.0
    for block in range(len(blocks)):
        begin, end = uint64(blocks[block, 0]), uint64(blocks[block, 1])
        _pass(done, begin, *model, *rest)
        change = before = np.inf
        for made in range(1, max(most if worst <= 1 else 0, FEWEST_PASSES) + 1):
            earlier, before, change = before, change, _pass(begin, end, *model, *rest)
            if change <= 1 or (
                made >= 2 * FEWEST_PASSES and 2 * math.log(change) > (most - made) * math.log(earlier / change)
            ):
                break
        done, worst = end, max(worst, change)
    _pass(done, uint64(len(values)), *model, *rest)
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
