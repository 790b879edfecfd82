"""Sweeps and checks for models without a discount."""

import math

import numpy as np
from numpy import uint64

from fastdp.kernels.jit import NONE, Array, inline, parallel, serial, strict

ONE = uint64(1)
PATIENCE = 4  # small blocks that passes fail to settle, after which no more are tried
SMALL_BLOCK = 256
STEADY = 0.01  # the share of 1 - rate by which the rate may still vary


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
    steps: Array,
) -> tuple[float, float]:
    """Return the largest change, as a multiple of its state's tolerance, and their sum. A tie keeps the choice."""
    worst, total = 0.0, 0.0
    for place in range(start, stop):
        state = uint64(stop - ONE - (place - start)) if backwards else uint64(place)
        best, chosen, held = -np.inf, uint64(choice[state]), 0.0
        for pair in range(uint64(state_ptr[state]), uint64(state_ptr[state + ONE])):
            q = rewards[pair]
            for entry in range(uint64(ptr[pair]), uint64(ptr[pair + ONE])):
                q += probabilities[entry] * values[successors[entry]]
            held = q if pair == choice[state] else held
            chosen, best = (pair, q) if q > best else (chosen, best)
        noise = rounding * (abs(best) + abs(rewards[chosen]))
        allowed = absolute[state] + relative * abs(best)
        # Switching for less would follow the noise of inexact solves, towards policies that all but never end.
        best, choice[state] = (best, chosen) if best - held > noise + allowed / 2 else (held, uint64(choice[state]))
        steps[state] = step = best - values[state]
        change = abs(step) / (allowed + 2 * noise)
        values[state], worst = best, change if change > worst else worst
        total += step
    return worst, total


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

    A block is swept again for as long as it seems that `most` passes will settle it. In a small one the steps soon
    shrink at one rate, and what remains of that series is added at once.
    """
    model, rest = (
        (state_ptr, rewards, ptr, successors, probabilities),
        (relative, absolute, rounding, values, choice, steps),
    )
    done, worst, failures = ONE, 0.0, 0
    for block in range(len(blocks)):
        begin, end = uint64(blocks[block, 0]), uint64(blocks[block, 1])
        _pass(done, begin, False, *model, *rest)
        change, before, total, rate, small = np.inf, np.inf, 0.0, 0.0, end - begin <= SMALL_BLOCK
        limit = max(most * (5 if small else 1) if failures < PATIENCE else 0, fewest)
        for made in range(1, limit + 1):
            earlier, before, last_total, last_rate = before, change, total, rate
            change, total = _pass(begin, end, fewest > 3 and made % 2 == 0, *model, *rest)
            rate = total / last_total
            if change <= 1:
                break
            if small and made < limit and 0.3 < rate < 1 - 1e-6 and abs(rate - last_rate) < STEADY * (1 - rate):
                for state in range(begin, end):
                    values[state] += steps[state] * (rate / (1 - rate))
                total = 0.0
            elif (
                not small
                and made > max(fewest, 5)
                and 2 * math.log(change + 100) > (most - made) * math.log(earlier / change)
            ):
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
