"""Backward induction over a finite number of stages."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import groupby
from typing import Any

import numpy as np

from fastdp.errors import ModelError
from fastdp.kernels.accurate import TINY, UNIT
from fastdp.kernels.jit import Array
from fastdp.model.fingerprint import MODULUS, checksum
from fastdp.model.inputs import check_count
from fastdp.model.listing import as_mdp
from fastdp.model.policies import actions_of, check_table_size
from fastdp.operators.base import Operator
from fastdp.solvers.checkpoint import Checkpoint
from fastdp.solvers.greedy import backup_with_infinities
from fastdp.solvers.places import Place, placed
from fastdp.solvers.run import BATCH_WORK
from fastdp.solvers.solution import Plan
from fastdp.solvers.undiscounted.estimate import check_finite


@dataclass(frozen=True, eq=False, repr=False)
class HorizonSolution(Plan):
    """Row 0 is the first stage. With `minimize=True` the values are costs."""

    mdp: Any  # of the first stage
    horizon: int
    values: Array  # float64 (horizon + 1, states); the last row is the terminal values
    policy: Array  # int32 (horizon, states); -1 where there is nothing to choose from
    error_bound: float  # of every finite value, from rounding alone

    def value(self, state: Any, stage: int = 0) -> float:
        return float(_row(self.values, stage)[self.mdp.index(state)])

    def action(self, state: Any, stage: int = 0) -> Any:
        """Return the policy's action, or None in a terminal state."""
        return self.mdp.action_label(_row(self.policy, stage)[self.mdp.index(state)])

    def _numbers(self) -> dict[str, Array]:
        return {"stage": np.indices(self.policy.shape)[0], "value": self.values[: len(self.policy)]}

    def __repr__(self) -> str:
        sizes = f"{self.mdp.n_states:,} states, horizon={self.horizon:,}"
        return f"HorizonSolution({sizes}, error_bound={self.error_bound:.1e})"


def _row(table: Array, stage: int) -> Array:
    if not -len(table) <= stage < len(table):
        raise ValueError(f"there is no stage {stage}; this answer keeps {len(table)}, counted from 0")
    return table[stage]


def solve_horizon(
    mdp: Any,
    horizon: int | None = None,
    terminal: Any = None,
    *,
    discount: float | None = None,
    first_only: bool = False,
    threads: int | None = None,
    device: str = "cpu",
    comm: Any = None,
    gather: bool = True,
    checkpoint: Any = None,
) -> HorizonSolution:
    """Find the best values and actions at each of `horizon` stages, at any discount.

    Args:
        mdp: A model; or a list with one for each stage; or a function from the stage, counted from 0, to its model.
        horizon: How many decisions are made. A list of models tells it.
        terminal: Each state's value after the last; 0 by default. The worst infinity forbids ending there.
        discount: Used in place of the models' own.
        first_only: Keep only row 0 of the values and the policy, so that memory does not grow with the horizon.
        threads: How many to use; all by default.
        device: "cpu", or "cuda" for an NVIDIA GPU through CuPy.
        comm: An MPI communicator, among whose ranks the states are split. All must call.
        gather: With `comm`, whether every rank gets the whole answer, or only its own block.
        checkpoint: A file in which the run is saved from time to time, and from which it goes on if that exists.
    """
    listed = isinstance(mdp, Sequence)
    with placed(mdp[-1] if listed and len(mdp) else mdp, threads, device, comm, gather) as place:
        horizon = check_count(len(mdp) if listed and horizon is None else horizon, "horizon", least=int(listed))
        if listed and len(mdp) != horizon:
            raise ModelError(f"there are {len(mdp)} models for {horizon} stages; give one for each")
        uses = {"use of checkpoint=": checkpoint is None, "use of terminal=": terminal is None}
        place.agree(horizon=horizon, first_only=bool(first_only), **uses)
        at = mdp.__getitem__ if listed else mdp if callable(mdp) else None
        spells = groupby(map(at, reversed(range(horizon))), id) if at and horizon else None
        induction, stop = None, horizon
        for given, count in (_counted(group) for _, group in spells) if spells else [(at(0) if at else mdp, horizon)]:
            model, stop = place.model(given, discount), stop - count
            induction = induction or _Induction(place, model, horizon, terminal, first_only, checkpoint)
            induction.back_up(given, model, stop)
        assert induction
        induction.save()
        values = induction.values if not first_only else induction.last[None]
        values = np.subtract(0.0, values, out=values) if model.minimize else values
        model, values, policy = place.answer(model, values, induction.policy)
        return HorizonSolution(model, horizon, values, policy, induction.worst)


def _counted(group: Any) -> tuple[Any, int]:
    return next(group), 1 + sum(1 for _ in group)


class _Models:
    """A checksum of which model each stage had, however the stages are grouped into spells."""

    def __init__(self, horizon: int) -> None:
        self.saved: int | None = None  # in a checkpoint, until the spells have caught up with it
        self._top, self._stop, self._above, self._code = horizon, horizon, 0, 0

    def add(self, identity: Any, stop: int) -> None:
        self._above, self._top, self._stop = self.down_to(self._stop), self._stop, stop
        self._code = int.from_bytes(sha256(repr(identity).encode()).digest()[:8])

    def down_to(self, stage: int) -> int:
        return (self._above + self._code * (checksum(np.array([self._top])) - checksum(np.array([stage])))) % MODULUS


class _Induction:
    """Works back from the last stage, a spell of stages at a time. Values are rewards until the end."""

    SAVED = "stage", "error", "worst", "size", "finite"

    def __init__(self, place: Place, mdp: Any, horizon: int, terminal: Any, first_only: bool, path: Any) -> None:
        self.place, self.latest, self.first_only = place, mdp, first_only
        self.stage, self.error, self.worst = horizon, 0.0, 0.0
        kept, held = min(horizon, 1) if first_only else horizon, place.held(mdp).n_states
        check_table_size((kept + 1, held), "pass first_only=True")
        self.values, self.policy = np.empty((kept + 1, held)), np.empty((kept, held), np.int32)
        self.values[-1] = 0.0 if terminal is None else place.values(mdp, terminal, "terminal", infinite=(-np.inf,))
        self.last, finite = self.values[-1], np.isfinite(self.values[-1])
        self.finite, self.size = bool(finite.all()), self._size(self.last)
        if not self.finite:
            place.refuse("an infinite terminal value")
        self.models = _Models(horizon)
        self.checkpoint = None if path is None else self._resume(path)

    def _size(self, values: Array) -> float:
        return self.place.largest(float(np.abs(values).max(where=np.isfinite(values), initial=0)))

    def _resume(self, path: Any) -> Checkpoint:
        task = {"kind of problem": "horizon", "horizon": self.stage, "first_only": bool(self.first_only)}
        checkpoint = Checkpoint(path, self.place, task | {"terminal value": self.place.checksum(self.last)})
        facts, arrays = checkpoint.read()
        vars(self).update({name: facts[name] for name in self.SAVED if name in facts})
        if arrays:
            self.models.saved = facts["models"]
            self.values[-len(arrays["values"]) :], self.last = arrays["values"], arrays["values"][0]
            self.policy[len(self.policy) - len(arrays["policy"]) :] = arrays["policy"]
        return checkpoint

    def save(self) -> None:
        if self.checkpoint:
            values = self.last[None] if self.first_only else self.values[self.stage :]
            policy = self.policy if self.first_only else self.policy[self.stage :]
            facts = {name: vars(self)[name] for name in self.SAVED} | {"models": self.models.down_to(self.stage)}
            self.checkpoint.write(facts, values=values, policy=policy)

    def back_up(self, given: Any, mdp: Any, stop: int) -> None:
        """Go back to stage `stop`, unless a checkpoint had."""
        if (mdp.n_states, mdp.minimize) != (self.latest.n_states, self.latest.minimize):
            raise ModelError(f"stage {stop} has {mdp!r}, unlike the last; give all the same states and minimize=")
        if not mdp.numbers_like(self.latest):
            raise ModelError(
                f"stage {stop} numbers its states or actions unlike the last; with from_function, give every "
                "stage the same list of all states as start=, and list the actions in one order"
            )
        if not self.finite and getattr(mdp, "matrix_free", None):
            raise ModelError("an infinite terminal value needs the stored model; use a large finite one, or to_mdp()")
        if self.checkpoint:
            self.models.add(self.place.identity(given, mdp), stop)
            if stop <= self.stage and self.models.saved is not None:
                self.checkpoint.expect("model", self.models.saved == self.models.down_to(self.stage))
                self.models.saved = None
        if self.stage > stop:
            mdp = mdp if self.finite else as_mdp(mdp)
            operator = self.place.operator(mdp)
        while self.stage > stop:
            self._step(self.place.held(mdp), operator, stop)
            if self.checkpoint and self.checkpoint.due():
                self.save()

    def _step(self, mdp: Any, operator: Operator, stop: int) -> None:
        count = min(self.stage - stop, BATCH_WORK // (4 * operator.work) + 1) if self.finite else 1
        values, policy = self._rows(count)
        if self.finite:
            check_finite(extents := operator.induct(values, policy.view(np.uint32)))
        else:
            values[0], policy.view(np.uint32)[0] = backup_with_infinities(mdp.storage, mdp.discount, self.last)
            size, self.finite = self._size(values[0]), bool(np.isfinite(values[0]).all())
            extents = np.array([[np.inf, np.inf, size, size]])
        actions_of(mdp, policy.view(np.uint32).reshape(-1), policy.reshape(-1))
        for size in extents[::-1, 2:].max(axis=1).tolist():
            rounding = self._round(operator, size)
        self._advance(values, policy)
        fall, rise = extents[0, :2].tolist()
        step, spread = (0.0, max(fall, rise)) if operator.ends else ((rise - fall) / 2, (fall + rise) / 2)
        if self.stage > stop and spread <= rounding:
            self._coast(operator, self.stage - stop, step, spread + 2 * rounding, policy[0])

    def _rows(self, count: int) -> tuple[Array, Array]:
        """Room for the next stages back, with the values so far in the last row."""
        if not self.first_only:
            return self.values[self.stage - count : self.stage + 1], self.policy[self.stage - count : self.stage]
        values = np.empty((count + 1, len(self.last)))
        values[-1] = self.last
        return values, np.empty((count, len(self.last)), np.int32)

    def _advance(self, values: Array, policy: Array) -> None:
        self.stage, self.last = self.stage - len(policy), values[0]
        self.policy = policy[:1].copy() if self.first_only else self.policy

    def _round(self, operator: Operator, size: float) -> float:
        rounding = operator.row_error * (self.size + size) + operator.slack + TINY * (self.size + size > 0)
        self._widen((operator.discount * self.error + rounding) * (1 + 4 * UNIT))
        self.size = size
        return rounding

    def _widen(self, error: float) -> None:
        self.error, self.worst = error, error if self.first_only else max(self.worst, error)

    def _coast(self, operator: Operator, count: int, step: float, doubt: float, policy: Array) -> None:
        """Once a backup adds the same to every state, to rounding, so does each before it, with the same policy."""
        discount, ahead = operator.discount, np.arange(count, count - 1 if self.first_only else 0, -1)
        sums = ahead if discount == 1 else discount * np.expm1(ahead * math.log(max(discount, TINY))) / (discount - 1)
        values, policies = self._rows(len(sums))
        with np.errstate(over="ignore"):
            np.add(self.last, step * sums[:, None], out=values[:-1])
        check_finite(values[0])
        policies[:], self.size = policy, max(self.size, self._size(values[0]))
        self._widen(self.error + 1.01 * float(sums[0]) * (doubt + 16 * UNIT * abs(step)) + 2 * UNIT * self.size)
        self._advance(values, policies)
        self.stage -= count - len(sums)
