"""Backward induction over a finite number of stages."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from fastdp.errors import ModelError
from fastdp.kernels.accurate import TINY, UNIT
from fastdp.kernels.jit import Array
from fastdp.model.inputs import check_count
from fastdp.model.mdp import MDP, as_mdp
from fastdp.model.policies import actions_of, check_table_size, read_values
from fastdp.operators.device import on_device
from fastdp.solvers.facade import operator_of
from fastdp.solvers.greedy import backup_with_infinities
from fastdp.solvers.run import BATCH_WORK
from fastdp.solvers.undiscounted.estimate import check_finite


@dataclass(frozen=True, eq=False, repr=False)
class HorizonSolution:
    """Row 0 is the first stage. With `minimize=True` the values are costs."""

    mdp: MDP  # of the first stage
    horizon: int
    values: Array  # float64 (horizon + 1, states); the last row is the terminal values
    policy: Array  # int64 (horizon, states); -1 where there is nothing to choose from
    error_bound: float  # of every finite value, from rounding alone

    def value(self, state: Any, stage: int = 0) -> float:
        return float(self.values[stage, self.mdp.index(state)])

    def action(self, state: Any, stage: int = 0) -> Any:
        """Return the policy's action, or None in a terminal state."""
        action = int(self.policy[stage, self.mdp.index(state)])
        return None if action < 0 else self.mdp.actions[action]

    def __repr__(self) -> str:
        return f"HorizonSolution({self.mdp.n_states:,} states, horizon={self.horizon:,}, error_bound={self.error_bound:.1e})"


def solve_horizon(
    mdp: Any,
    horizon: int | None = None,
    terminal: Any = None,
    *,
    discount: float | None = None,
    first_only: bool = False,
    threads: int | None = None,
    device: str = "cpu",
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
    """
    listed = isinstance(mdp, Sequence)
    horizon = check_count(len(mdp) if listed and horizon is None else horizon, "horizon", least=0 if not listed else 1)
    if listed and len(mdp) != horizon:
        raise ModelError(f"there are {len(mdp)} models for {horizon} stages; give one for each")
    at = mdp.__getitem__ if listed else mdp if callable(mdp) else None
    spells = groupby(map(at, reversed(range(horizon))), id) if at and horizon else None
    induction = None
    for given, count in (_counted(group) for _, group in spells) if spells else [(at(0) if at else mdp, horizon)]:
        model = as_mdp(given) if discount is None else as_mdp(given).replace(discount=discount)
        induction = induction or _Induction(model, horizon, terminal, first_only)
        induction.back_up(model, count, threads, device)
    assert induction
    values = induction.values if not first_only else induction.last[None]
    values = np.subtract(0.0, values, out=values) if model.minimize else values
    return HorizonSolution(model, horizon, values, induction.policy, induction.worst)


def _counted(group: Any) -> tuple[Any, int]:
    return next(group), 1 + sum(1 for _ in group)


class _Induction:
    def __init__(self, mdp: MDP, horizon: int, terminal: Any, first_only: bool) -> None:
        self.latest, self.stage, self.first_only, self.error, self.worst = mdp, horizon, first_only, 0.0, 0.0
        kept = min(horizon, 1) if first_only else horizon
        check_table_size((kept + 1, mdp.n_states), "pass first_only=True")
        self.values, self.policy = np.empty((kept + 1, mdp.n_states)), np.empty((kept, mdp.n_states), np.int64)
        self.values[-1] = 0.0 if terminal is None else read_values(mdp, terminal, "terminal", infinite=(-np.inf,))
        self.last = self.values[-1]

    def back_up(self, mdp: MDP, stages: int, threads: int | None, device: str) -> None:
        if (mdp.n_states, mdp.minimize) != (self.latest.n_states, self.latest.minimize):
            raise ModelError(
                f"stage {self.stage - 1} has {mdp!r}, and the last has {self.latest!r}; give all the same states and sense"
            )
        host, stop = operator_of(mdp, None, threads), self.stage - stages
        with ExitStack() as stack:
            operator = stack.enter_context(on_device(host, device))
            while self.stage > stop:
                finite = np.isfinite(self.last)
                count = min(self.stage - stop, BATCH_WORK // (4 * operator.work) + 1) if finite.all() else 1
                values = (
                    np.empty((count + 1, mdp.n_states))
                    if self.first_only
                    else self.values[self.stage - count : self.stage + 1]
                )
                values[-1], choices = self.last, np.empty((count, mdp.n_states), np.uint32)
                size = np.abs(self.last).max(where=finite, initial=0)
                if finite.all():
                    sizes = operator.induct(values, choices)[::-1, 2:].max(axis=1)
                    check_finite(sizes)
                else:
                    values[0], choices[0] = backup_with_infinities(mdp.storage, mdp.discount, self.last)
                    sizes = np.abs(values[:1]).max(axis=1, where=np.isfinite(values[:1]), initial=0)
                for new in sizes.tolist():
                    rounding = operator.row_error * (size + new) + operator.slack + TINY * (size + new > 0)
                    self.error, size = (mdp.discount * self.error + rounding) * (1 + 4 * UNIT), new
                    self.worst = self.error if self.first_only else max(self.worst, self.error)
                self.stage, self.last = self.stage - count, values[0]
                if not self.first_only or self.stage == 0:
                    kept = choices[: 1 if self.first_only else count]
                    actions_of(mdp, kept.ravel(), self.policy[self.stage : self.stage + len(kept)].reshape(-1))
