"""What the solvers return."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastdp.errors import ModelError, extra
from fastdp.kernels.accurate import UNIT
from fastdp.kernels.jit import Array
from fastdp.model.dynamics import Dynamics
from fastdp.model.labels import Span
from fastdp.model.mdp import MDP
from fastdp.model.policies import check_table_size
from fastdp.model.stage import Block
from fastdp.model.storage import Storage
from fastdp.operators.free import FreeOperator


@dataclass(frozen=True, eq=False)
class History:
    """One entry for each iteration."""

    change: Array  # the largest move of the raw iterate
    error_bound: Array  # of the answer, had the run stopped there
    seconds: Array  # since the start
    step: Array  # what the iteration did, in a word or two
    values: Array | None  # with keep_values: the start and then each raw iterate, (iterations + 1, states)


class Scoring(NamedTuple):
    """What makes a Q-value under the criterion that was solved."""

    rewards: Array  # (pairs,), maximised
    discount: float
    sign: float  # turns them into the numbers reported


class Plan:
    """What every kind of answer can do."""

    mdp: Any
    policy: Array

    def _numbers(self) -> dict[str, Array]:
        raise NotImplementedError

    @property
    def block(self) -> range:
        """The indices of the states that the arrays cover: all, unless MPI ranks solved with `gather=False`."""
        return self.mdp.states.block if isinstance(self.mdp.states, Span) else range(self.mdp.n_states)

    def action(self, state: Any) -> Any:
        """Return the policy's action, or None in a terminal state."""
        return self.mdp.action_label(self.policy[self.mdp.index(state)])

    def columns(self) -> dict[str, list[Any]]:
        """Return a table of states, values and actions, in the user's labels."""
        numbers = {name: column.ravel().tolist() for name, column in self._numbers().items()}
        return {"state": self._state_column(), **numbers, "action": self._action_column()}

    def _state_column(self) -> list[Any]:
        return list(self.mdp.states) * math.prod(self.policy.shape[:-1])

    def _action_column(self) -> list[Any]:
        labels = {action: self.mdp.action_label(action) for action in np.unique(self.policy).tolist()}
        return list(map(labels.__getitem__, self.policy.ravel().tolist()))

    def to_frame(self) -> Any:
        """Return `columns()` as a pandas table. Actions that are plain numbers are -1 in a terminal state."""
        mdp, numbers = self.mdp, {name: column.ravel() for name, column in self._numbers().items()}
        states = (
            np.resize(np.arange(mdp.n_states), self.policy.size)
            if isinstance(mdp.states, range)
            else self._state_column()
        )
        actions = self.policy.ravel() if isinstance(mdp.actions, range) else self._action_column()
        return extra("pandas", "pandas").DataFrame({"state": states, **numbers, "action": actions})

    def save(self, path: Any) -> None:
        """Write the answer and its model for `fastdp.load`; or, to .csv, .tsv or .xlsx, its `columns()`."""
        from fastdp.formats import save

        if isinstance(self.mdp.states, Span):
            raise ModelError(
                "this is one rank's block; solve with gather=True, or write .values to a file for each rank"
            )
        save(self, path)


@dataclass(frozen=True, eq=False, repr=False)
class Solution(Plan):
    """Values with a true bound on their error, and a policy. With `minimize=True` all are costs."""

    mdp: Any  # an `MDP`; a `Dynamics` that was not stored; or just the labels
    values: Array  # float64 (states,)
    policy: Array  # int64 (states,); -1 where there is nothing to choose from
    error_bound: float  # max |values - true values| is at most this, rounding included
    policy_loss: float  # following `policy` earns at most this less than the true values, from any state
    iterations: int
    method: str
    history: History
    scoring: Scoring
    logit_scale: float | None = None

    @cached_property
    def probabilities(self) -> Array | None:
        """With `logit_scale`, each action's probability in each state; all 0 in a terminal one."""
        if self.logit_scale is None:
            return None
        q, acts = self.scoring.sign * self.q_values(), self.policy >= 0
        with np.errstate(over="ignore"):
            weights = np.exp((q[acts] - q[acts].max(axis=1, keepdims=True, initial=-np.inf)) / self.logit_scale)
        q[acts], q[~acts] = weights / weights.sum(axis=1, keepdims=True), 0
        return q

    def value(self, state: Any) -> float:
        return float(self.values[self.mdp.index(state)])

    def optimal_actions(self, state: Any) -> list[Any]:
        """List every action within twice the bound of the best. No truly optimal action is left out."""
        if self.policy[self.mdp.index(state)] < 0:
            return []
        storage, actions, q, errors = self._q(self.mdp.index(state))
        rounding = (6 * storage.rows.width + 32) * UNIT * abs(q.max()) if np.isfinite(q.max()) else 0.0
        near = q + errors >= (q - errors).max() - min(2 * self.error_bound + rounding, 1e308)
        return [self.mdp.actions[action] for action in actions[near].tolist()]

    def q_values(self, state: Any = None) -> Array:
        """Return the (states, actions) table, or one state's row. An absent action has the worst infinity."""
        mdp, sign = self.mdp, self.scoring.sign
        shape = (mdp.n_states, mdp.n_actions) if state is None else (mdp.n_actions,)
        check_table_size(shape, "pass a state, or use optimal_actions")
        table = np.full(shape, -sign * np.inf)

        def fill(first: int, storage: Storage, actions: Array, q: Array, errors: Any) -> None:
            table[(first + storage.pair_states(), actions) if state is None else actions] = sign * q + 0.0

        if state is None and isinstance(mdp, Dynamics):
            later = self._later
            mdp.map_blocks(mdp.stages[0], lambda block: fill(block.first, *_score(block, later)), None)
        else:
            fill(0, *self._q(None if state is None else mdp.index(state)))
        return table

    def _numbers(self) -> dict[str, Array]:
        return {"value": self.values}

    @cached_property
    def _later(self) -> Array:
        if not isinstance(self.mdp, Dynamics):
            raise ModelError(
                "this needs the model's transitions, which were split among ranks, or matrix-free and not saved; "
                "solve the whole model with initial=this"
            )
        return FreeOperator(self.mdp, None).after_decision(self.scoring.sign * self.values)

    def _q(self, state: int | None) -> tuple[Storage, Array, Array, Any]:
        """For the pairs of one state or of all: their storage, actions, values as rewards, and rewards' errors."""
        mdp, (rewards, discount, sign) = self.mdp, self.scoring
        if not isinstance(mdp, MDP):
            later, first = self._later, state or 0
            return _score(mdp.stages[0].reader(mdp.settings, 1)(range(first, first + 1)), later)
        storage = mdp.storage
        pairs = slice(None) if state is None else slice(*storage.state_ptr[state : state + 2].tolist())
        expected = storage.expect(self.values, None if state is None else np.arange(pairs.start, pairs.stop))
        with np.errstate(invalid="ignore"):  # under `until`, any chance of never arriving outweighs an endless gain
            q = rewards[pairs] + sign * discount * expected
        return (
            storage,
            mdp.origin.actions[pairs],
            np.where(np.isnan(q), -np.inf, q),
            storage.errors[pairs] if storage.slack else 0.0,
        )

    def __repr__(self) -> str:
        endless = np.count_nonzero(np.isinf(self.values))
        return (
            f"Solution({self.mdp.n_states:,} states, error_bound={self.error_bound:.1e}, "
            f"iterations={self.iterations:,}, method={self.method!r}"
            f"{f'; {endless:,} values are infinite without a discount' if endless else ''})"
        )


def _score(block: Block, later: Array) -> tuple[Storage, Array, Array, Array]:
    part = block.storage
    return part, block.actions, part.rewards + part.rows.matrix(len(later)) @ later, part.errors
