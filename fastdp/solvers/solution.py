"""What the solvers return."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastdp.kernels.accurate import UNIT
from fastdp.kernels.jit import Array
from fastdp.model.mdp import MDP
from fastdp.model.policies import check_table_size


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


@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """Values with a true bound on their error, and a policy. With `minimize=True` all are costs."""

    mdp: MDP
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

    def action(self, state: Any) -> Any:
        """Return the policy's action, or None in a terminal state."""
        action = int(self.policy[self.mdp.index(state)])
        return None if action < 0 else self.mdp.actions[action]

    def optimal_actions(self, state: Any) -> list[Any]:
        """List every action within twice the bound of the best. No truly optimal action is left out."""
        if self.policy[self.mdp.index(state)] < 0:
            return []
        pairs, q = self._q(self.mdp.index(state))
        rounding = (6 * self.mdp.storage.rows.width + 32) * UNIT * abs(q.max()) if np.isfinite(q.max()) else 0.0
        errors = self.mdp.storage.errors[pairs] if self.mdp.storage.slack else 0.0
        near = q + errors >= (q - errors).max() - min(2 * self.error_bound + rounding, 1e308)
        return [self.mdp.actions[action] for action in self.mdp.origin.actions[pairs][near].tolist()]

    def q_values(self, state: Any = None) -> Array:
        """Return the (states, actions) table, or one state's row. An absent action has the worst infinity."""
        mdp = self.mdp
        shape = (mdp.n_states, mdp.n_actions) if state is None else (mdp.n_actions,)
        check_table_size(shape, "pass a state, or use optimal_actions")
        pairs, q = self._q(None if state is None else mdp.index(state))
        table, actions = np.full(shape, -self.scoring.sign * np.inf), mdp.origin.actions[pairs]
        table[(mdp.storage.pair_states(), actions) if state is None else actions] = self.scoring.sign * q + 0.0
        return table

    def to_frame(self) -> Any:
        """Return a pandas table with the columns state, value and action."""
        try:
            import pandas
        except ImportError:
            raise ImportError("to_frame needs pandas: pip install pandas") from None
        return pandas.DataFrame({"state": np.arange(self.mdp.n_states), "value": self.values, "action": self.policy})

    def _q(self, state: int | None) -> tuple[slice, Array]:
        """Return the pairs of one state or of all, and their values as rewards."""
        storage, (rewards, discount, sign) = self.mdp.storage, self.scoring
        pairs = slice(None) if state is None else slice(*storage.state_ptr[state : state + 2].tolist())
        expected = storage.expect(self.values, None if state is None else np.arange(pairs.start, pairs.stop))
        with np.errstate(invalid="ignore"):  # under `until`, any chance of never arriving outweighs an endless gain
            q = rewards[pairs] + sign * discount * expected
        return pairs, np.where(np.isnan(q), -np.inf, q)

    def __repr__(self) -> str:
        return (
            f"Solution({self.mdp.n_states:,} states, error_bound={self.error_bound:.1e}, "
            f"iterations={self.iterations:,}, method={self.method!r})"
        )
