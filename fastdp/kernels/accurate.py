"""Sums that are arranged so that large terms do not swamp a small result."""

import math

import numpy as np
from numpy import uint64

from fastdp.kernels.instructions import fma
from fastdp.kernels.jit import Array, parallel, strict

UNIT = 2.0**-53  # one rounding errs by at most this share of its result
TINY = 2.0**-960  # covers every underflow
REWARD_ERROR = 6 * UNIT  # a stored reward is right to this share of itself, plus its model's slack


def row_error(width: int) -> float:
    """The share of its terms' size by which a residual can be wrong, where rows have up to `width` terms."""
    return 1.01 * (3 * width + 16) * UNIT


@strict
def _add(high: float, low: float, term: float) -> tuple[float, float]:
    """Add to a sum that is kept as a rounded part and the roundings lost from it."""
    total = high + term
    taken = total - high
    return total, low + ((high - (total - taken)) + (term - taken))


@parallel
@strict
def weighted_means(
    chunk: int,
    start: int,
    stop: int,
    ptr: Array,
    weights: Array,
    rewards: Array,
    absent: float,
    input_error: float,
    means: Array,
    varies: Array,
    errors: Array,
) -> None:
    """Average each row's rewards in double length, and find the `errors` that `REWARD_ERROR` leaves uncovered.

    `varies` marks the rows whose rewards differ. A reward that is not finite becomes the row's mean, `absent`
    before any other. A row with invalid weights gets 0, so that the check of the rows is the one to report it.
    `input_error` is the share by which the terms may be wrong already.
    """
    for row in range(start, stop):
        first, last = uint64(ptr[row]), uint64(ptr[row + uint64(1)])
        total = 0.0
        for entry in range(first, last):
            total += weights[entry]
        # A power of 2 rounds nothing, and keeps the products of odd weights in range.
        scale = 1.0 if 0.5 < total < 2 else math.ldexp(1.0, min(-math.frexp(total)[1], 1000))
        high, low, mass, mass_low, size, special, valid = 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, True
        least, greatest = np.inf, -np.inf
        for entry in range(first, last):
            weight, reward = scale * weights[entry], rewards[entry]
            if weights[entry] == 0:
                continue
            valid &= weight >= 0
            if not abs(reward) < np.inf and special != absent:
                special = reward
            product = weight * reward
            high, low = _add(high, low + fma(weight, reward, -product), product)
            mass, mass_low = _add(mass, mass_low, weight)
            size += abs(product)
            least, greatest = min(least, reward), max(greatest, reward)
        means[row], varies[row], errors[row] = special, least < greatest, 0.0
        if special == 0 and least == greatest:
            means[row] = least
        elif special == 0 and valid and 0 < mass < np.inf:
            means[row] = (high + low) / (mass + mass_low)
            share = input_error + (2 * UNIT * (last - first + 1)) ** 2
            errors[row] = max(1.01 * share * size / mass + TINY - (REWARD_ERROR - 4 * UNIT) * abs(means[row]), 0.0)


@parallel
@strict
def centred_rows(
    chunk: int,
    start: int,
    stop: int,
    ptr: Array,
    successors: Array,
    probabilities: Array,
    endings: Array,
    values: Array,
    out: Array,
) -> None:
    """Write each row's expected value as (a centre, the offset from it, the size of the offset's terms).

    A row and its ending sum to exactly 1, so errors in its probabilities only act on the differences.
    """
    for row in range(start, stop):
        first, last = uint64(ptr[row]), uint64(ptr[row + uint64(1)])
        centre, heaviest = 0.0, endings[row] if len(endings) else 0.0
        for entry in range(first, last):
            if probabilities[entry] > heaviest:
                centre, heaviest = values[successors[entry]], probabilities[entry]
        offset = -endings[row] * centre if len(endings) else 0.0
        size = abs(offset)
        for entry in range(first, last):
            term = probabilities[entry] * (values[successors[entry]] - centre)
            offset += term
            size += abs(term)
        out[row, 0], out[row, 1], out[row, 2] = centre, offset, size


@parallel
@strict
def advantages(
    chunk: int,
    start: int,
    stop: int,
    state_ptr: Array,
    rewards: Array,
    pair_row: Array,
    errors: Array,
    centred: Array,
    row_error: float,
    discount: float,
    values: Array,
    reach: float,
    out: Array,
    slack: Array,
) -> None:
    """Compute reward + discount * E[values] - value for each pair, and the largest error that can matter.

    `values` is within `reach` of the optimum, so a pair that is more than twice that behind is never
    optimal. Its error is left out, which keeps a huge penalty from widening the bound.
    """
    most = 0.0
    for state in range(start, stop):
        decay = (1 - discount) * values[state]
        for pair in range(uint64(state_ptr[state]), uint64(state_ptr[state + uint64(1)])):
            row = uint64(pair_row[pair]) if len(pair_row) else pair
            step = centred[row, 0] - values[state]
            out[pair] = rewards[pair] + (discount * (step + centred[row, 1]) - decay)
            error = (
                (REWARD_ERROR + 2 * UNIT) * abs(rewards[pair])
                + 6 * UNIT * (abs(step) + abs(decay))
                + row_error * centred[row, 2]
                + (1.01 * errors[pair] if len(errors) else 0.0)
            )
            if out[pair] + error >= -2 * reach:
                most = max(most, error)
            else:
                out[pair] -= error
    slack[chunk] = most + TINY


@strict
def bound_sweeps(
    extents: Array,
    discount: float,
    ends: bool,
    row_error: float,
    slack: float,
    tie_share: float,
    offset_size: float,
    out: Array,
) -> None:
    """Turn each sweep's extent into (shift, error, floor, loss, size), as `solvers.bounds` explains."""
    ahead = discount / (1 - discount)
    for sweep in range(len(extents)):
        fall, rise, lowest, highest = extents[sweep, 0], extents[sweep, 1], extents[sweep, 2], extents[sweep, 3]
        # Changes on both sides of 0 are not extrapolated. That costs at most a factor of 2, and leaves
        # values that are already exact alone.
        centre = rise / 2 - fall / 2 if not ends and min(fall, rise) < 0 else 0.0
        shift, scale = centre * ahead, max(lowest, highest) + max(fall, rise)
        size = max(lowest - shift, highest + shift)
        rounding = row_error * scale + slack + (TINY if scale > 0 else 0.0)
        floor = rounding / (1 - discount) + 6 * UNIT * abs(shift) + 2 * UNIT * size + UNIT * offset_size
        error = (max(rise - centre, fall + centre) * ahead + floor) * (1 + 16 * UNIT)
        loss = 2 * error + 1.01 * (tie_share * scale + slack) / (1 - discount)
        out[sweep, 0], out[sweep, 1], out[sweep, 2], out[sweep, 3], out[sweep, 4] = shift, error, floor, loss, size
