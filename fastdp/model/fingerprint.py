"""Checksums that tell one model from another, whatever the back end and the number of ranks."""

import numpy as np

from fastdp.kernels import sharing
from fastdp.kernels.jit import Array, frozen
from fastdp.model.dynamics import Dynamics
from fastdp.model.ranks import block_at, even_starts
from fastdp.model.stage import Block
from fastdp.model.storage import Storage

MODULUS = 2**64


def checksum(*columns: Array) -> int:
    """Add up a hash of each row, so that the checksums of some rows and of the others add up to that of all."""
    mixed = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        mixed += (column + 0.0).view(np.uint64) if column.dtype.kind == "f" else column.astype(np.uint64)
        for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
            mixed = (mixed ^ (mixed >> shift)) * np.uint64(factor)
        mixed ^= mixed >> 31
    return int(mixed.sum())


def of_pairs(storage: Storage, actions: Array, states: Array, successors: Array) -> int:
    """`states` are the indices in the whole model of the storage's states, and `successors` those of its entries."""
    rows, hashes = storage.rows, np.empty(len(storage.rows), np.uint64)
    every = frozen(np.arange(len(rows), dtype=np.uint32))
    sharing.hash_rows(every, rows.ptr, frozen(successors, np.uint32), rows.probabilities.view(np.uint64), hashes)
    hashes = hashes[storage.pair_row] if storage.shared else hashes
    return checksum(states[storage.pair_states()], actions, storage.rewards, hashes)


def of_outcomes(model: Dynamics, threads: int, rank: int = 0, size: int = 1) -> int:
    """Of what the functions give in one rank's share of the states. Their code could not tell all that they read."""
    return sum(
        (2 * place + 1) * sum(model.map_blocks(stage, _of_block, threads, None, share))
        for place, stage in enumerate(model.stages)
        for share in [block_at(even_starts(stage.n_states, size), rank)]
    )


def of_a_sample(model: Dynamics) -> list[int]:
    return [_of_block(block) for stage in model.stages for block in model.listed_singly(stage, model.sample(stage))]


def _of_block(block: Block) -> int:
    first, storage, actions = block
    return of_pairs(storage, actions, first + np.arange(storage.n_states), storage.rows.successors)
