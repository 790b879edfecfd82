"""Write a model back out as a table of Python objects."""

import math
from itertools import repeat

import numpy as np

from fastdp.model.assemble import Origin
from fastdp.model.inputs import check_size
from fastdp.model.storage import Storage

Outcome = tuple[float, int, float, bool]
MAX_LISTS = 10**8


def write_table(storage: Storage, origin: Origin, sign: float) -> dict[int, dict[int, list[Outcome]]]:
    n_states, kept, pairs = storage.n_states, origin.outcomes, np.arange(len(storage.rewards))
    check_size(n_states * origin.n_actions, MAX_LISTS, "places in its table")
    table: dict[int, dict[int, list[Outcome]]] = {s: {a: [] for a in range(origin.n_actions)} for s in range(n_states)}
    ptr, successors, chances = (array.tolist() for array in storage.rows.arrays)
    given_rows = pairs if origin.rows is None else origin.rows
    columns = storage.pair_states(), origin.actions, storage.row_of(pairs), given_rows, sign * storage.rewards + 0.0
    for state, action, row, given, reward in zip(*(column.tolist() for column in columns), strict=True):
        if kept and kept.ptr[given] < kept.ptr[given + 1]:
            entries = slice(kept.ptr[given], kept.ptr[given + 1])
            weights, paid = kept.probabilities[entries].tolist(), kept.rewards[entries].tolist() or repeat(reward)
            total, listed = math.fsum(weights), zip(weights, kept.successors[entries].tolist(), paid, strict=False)
            outcomes = [(p / total, to % n_states, r, to >= n_states) for p, to, r in listed if p]
        else:
            outcomes = [(chances[k], successors[k], reward, False) for k in range(ptr[row], ptr[row + 1])]
        table[state][action] = outcomes
    return table
