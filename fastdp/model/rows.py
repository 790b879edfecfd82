"""Check the rows of probabilities and store them, and average rewards over them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastdp.kernels import accurate, build
from fastdp.kernels.jit import NO_INDICES, NO_NUMBERS, Array, frozen, split
from fastdp.model.inputs import Outcomes
from fastdp.model.storage import Rows, entries_before


def store_rows(
    outcomes: Outcomes, wanted: Array | None, n_states: int, normalize: bool, refuse: Callable[[int, str], Exception]
) -> Rows:
    """Copy the `wanted` rows (None: all). `refuse(place in wanted, cause)` makes the error for a bad one."""
    if wanted is None:
        cuts, wanted = outcomes.cuts(), NO_INDICES
        starts = outcomes.ptr[cuts].astype(np.int64)
    else:
        length, wanted = len(outcomes.successors) // max(len(outcomes), 1) + 2, frozen(wanted)
        cuts = split(len(wanted), None, lambda row: row * length)
        starts = entries_before(cuts, wanted, outcomes.ptr)
    count, stops = int(cuts[-1]), starts[:-1].copy()
    ptr, successors, probabilities = (
        np.empty(count + 1, np.uint32),
        np.empty(starts[-1], np.uint32),
        np.empty(starts[-1]),
    )
    endings, widths, faults = np.empty(count if outcomes.ends else 0), np.zeros_like(stops), np.full_like(stops, count)
    ptr[0] = 0
    given = outcomes.ptr, outcomes.successors, outcomes.probabilities
    build.store_rows(
        cuts, wanted, *given, n_states, normalize, ptr, successors, probabilities, endings, stops, widths, faults
    )
    if (fault := int(faults.min())) < count:
        raise refuse(fault, _diagnose(outcomes, int(wanted[fault]) if len(wanted) else fault, n_states))

    end = int(stops[0])
    for chunk in range(1, len(stops)):  # close the gaps that dropped and merged entries left
        start, size = int(starts[chunk]), int(stops[chunk] - starts[chunk])
        if start > end:
            successors[end : end + size] = successors[start : start + size]
            probabilities[end : end + size] = probabilities[start : start + size]
            ptr[int(cuts[chunk]) + 1 : int(cuts[chunk + 1]) + 1] -= np.uint32(start - end)
        end += size
    successors, probabilities = successors[:end], probabilities[:end]
    if 2 * end < starts[-1]:
        successors, probabilities = successors.copy(), probabilities.copy()
    return Rows(ptr, successors, probabilities, int(widths.max()), endings if endings.any() else NO_NUMBERS)


class Means(NamedTuple):
    rewards: Array  # (rows,)
    varies: Array  # (rows,): whether the reward depends on the outcome
    errors: Array  # (rows,): as in `Storage`

    def errors_of(self, rows: Array | None) -> Array:
        return self.errors if rows is None or len(self.errors) == 0 else self.errors[rows]


def mean_rewards(outcomes: Outcomes, absent: float, input_error: float) -> Means:
    cuts = outcomes.cuts()
    means, varies, errors = np.empty(len(outcomes)), np.empty(len(outcomes), bool), np.empty(len(outcomes))
    given = outcomes.ptr, outcomes.probabilities, outcomes.rewards
    accurate.weighted_means(cuts, *given, absent, input_error, means, varies, errors)
    return Means(means, varies, errors if errors.any() else NO_NUMBERS)


def _diagnose(outcomes: Outcomes, row: int, n_states: int) -> str:
    entries = slice(outcomes.ptr[row], outcomes.ptr[row + 1])
    successors, probabilities = outcomes.successors[entries].view(np.int32), outcomes.probabilities[entries]
    outside = (outcomes.successors[entries] >= n_states * (1 + outcomes.ends)) & (probabilities != 0)
    if outside.any():
        return f"a next state is out of range; states are the integers from 0 to {n_states - 1}"
    invalid = ~((probabilities >= 0) & (probabilities < np.inf))
    if invalid.any():
        probability, successor = probabilities[invalid.argmax()], successors[invalid.argmax()] % n_states
        word = "NaN" if np.isnan(probability) else f"negative ({probability})" if probability < 0 else "inf"
        return f"the probability of next state {successor} is {word}; give a number from 0 to 1"
    total = sum(probabilities.tolist())
    if total == np.inf:
        return "the probabilities overflow when added up; scale them down"
    if total == 0:
        return (
            "the probabilities sum to 0, not 1, which normalize=True cannot mend; give the action an outcome, "
            "or mark it absent with a reward of -inf (a cost of +inf)"
        )
    return f"the probabilities sum to {total:.9g}, not 1; mend them, or pass normalize=True to rescale each row"
