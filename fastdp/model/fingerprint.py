"""Checksums that tell one model from another, whatever the back end and the number of ranks."""

from collections.abc import Iterator
from hashlib import sha256
from types import CodeType, ModuleType
from typing import Any

import numpy as np

from fastdp.kernels import sharing
from fastdp.kernels.jit import Array, frozen
from fastdp.model.compiling import names_in
from fastdp.model.dynamics import Dynamics
from fastdp.model.mdp import MDP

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


def of_rows(mdp: MDP, numbers: Array | None = None) -> int:
    """For a rank's block, `numbers` are the indices in the whole model of its states and successors."""
    storage, rows = mdp.storage, mdp.storage.rows
    states, successors, hashes = storage.pair_states(), rows.successors, np.empty(len(rows), np.uint64)
    if numbers is not None:
        states, successors = numbers[states], frozen(numbers.astype(np.uint32)[successors])
    every = frozen(np.arange(len(rows), dtype=np.uint32))
    sharing.hash_rows(every, rows.ptr, successors, rows.probabilities.view(np.uint64), hashes)
    return checksum(states, mdp.origin.actions, storage.rewards, hashes[storage.pair_row] if storage.shared else hashes)


def of_functions(model: Dynamics) -> int:
    """Of their bytecode, and of every value that they read."""
    stages = tuple((one.function, one.source, one.target, one.actions, one.events) for one in model.stages)
    digest = sha256()
    for piece in _pieces((stages, model.settings), set(), set()):
        digest.update(piece.encode() if isinstance(piece, str) else piece)
    return int.from_bytes(digest.digest()[:8])


def _pieces(item: Any, names: set[str], seen: set[int]) -> Iterator[Any]:
    """`names` are those that the function in hand uses, which may be attributes of a module."""
    inside: Any = ()
    if isinstance(item, np.ndarray):
        yield from (f"{item.dtype}{item.shape}", item.tobytes())
    elif isinstance(item, tuple | list | frozenset):
        yield f"{len(item)}{getattr(item, '_fields', '')}"
        inside = sorted(item, key=repr) if isinstance(item, frozenset) else item
    elif isinstance(item, CodeType):
        yield item.co_code
        inside = item.co_consts, item.co_names
    elif id(item) in seen:
        yield "again"
    elif isinstance(item, ModuleType):
        seen, inside = seen | {id(item)}, [vars(item)[name] for name in sorted(names & vars(item).keys())]
    elif function := getattr(item, "py_func", None):
        seen, names = seen | {id(item)}, set(names_in(function.__code__))
        values = [function.__globals__[name] for name in sorted(names & function.__globals__.keys())]
        inside = function.__code__, function.__defaults__, values, [c.cell_contents for c in function.__closure__ or ()]
    else:
        yield f"{item.__name__ if callable(item) and hasattr(item, '__name__') else item!r},"
    for one in inside:
        yield from _pieces(one, names, seen)
