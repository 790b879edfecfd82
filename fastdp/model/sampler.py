"""Lay a stored model out for drawing outcomes, each with the reward and the ending that the caller gave it."""

from typing import Any

import numpy as np

from fastdp.kernels import sampling
from fastdp.kernels.jit import NO_NUMBERS, Array, frozen, split
from fastdp.model.assemble import Origin
from fastdp.model.inputs import MAX_ENTRIES, check_size
from fastdp.model.storage import Storage


def make_sampler(storage: Storage, origin: Origin, sign: float) -> sampling.Sampler:
    (ptr, successors, weights), pair_row, paid, kept = (
        storage.rows.arrays,
        storage.pair_row,
        NO_NUMBERS,
        origin.outcomes,
    )
    if kept:  # the caller's own rows go first, and stand in wherever they are not empty
        check_size(len(kept.successors) + len(successors), MAX_ENTRIES, "outcomes to draw from")
        pairs = np.arange(len(storage.rewards))
        given = pairs if origin.rows is None else origin.rows
        pair_row = np.where(kept.ptr[given] < kept.ptr[given + 1], given, len(kept) + storage.row_of(pairs))
        ptr, paid = np.concatenate([kept.ptr, kept.ptr[-1] + ptr[1:]]), sign * kept.rewards
        successors = np.concatenate([kept.successors, successors])
        weights = np.concatenate([kept.probabilities, weights])
    pair_row, ptr, successors = (frozen(indices, np.uint32) for indices in (pair_row, ptr, successors))
    model = storage.state_ptr, origin.actions, storage.rewards
    return sampling.Sampler(*model, pair_row, ptr, successors, running_sums(ptr, weights), frozen(paid))


def running_sums(ptr: Array, weights: Array) -> Array:
    cumulative = np.empty(len(weights))
    sampling.accumulate(split(len(ptr) - 1, None, ptr.item), ptr, frozen(weights), cumulative)
    return frozen(cumulative)


def random_generator(seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise ValueError(f"seed is {seed!r}; give an integer from 0 up, a NumPy generator, or None") from None
