"""The seam between a model and the solvers.

Solvers treat vectors as opaque, and never write to one that they were given. So an operator may keep
its vectors on another device, or number its states its own way.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastdp.kernels.accurate import UNIT, row_error
from fastdp.kernels.jit import Array

Vector = Any
CALL_WORK = 100_000  # entries that could be backed up in the time that Python takes over one step


class Backups(NamedTuple):
    """The outcome of one or more sweeps."""

    values: Vector
    choice: Vector  # the pair that each state chose in the last sweep
    extents: Array  # (sweeps, 4): the maxima of (old - new, new - old, -new, new) in each


class Preconditioner(Protocol):
    exact: bool
    work: int  # that making it took, in entries of a backup

    def __call__(self, b: Vector) -> Vector:
        """Solve x = b + discount * P x, roughly unless `exact`."""


class Operator(ABC):
    """(T v)(s) = max over actions of reward + discount * E[v(next)], and the vector arithmetic around it."""

    n_states: int
    n_pairs: int
    discount: float
    ends: bool  # whether an episode can end, so that T(v + c) is not T(v) + discount * c
    width: int  # the most terms in one expectation
    slack: float  # the rewards' absolute error, beyond their relative one
    work: int  # about the entries that a backup touches
    one_action = False
    can_recentre = True

    @property
    def row_error(self) -> float:
        """The share of the largest value by which a computed residual can be wrong."""
        return row_error(self.width)

    @property
    def tie_share(self) -> float:
        """Actions whose values differ by less than this share, plus the slack, are equal to rounding."""
        return (2 * self.width + 8) * UNIT

    @abstractmethod
    def backup(self, values: Vector) -> Backups: ...

    def backup_zeros(self) -> Backups:
        return self.backup(self.zeros())

    def worth_nothing(self) -> bool:
        """Whether the best reward of every state is 0, and so every value."""
        return not self.backup_zeros().extents.any()

    def iterate(self, values: Vector, sweeps: int, enough: float) -> Backups:
        """Back up `sweeps` times, or until the residual is at most `enough`."""
        extents = []
        for _ in range(sweeps):
            values, choice, extent = self.backup(values)
            extents.append(extent)
            if not self.residual(extent[0]) > enough:
                break
        return Backups(values, choice, np.concatenate(extents))

    def advance(self, values: Vector, sweeps: int) -> Backups:
        """Back up `sweeps` times. Only the last is sure to be measured, which lets the others be quicker."""
        return self.iterate(values, sweeps, -1.0)

    def induct(self, values: Array, choices: Array) -> Array:
        """Fill the rows of NumPy arrays by backing up from the last row of `values`. Return their extents."""
        vector, extents = self.vector(values[-1]), np.empty((len(choices), 4))
        for stage in reversed(range(len(choices))):
            vector, choice, extents[stage : stage + 1] = self.backup(vector)
            values[stage], choices[stage] = self.array(vector), self.pairs(choice)
        return extents

    def residual(self, extent: Array | Sequence[float]) -> float:
        """The size of a sweep's changes, leaving out a common part that extrapolation can supply."""
        fall, rise = float(extent[0]), float(extent[1])
        return (fall + rise) / 2 if not self.ends and min(fall, rise) < 0 else max(fall, rise)

    @abstractmethod
    def restrict(self, choice: Vector) -> Operator:
        """Return the operator of the policy that makes these choices. The next call may spoil it."""

    def recentre(self, values: Array, reach: float) -> Operator:
        """Return the operator whose fixed point is this one's minus `values`, which are within `reach` of it."""
        raise NotImplementedError

    @abstractmethod
    def expect(self, values: Vector) -> Vector:
        """Return P v, for an operator with one action."""

    def own_rewards(self) -> Vector:
        """Return each state's reward, for an operator with one action."""
        return self.backup_zeros().values

    def preconditioner(self, effort: int, budget: float) -> Preconditioner | None:
        """Return one for an operator with one action, if it can be had for about `budget` backups."""
        return None

    @abstractmethod
    def zeros(self) -> Vector: ...

    @abstractmethod
    def combine(self, a: float, x: Vector, b: float, y: Vector, out: Vector = None) -> tuple[Vector, float]:
        """Return `a * x + b * y`, in `out` if given, and its largest size."""

    @abstractmethod
    def dot(self, x: Vector, y: Vector) -> float: ...

    @abstractmethod
    def extent(self, old: Vector, new: Vector) -> Array:
        """Return one row of `Backups.extents`."""

    def vector(self, values: Array) -> Vector:
        """Bring in a NumPy array over the states that this process holds."""
        return values

    def array(self, values: Vector) -> Array:
        """Undo `vector`."""
        return values

    def pairs(self, choice: Vector) -> Array:
        """Return choices as the model's own pair numbers, with `NONE` for a terminal state."""
        return self.array(choice)
