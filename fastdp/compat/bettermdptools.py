"""bettermdptools' `Planner`."""

from typing import Any

import numpy as np

from fastdp import textbook
from fastdp.compat import common
from fastdp.kernels.jit import Array
from fastdp.model.mdp import MDP

Plan = tuple[Array, Array, dict[int, int]]


class Planner:
    """`P[state][action]` lists `(probability, next_state, reward, done)`. It is read afresh on each call.

    `n_iters` caps the iterations only if it is given.
    """

    def __init__(self, P: Any) -> None:
        self.P = P

    def value_iteration(
        self, gamma: float = 1.0, n_iters: int | None = None, theta: float = 1e-10, dtype: Any = np.float32
    ) -> Plan:
        """Return V, V_track (zeros, and then the values after each iteration) and pi."""
        return self._plan("value_iteration", gamma, None if n_iters is None else n_iters - 1, theta, dtype)

    value_iteration_vectorized = value_iteration

    def policy_iteration(
        self,
        gamma: float = 1.0,
        n_iters: int | None = None,
        theta: float = 1e-10,
        dtype: Any = np.float32,
        eval_n_iters: int | None = None,
    ) -> Plan:
        """Like `value_iteration`. Policies are evaluated in full, whatever `eval_n_iters` is."""
        return self._plan("policy_iteration", gamma, None if n_iters is None else n_iters - 1, theta, dtype)

    def policy_evaluation(
        self,
        pi: Any,
        prev_V: Any = None,
        gamma: float = 1.0,
        theta: float = 1e-10,
        dtype: Any = np.float32,
        n_iters: int | None = None,
    ) -> Array:
        mdp, start = MDP.from_table(self.P, discount=gamma), prev_V if n_iters else None
        return common.solve(mdp, "value_iteration", theta, n_iters, start, pi).values.astype(dtype)

    def policy_improvement(self, V: Any, gamma: float = 1.0, dtype: Any = np.float32) -> dict[int, int]:
        return dict(
            enumerate(textbook.policy_improvement(MDP.from_table(self.P, discount=gamma), V).argmax(axis=1).tolist())
        )

    def _plan(self, method: str, gamma: float, cap: int | None, theta: float, dtype: Any) -> Plan:
        if cap is not None and cap < 1:
            raise ValueError(f"n_iters is {cap + 1}; give at least 2")
        # Digits that `dtype` cannot hold are not worth waiting for.
        tol = theta if np.finfo(dtype).bits > 32 else None
        solution = common.solve(MDP.from_table(self.P, discount=gamma), method, tol, cap, keep_values=True)
        track = np.array(solution.history.values, dtype)
        track[-1] = solution.values
        return track[-1].copy(), track, dict(enumerate(np.maximum(solution.policy, 0).tolist()))
