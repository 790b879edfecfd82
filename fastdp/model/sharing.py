"""Let pairs with the same distribution point at one row, where that shrinks the model enough to pay."""

import math

import numpy as np

from fastdp.kernels import sharing
from fastdp.kernels.jit import NO_INDICES, NONE, Array, frozen, split
from fastdp.model.inputs import Outcomes

WORTHWHILE = 0.4  # share rows if the distinct ones hold at most this part of the entries
SHORTEST = 3  # rows that are shorter on average are as quick to read as to look up


def share_rows(outcomes: Outcomes, wanted: Array | None, may_repeat: bool) -> tuple[Array | None, Array]:
    """Given each pair's row (None: its own), return the rows to store (None: all) and each pair's place there."""
    pair_row = NO_INDICES
    if wanted is not None and may_repeat:
        used = np.zeros(len(outcomes), bool)
        used[wanted] = True
        if np.count_nonzero(used) < len(wanted):
            pair_row = (used.cumsum(dtype=np.uint32) - np.uint32(1))[wanted]
            wanted = np.flatnonzero(used).astype(np.uint32)
    count = len(outcomes) if wanted is None else len(wanted)
    if count < 16 or len(outcomes.successors) < SHORTEST * len(outcomes):
        return wanted, pair_row
    if (part := _distinct_part(outcomes, wanted, count)) > WORTHWHILE:
        return wanted, pair_row
    leaders, groups = _group(outcomes, NO_INDICES if wanted is None else wanted, count, part)
    return leaders, groups[pair_row] if len(pair_row) else groups


def _distinct_part(outcomes: Outcomes, wanted: Array | None, count: int) -> float:
    """Estimate the part of the entries that lies in distinct rows, from a sample (Chao's estimator).

    A sample of a few times the square root holds many twins exactly when rows repeat a lot.
    """
    rows = np.sort(np.random.default_rng(0).integers(count, size=4 * math.isqrt(count) + 64, dtype=np.uint32))
    rows = rows[np.append(True, rows[1:] > rows[:-1])]
    rows, size = rows if wanted is None else wanted[rows], len(rows)
    hashes = np.empty(size, np.uint64)
    sharing.hash_rows(rows, outcomes.ptr, outcomes.successors, outcomes.probabilities.view(np.uint64), hashes)
    _, first, repeats = np.unique(hashes, return_index=True, return_counts=True)
    lengths = outcomes.ptr[rows + 1] - outcomes.ptr[rows] + 1.0
    alone = lengths[first[repeats == 1]].sum()
    unseen = alone * min(np.sum(repeats == 1) / (2 * np.sum(repeats == 2) + 1), count / size - 1)
    return float((lengths[first].sum() + unseen) / (lengths.mean() * count))


def _group(outcomes: Outcomes, wanted: Array, count: int, part: float) -> tuple[Array, Array]:
    """Group each chunk's rows on its own thread, and then the chunks' leaders."""
    length = len(outcomes.successors) // len(outcomes) + 2
    cuts = split(count, None, lambda row: row * length)
    groups, leaders, counts = _group_chunks(
        outcomes, wanted, cuts, min(int(16 * part * count), count // (len(cuts) - 1))
    )
    if len(counts) == 1:
        return leaders[: counts[0]], groups
    local = np.concatenate([np.arange(start, start + n) for start, n in zip(cuts[:-1].tolist(), counts, strict=True)])
    joint, joint_leaders, counts = _group_chunks(outcomes, leaders[local], split(len(local), 1), 2 * len(local))
    leaders[local] = joint
    sharing.renumber(groups, leaders)
    return joint_leaders[: counts[0]], groups


def _group_chunks(outcomes: Outcomes, wanted: Array, cuts: Array, slots: int) -> tuple[Array, Array, Array]:
    chunks, count = len(cuts) - 1, int(cuts[-1])
    tables = np.full((chunks, min(slots + 64, 2**31)), NONE)
    followers, groups, leaders = (np.empty(count, np.uint32) for _ in range(3))
    counts = np.zeros(chunks, np.int64)
    matrix = outcomes.ptr, outcomes.successors, outcomes.probabilities.view(np.uint64)
    sharing.group_rows(cuts, frozen(wanted), *matrix, tables, followers, groups, leaders, counts)
    return groups, leaders, counts
