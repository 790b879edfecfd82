"""Drive a method until its answer is proved, and keep the record.

A method is a generator of steps, and knows nothing of tolerances or caps beyond what `Run` tells it.
When rounding stands in the way, the run subtracts the answer so far from the model and lets the method
go on with what is left, which is small enough for rounding not to matter.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastdp.errors import ModelError
from fastdp.kernels.jit import Array
from fastdp.operators.base import Backups, Operator, Vector
from fastdp.solvers.bounds import Bounds, bound
from fastdp.solvers.checkpoint import Checkpoint
from fastdp.solvers.progress import ProgressBar
from fastdp.solvers.solution import History

DEFAULT_ACCURACY = 1e-6
BATCH_WORK = 30_000_000  # entries between two looks at the clock, the bar and Ctrl-C
PATIENCE = 6  # steps without progress, where rounding could be the cause, that count as a stall


class Step(NamedTuple):
    """Some iterations of a method."""

    operator: Operator  # whose vectors these are
    values: Vector  # the last raw iterate
    changes: Array  # (iterations,): how far each moved
    check: Backups  # a sweep to bound each iteration; without a choice, if it was no plain backup
    name: str

    @classmethod
    def of_backups(cls, operator: Operator, backups: Backups) -> Step:
        return cls(operator, backups.values, backups.extents[:, :2].max(axis=1), backups, "backup")

    @classmethod
    def checked(cls, operator: Operator, previous: Vector, values: Vector, name: str) -> Step:
        """One iteration from `previous` to `values`, which a backup then checks."""
        check, change = operator.backup(values), operator.combine(1, values, -1, previous)[1]
        return cls(operator, values, np.array([change]), check, name)


class Answer(NamedTuple):
    values: Array
    pairs: Array
    error: float
    loss: float
    size: float  # the largest |value|

    @property
    def least_size(self) -> float:
        """What max |V*| is at least."""
        return max(self.size - self.error, 0.0)


Method = Callable[[Operator, Vector | None, "Run"], Iterator[Step]]


@dataclass(frozen=True)
class Goal:
    """The accuracy asked for. With both `tol` and `rtol`, meeting either is enough."""

    tol: float | None = None
    rtol: float | None = None

    def aim(self, size: float) -> float:
        if self.tol is None and self.rtol is None:
            return DEFAULT_ACCURACY * min(1.0, size)
        return max(self.tol or 0.0, (self.rtol or 0.0) * size)

    def limit(self, size: float) -> float:
        """The largest bound to accept, where rounding puts the aim out of reach."""
        if self.tol is None and self.rtol is None:
            return DEFAULT_ACCURACY * max(1.0, size)
        return self.aim(size) if self.tol or self.rtol else math.inf


class Run:
    def __init__(
        self, goal: Goal, max_iterations: int | None, seconds: float | None, keep_values: bool, progress: bool | None
    ) -> None:
        self.goal, self.max_iterations, self.seconds = goal, max_iterations or math.inf, seconds
        self.iterations = 0
        self.enough = 0.0  # the residual at which the aim would be met
        self.raw = np.empty(0)  # the last iterate, once the run is over
        self.failure: str | None = None  # why the answer falls short, if it does
        self._started, self.bar = time.perf_counter(), ProgressBar(progress)
        self._records: list[tuple[Array, Array, float, str]] = []
        self._kept: list[Array] | None = [] if keep_values else None
        self._offset: Array | None = None
        self._offset_size = 0.0
        self._errors = np.empty(0)  # of the sweeps last looked at
        self._last = np.empty(0)  # the last iterate, where there is no discount
        self._parent: Run | None = None
        self.largest: Callable[[float], float] = float  # over all the processes that run together
        self.checkpoint: Checkpoint | None = None

    @property
    def out_of_time(self) -> bool:
        self.bar.tick()
        return self.seconds is not None and self.largest(time.perf_counter() - self._started) >= self.seconds

    @property
    def recentred(self) -> bool:
        return self._offset is not None

    @property
    def capped(self) -> bool:
        return self.iterations >= self.max_iterations or self.out_of_time

    @property
    def most_iterations(self) -> int:
        """How many iterations the next step may hold."""
        return 1 if self._kept is not None else int(min(self.max_iterations - self.iterations, 2**62))

    def batch(self, work: int) -> int:
        """How many iterations, of this work each, the next step should hold."""
        return max(1, min(BATCH_WORK // (work + 100), self.iterations, self.most_iterations))

    def start(self, operator: Operator, values: Vector | None) -> Vector:
        """Note where the method starts: at `values`, or at zeros."""
        values = operator.zeros() if values is None else values
        if self._kept == []:
            self._kept.append(np.array(operator.array(values)))
        return values

    def look(self, operator: Operator, extents: Array) -> Bounds:
        """Bound the last of some sweeps, and set `enough` by it."""
        if operator.discount == 1:  # a sweep proves nothing
            size = float(extents[-1, 2:].max())
            self.enough = max(self.goal.aim(size), operator.row_error * size)
            return Bounds(0.0, math.inf, 0.0, math.inf, size)
        bounds, self._errors = bound(operator, extents, self._offset_size)
        if not math.isfinite(bounds.error):
            raise ModelError("the values overflow float64; scale the rewards, and any initial values, down")
        aim, floor = self.goal.aim(max(bounds.size, self._offset_size)), bounds.floor
        room = 0.98 * aim - floor if aim > 2 * floor else 2 * floor
        self.enough = room * (1 - operator.discount) / max(operator.discount, 1e-9)
        return bounds

    def solve(self, operator: Operator, method: Method, initial: Array | None) -> Answer:
        """Return the best answer that the goal, the caps and rounding allow."""
        with self.bar:
            best = self._round(operator, method, None if initial is None else operator.vector(initial))
            while not best.error <= self.goal.aim(best.least_size):
                if self.capped or not operator.can_recentre:
                    if self.capped or not best.error <= self.goal.limit(best.least_size):
                        self.fail(best.error)
                    break
                self._offset, self._offset_size = best.values, best.size
                rest = operator.recentre(best.values, best.error)
                answer = self._round(rest, method, rest.zeros())
                best, halved = min(best, answer, key=lambda one: one.error), answer.error < best.error / 2
                if not (halved or self.capped):
                    if not best.error <= self.goal.limit(best.least_size):
                        self.fail(best.error)
                    break
        return best

    def offer(self, operator: Operator, values: Vector) -> None:
        """Save an iterate, if a checkpoint is due."""
        if self.checkpoint and self.checkpoint.due():
            self.checkpoint.write({}, values=self._whole(operator.array(values)))

    def fail(self, error: float) -> None:
        cap = f"{self.seconds} seconds" if self.iterations < self.max_iterations else f"{self.iterations:,} iterations"
        self.failure = (
            f"the error bound is {error:.3g} after {cap}; raise the cap or the tolerance"
            if self.capped
            else "no error bound could be proved, as some good policies take too long to end; give a discount below 1"
            if error == math.inf
            else f"rounding stops the error bound at {error:.3g}; raise the tolerance"
        )
        if self._parent:
            self._parent.failure = self.failure

    def aside(self, goal: Goal | None = None, timed: bool = True, reports: bool = False) -> Run:
        """Return a run for a side task, under the same clock. Only if it `reports` does its failure count."""
        run = Run(goal or self.goal, None, self.seconds if timed else None, False, False)
        run._started, run.bar, run._parent = self._started, self.bar.borrowed(), self if reports else None
        return run

    def follow(self, operator: Operator, method: Method, start: Array | None) -> Array:
        """Run a method without a discount until its changes are small, or stop shrinking. Return its last iterate."""
        lowest, last_fall = math.inf, 0
        for step in method(operator, start, self):
            self.look(operator, step.check.extents)
            self._last, change = step.values, float(step.changes[-1])
            self._log(step.changes, step.name)
            if change < 0.9 * lowest:
                lowest, last_fall = change, self.iterations
            if self.capped or not change > self.enough or self.iterations - last_fall > 2 * operator.n_states + 100:
                return step.values
        raise AssertionError("a method never ends by itself")

    def begin(self, values: Array) -> None:
        """Without a discount, note the values that the iterations start from, unless some have been made."""
        if not self.iterations:
            self._last, self._kept = values, None if self._kept is None else [values]

    def note(self, name: str, values: Array) -> None:
        """Count an iteration that has no bound of its own."""
        with np.errstate(invalid="ignore"):
            changes = np.abs(values - (self._last if len(self._last) else 0))
        self._last = values.copy()
        self._log(changes.max(where=np.isfinite(changes), initial=0, keepdims=True), name)

    def count(self) -> None:
        self.iterations += 1
        self.bar.tick()

    def conclude(self, error: float) -> None:
        """Bound each iterate by the last one's error and the changes after it."""
        for changes, errors, _, _ in reversed(self._records):
            errors[:] = (error + np.append(changes[:0:-1].cumsum()[::-1], 0)) * (1 + 1e-9)
            error = errors[0] + changes[0]

    def _log(self, changes: Array, name: str) -> None:
        self.iterations += len(changes)
        self._records.append((changes, np.empty(len(changes)), time.perf_counter() - self._started, name))
        if self._kept is not None:
            self._kept.append(np.array(self._last))
        self.bar.show(self.iterations, float(changes[-1]), 1e-9 * float(self._records[0][0][0]), "change")

    def _round(self, operator: Operator, method: Method, start: Vector | None) -> Answer:
        best, idle = math.inf, 0.0
        for step in method(operator, start, self):
            bounds = self.look(step.operator, step.check.extents)
            self._record(step, bounds)
            self.offer(step.operator, step.values)
            error, floor = bounds.error, bounds.floor
            # Rounding can hold a residual at about the floor, and moves values by about as much.
            stuck = error >= best and error * (1 - operator.discount) <= 8 * floor
            idle = idle + (1 if step.changes[-1] <= 8 * floor else 0.02) if stuck else 0
            best, forced = min(best, error), idle >= PATIENCE or self.capped
            if forced or self._settled(bounds):
                if (check := step.check).choice is None:
                    check = step.operator.backup(step.values)
                    bounds = self.look(step.operator, check.extents)
                if forced or self._settled(bounds):
                    self._records[-1][1][-1] = bounds.error
                    self.raw = self._whole(step.operator.array(step.values))
                    return self._answer(step.operator, check, bounds)
        raise AssertionError("a method never ends by itself")

    def _settled(self, bounds: Bounds) -> bool:
        """Whether the aim is met, or is too near the rounding floor for this round to meet."""
        error, floor, size = bounds.error, bounds.floor, bounds.size
        size = size if self._offset is None else self._offset_size - size
        aim = self.goal.aim(max(size - error, 0))
        return error <= aim or (aim <= 2 * floor and error <= 4 * floor)

    def _whole(self, values: Array) -> Array:
        return values if self._offset is None else self._offset + values

    def _answer(self, operator: Operator, check: Backups, bounds: Bounds) -> Answer:
        values, size = operator.array(check.values), bounds.size
        values = self._whole(values + bounds.shift if bounds.shift else values)
        size = size if self._offset is None else self.largest(float(np.abs(values).max(initial=0)))
        return Answer(values, operator.pairs(check.choice), bounds.error, bounds.loss, size)

    def _record(self, step: Step, bounds: Bounds) -> None:
        self.iterations += len(step.changes)
        self._records.append((step.changes, self._errors, time.perf_counter() - self._started, step.name))
        if self._kept is not None:
            self._kept.append(np.array(self._whole(step.operator.array(step.values))))
        target = max(self.goal.aim(bounds.size), bounds.floor)
        self.bar.show(self.iterations, bounds.error, target)

    def history(self, sign: float) -> History:
        changes, errors, times, names = zip(*self._records, strict=True)
        counts = [len(change) for change in changes]
        seconds = np.interp(np.arange(self.iterations) + 1, [0, *np.cumsum(counts)], [0, *times])
        values = None if self._kept is None else sign * np.array(self._kept) + 0.0
        steps = np.repeat(np.array(names, dtype=object), counts)
        return History(np.concatenate(changes), np.concatenate(errors), seconds, steps, values)
