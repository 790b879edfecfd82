"""What the interfaces share: their tolerances and caps are taken as aims."""

import warnings
from typing import Any

from fastdp.model.mdp import MDP
from fastdp.model.policies import read_policy
from fastdp.solvers.gauss_seidel import in_index_order
from fastdp.solvers.run import DEFAULT_ACCURACY, Goal
from fastdp.solvers.solution import Solution
from fastdp.solvers.task import METHODS, Task, checked, last_iterate, make_run, plan


class Aim(Goal):
    """The default accuracy, or `tol` if that is finer. Where rounding forbids it, the best provable will do."""

    def aim(self, size: float) -> float:
        return min(DEFAULT_ACCURACY * min(1.0, size), self.tol or DEFAULT_ACCURACY)

    def limit(self, size: float) -> float:
        return DEFAULT_ACCURACY * max(1.0, size)


def solve(
    mdp: MDP, method: str, tol: Any, cap: Any, initial: Any = None, policy: Any = None, keep_values: bool = False
) -> Solution:
    """Without a `cap`, solve by the quickest method. With one, follow `method`, and warn if that stops it short."""
    run = make_run(tol, max_iterations=cap, keep_values=keep_values)
    run.goal, method = Aim(run.goal.tol), method if cap else "auto"
    steps = in_index_order if method == "gauss_seidel" else METHODS[method]
    solution = plan(Task(mdp, None if policy is None else read_policy(mdp, policy), initial), run, steps)
    if not (run.failure and run.capped):
        return checked(solution, run)
    last = last_iterate(solution, run)
    warnings.warn(
        f"stopped at the cap of {cap} iterations; the values may be off by {last.error_bound:.3g}", RuntimeWarning, 3
    )
    return last
