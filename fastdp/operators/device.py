"""Operators on a GPU. They use only a `Device`'s calls, so they also run on NumPy and SciPy."""

from __future__ import annotations

from copy import copy
from typing import Any, NamedTuple

import numpy as np

from fastdp.kernels.jit import NONE, Array
from fastdp.model.dynamics import Dynamics
from fastdp.model.inputs import check_size
from fastdp.model.stage import Stage
from fastdp.model.storage import Storage
from fastdp.operators.base import CALL_WORK, Backups, Operator, Vector
from fastdp.operators.cuda import Device
from fastdp.operators.free import Passed, StagedOperator
from fastdp.operators.stored import StoredOperator


class DeviceOperator(Operator):
    """Vector arithmetic in the device's memory."""

    def __init__(self, device: Device) -> None:
        self._device, self._xp = device, device.arrays

    def zeros(self) -> Vector:
        return self._xp.zeros(self.n_states)

    def combine(self, a: float, x: Vector, b: float, y: Vector, out: Vector = None) -> tuple[Vector, float]:
        with np.errstate(all="ignore"):
            out = self._xp.add(a * x, b * y, out=out)
        return out, float(self._xp.abs(out).max())

    def dot(self, x: Vector, y: Vector) -> float:
        return float(x @ y)

    def extent(self, old: Vector, new: Vector) -> Array:
        change = new - old
        return self.array(self._xp.stack([change.min(), change.max(), new.min(), new.max()])) * [[-1, 1, -1, 1]]

    def vector(self, values: Array) -> Vector:
        return self._xp.asarray(values)

    def array(self, values: Vector) -> Array:
        return values if isinstance(values, np.ndarray) else values.get()


class DeviceFreeOperator(StagedOperator, DeviceOperator):
    """Runs the CPU's loop over the user's function, with a worker for each of many states at once."""

    def __init__(self, model: Dynamics, device: Device, policy: Array | None) -> None:
        model.check_limits()
        DeviceOperator.__init__(self, device)
        self.n_states, self._params = model.n_states, self._uploaded(model.params)
        StagedOperator.__init__(self, model, self._uploaded(policy))

    def _uploaded(self, given: Any) -> Any:
        if isinstance(given, tuple):
            return getattr(given, "_make", tuple)(map(self._uploaded, given))
        return self.vector(given) if isinstance(given, np.ndarray) else given

    def _walk(self, stage: Stage, values: Vector, paid: bool) -> Passed:
        xp, settings, workers = self._xp, self.model.settings, min(stage.n_states, self._device.workers)
        compiled = stage.compiled_backer(settings)
        run = stage.remember(f"{self._device.name} {id(compiled)}", lambda: self._device.load(compiled))
        chosen, rule = self._chosen(stage), self._table(stage)
        chosen, rule = xp.empty(0, np.uint32) if chosen is None else chosen, xp.empty((0, 0)) if rule is None else rule
        out, choice, reports = xp.empty(stage.n_states), xp.empty(stage.n_states, np.uint32), xp.zeros((workers, 5))
        sink = values, float(paid), self.tie_share, rule, out, choice
        run(workers, reports, 0, stage.n_states, self._params, *settings[1:], chosen, sink)
        return Passed(out, choice, *stage.facts(reports, settings))


class Group(NamedTuple):
    """States with about as many actions each, so that their pairs form a table to take maxima across."""

    states: Vector  # (n,), or a slice for all
    pairs: Vector  # (n, most actions); a state with fewer repeats its last
    rows: Vector  # of those pairs, flat; a slice where they are in order, which spares a gather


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
            places = xp.arange(int(counts[states].max()), dtype=np.int32)
            pairs = first[states][:, None] + xp.minimum(places, counts[states][:, None] - 1)
            in_order = len(present) == 1 and pairs.size == n_pairs and not storage.shared
            self.groups.append(Group(states, pairs, slice(n_pairs) if in_order else self.pair_row[pairs.ravel()]))


class DeviceStoredOperator(DeviceOperator):
    """A choice is kept as the groups' tables of action values, and only worked out when it is needed."""

    def __init__(self, host: StoredOperator, device: Device) -> None:
        """The transitions stay on the device for as long as their model lives."""
        super().__init__(device)
        if device.name not in host.analysis:
            host.analysis[device.name] = Transitions(host.storage, device)
        transitions = host.analysis[device.name]
        self.n_states, self.n_pairs, self.discount, self.ends = host.n_states, host.n_pairs, host.discount, host.ends
        self.width, self.slack, self.one_action = host.width, host.slack, host.one_action
        self.work = host.work + CALL_WORK
        self.host, self._transitions = host, transitions
        self._rewards = self._xp.concatenate([self.vector(host.storage.rewards), self._xp.zeros(1)])
        self._matrix, self._groups = transitions.matrix, transitions.groups
        self._tables = [self._rewards[group.pairs] for group in self._groups]

    def backup(self, values: Vector) -> Backups:
        xp, expected = self._xp, self._matrix @ (self.discount * values)
        out, tables = xp.empty(self.n_states), []
        for group, rewards in zip(self._groups, self._tables, strict=True):
            tables.append(expected[group.rows].reshape(rewards.shape) + rewards)
            out[group.states] = tables[-1].max(axis=1) if rewards.shape[1] > 1 else tables[-1][:, 0]
        return Backups(out, (out, tables), self.extent(values, out))

    def _chosen(self, choice: Any) -> Vector:
        xp, (best, tables) = self._xp, choice
        bar, pairs = best - (self.tie_share * xp.abs(best) + self.slack), xp.empty(self.n_states, np.int32)
        for group, table in zip(self._groups, tables, strict=True):
            pairs[group.states] = xp.where(table >= bar[group.states][:, None], group.pairs, self.n_pairs).min(axis=1)
        return pairs

    def restrict(self, choice: Any) -> DeviceStoredOperator:
        if self.one_action:
            return self
        policy, pairs = copy(self), self._chosen(choice)
        rows = self._transitions.pair_row[pairs]
        if not self.host.storage.shared:
            policy._matrix, rows = self._matrix[rows], slice(None)
        policy._groups, policy._tables = [Group(slice(None), pairs[:, None], rows)], [self._rewards[pairs][:, None]]
        policy.one_action, policy.work = True, policy._matrix.nnz + 4 * self.n_states + CALL_WORK
        return policy

    def recentre(self, values: Array, reach: float) -> DeviceStoredOperator:
        return DeviceStoredOperator(self.host.recentre(values, reach), self._device)

    def expect(self, values: Vector) -> Vector:
        return (self._matrix @ values)[self._groups[0].rows]

    def pairs(self, choice: Any) -> Array:
        pairs = self.array(self._chosen(choice))
        return np.where(pairs == self.n_pairs, NONE, pairs.view(np.uint32))
