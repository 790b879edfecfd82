"""The operator of a stored model on a GPU. It uses only array calls, so it also runs on NumPy and SciPy."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from fastdp.errors import DeviceError
from fastdp.kernels.jit import NONE, Array
from fastdp.model.inputs import check_size
from fastdp.model.storage import Storage
from fastdp.operators.base import Backups, Operator, Vector
from fastdp.operators.stored import StoredOperator


class Device(NamedTuple):
    name: str
    arrays: ModuleType
    sparse: ModuleType


def cuda() -> Device:
    try:
        import cupy
        import cupyx.scipy.sparse
    except ImportError as error:
        raise DeviceError(
            f'device="cuda" needs CuPy ({error}); install it with pip install ".[gpu]" in fastdp\'s folder'
        ) from None
    try:
        return Device(f"cuda:{cupy.cuda.runtime.getDevice()}", cupy, cupyx.scipy.sparse)
    except RuntimeError as error:
        raise DeviceError(
            f'CuPy finds no GPU that it can use ({error}); check nvidia-smi, or use device="cpu"'
        ) from None


@contextmanager
def on_device(host: StoredOperator, name: str) -> Iterator[Operator]:
    """Give the operator for "cpu" or "cuda". The transitions stay on a GPU for as long as their model lives."""
    if name == "cpu":
        yield host
        return
    if name != "cuda":
        raise ValueError(f'device is {name!r}; give "cpu" or "cuda"')
    if not isinstance(host, StoredOperator):
        raise DeviceError("a matrix-free model is solved only on the CPU; pass model.to_mdp() to store it")
    device = cuda()
    try:
        if device.name not in host.analysis:
            host.analysis[device.name] = Transitions(host.storage, device)
        yield DeviceOperator(host, device, host.analysis[device.name])
    except MemoryError as error:
        raise DeviceError(
            f'the GPU has too little free memory for this model ({error}); free some, or use device="cpu"'
        ) from None


class Group(NamedTuple):
    """States with about as many actions each, so that their pairs form a table to take maxima down."""

    states: Vector  # (n,), or a slice for all
    pairs: Vector  # (most actions, n); a state with fewer repeats its last
    rows: Vector  # (most actions, n)


class Transitions:
    """What stays on the device between solves. A terminal state has one extra pair, with an empty row."""

    def __init__(self, storage: Storage, device: Device) -> None:
        xp, rows, n_pairs = device.arrays, storage.rows, len(storage.rewards)
        check_size(max(len(rows.successors), n_pairs), 2**31 - 2, "transitions or pairs for the GPU")
        ptr, successors, pair_row, state_ptr = (
            xp.array(array.view(np.int32)) for array in (rows.ptr, rows.successors, storage.pair_row, storage.state_ptr)
        )
        entries = xp.array(rows.probabilities), successors, xp.concatenate([ptr, ptr[-1:]])
        self.matrix = device.sparse.csr_matrix(entries, shape=(len(rows) + 1, storage.n_states))
        self.matrix.sum_duplicates()
        own_rows = pair_row if storage.shared else xp.arange(n_pairs, dtype=np.int32)
        self.pair_row = xp.concatenate([own_rows, xp.full(1, len(rows), np.int32)])

        counts = xp.maximum(xp.diff(state_ptr), 1)
        first, classes = xp.where(xp.diff(state_ptr) > 0, state_ptr[:-1], n_pairs), xp.ceil(xp.log2(counts))
        self.groups = []
        present = xp.unique(classes).tolist()
        for size_class in present:
            states = xp.flatnonzero(classes == size_class) if len(present) > 1 else slice(None)
            places = xp.arange(int(counts[states].max()), dtype=np.int32)[:, None]
            pairs = first[states] + xp.minimum(places, counts[states] - 1)
            self.groups.append(Group(states, pairs, self.pair_row[pairs]))


class DeviceOperator(Operator):
    """A choice is kept as the groups' tables of action values, and only worked out when it is needed."""

    def __init__(self, host: StoredOperator, device: Device, transitions: Transitions) -> None:
        self.n_states, self.n_pairs, self.discount, self.ends = host.n_states, host.n_pairs, host.discount, host.ends
        self.width, self.slack, self.work, self.one_action = host.width, host.slack, host.work, host.one_action
        self._host, self._device, self._xp, self._transitions = host, device, device.arrays, transitions
        self._rewards = self._xp.concatenate([self.vector(host.storage.rewards), self._xp.zeros(1)])
        self._matrix, self._groups = transitions.matrix, transitions.groups
        self._tables = [self._rewards[group.pairs] for group in self._groups]

    def backup(self, values: Vector) -> Backups:
        xp, expected = self._xp, self._matrix @ (self.discount * values)
        out, tables = xp.empty(self.n_states), []
        for group, rewards in zip(self._groups, self._tables, strict=True):
            tables.append(expected[group.rows] + rewards)
            out[group.states] = tables[-1].max(axis=0) if len(rewards) > 1 else tables[-1][0]
        change = out - values
        extent = self.array(xp.stack([change.min(), change.max(), out.min(), out.max()])) * [[-1, 1, -1, 1]]
        return Backups(out, (out, tables), extent)

    def _chosen(self, choice: Any) -> Vector:
        xp, (best, tables) = self._xp, choice
        bar, pairs = best - (self.tie_share * xp.abs(best) + self.slack), xp.empty(self.n_states, np.int32)
        for group, table in zip(self._groups, tables, strict=True):
            pairs[group.states] = xp.where(table >= bar[group.states], group.pairs, self.n_pairs).min(axis=0)
        return pairs

    def restrict(self, choice: Any) -> DeviceOperator:
        if self.one_action:
            return self
        policy, pairs = copy(self), self._chosen(choice)
        rows = self._transitions.pair_row[pairs]
        if not self._host.storage.shared:
            policy._matrix, rows = self._matrix[rows], slice(None)
        policy._groups, policy._tables = [Group(slice(None), pairs[None], (None, rows))], [self._rewards[pairs][None]]
        policy.one_action, policy.work = True, policy._matrix.nnz + 4 * self.n_states
        return policy

    def recentre(self, values: Array, reach: float) -> DeviceOperator:
        return DeviceOperator(self._host.recentre(values, reach), self._device, self._transitions)

    def expect(self, values: Vector) -> Vector:
        return (self._matrix @ values)[self._groups[0].rows][0]

    def combine(self, a: float, x: Vector, b: float, y: Vector, out: Vector = None) -> tuple[Vector, float]:
        with np.errstate(all="ignore"):
            out = self._xp.add(a * x, b * y, out=out)
        return out, float(self._xp.abs(out).max())

    def dot(self, x: Vector, y: Vector) -> float:
        return float(x @ y)

    def vector(self, values: Array) -> Vector:
        return self._xp.asarray(values)

    def array(self, values: Vector) -> Array:
        return values if isinstance(values, np.ndarray) else values.get()

    def pairs(self, choice: Any) -> Array:
        pairs = self.array(self._chosen(choice))
        return np.where(pairs == self.n_pairs, NONE, pairs.view(np.uint32))
