"""The functions and classes that course notes use, with the signatures that they have there.

`mdp` is an `MDP`, or any object with `nS`, `nA`, `gamma` and the table `P`, which is read afresh on each
call. Policies are (nS, nA) arrays of probabilities. `tol` is the error bound to aim for. A `max_iter` that
cuts a run short gives a warning and that iteration's values.
"""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastdp import problems
from fastdp.errors import ModelError
from fastdp.kernels.jit import Array
from fastdp.model.export import Outcome
from fastdp.model.inputs import check_count, check_discount, check_probability
from fastdp.model.listing import as_mdp
from fastdp.model.mdp import MDP
from fastdp.model.policies import Policy, actions_of, check_table_size, read_policy
from fastdp.model.targets import read_values
from fastdp.operators.base import Operator, Vector
from fastdp.solvers.facade import backup
from fastdp.solvers.gauss_seidel import in_index_order
from fastdp.solvers.greedy import advancing_choice
from fastdp.solvers.run import Method, Run, Step
from fastdp.solvers.task import METHODS, Task, checked, last_iterate, make_run, plan


class TabularMDP:
    """A table to fill: `P[s][a]` is a list of `(probability, next_state, reward, done)`, and starts empty."""

    def __init__(self, n_states: int, n_actions: int, gamma: float = 0.99) -> None:
        self.nS, self.nA = check_count(n_states, "n_states"), check_count(n_actions, "n_actions")
        check_table_size((self.nS, self.nA), "use MDP.from_pairs")
        self.gamma = check_discount(gamma)
        self.P: dict[int, dict[int, list[Outcome]]] = {s: {a: [] for a in range(self.nA)} for s in range(self.nS)}

    def __repr__(self) -> str:
        return f"{type(self).__name__}(nS={self.nS}, nA={self.nA}, gamma={self.gamma})"


class GridWorldMDP(TabularMDP):
    """The table of `problems.grid_world`, to read and to edit."""

    def __init__(
        self,
        size: int = 5,
        gamma: float = 0.99,
        slip: float = 0.1,
        step_reward: float = -1,
        goal_reward: float = 10,
        trap_reward: float = -10,
        traps: Any = None,
    ) -> None:
        rewards = {"step_reward": step_reward, "goal_reward": goal_reward, "trap_reward": trap_reward}
        mdp = problems.grid_world(size, gamma, slip=slip, traps=traps, **rewards)
        self.size, self.nS, self.nA, self.gamma, self.P = (
            size,
            mdp.n_states,
            mdp.n_actions,
            mdp.discount,
            mdp.to_table(),
        )


def policy_evaluation(
    mdp: Any, policy: Any, V: Any = None, tol: float = 1e-6, max_iter: int | None = None, verbose: bool = False
) -> Array:
    """Return the values of `policy`, by sweeping in place in index order from `V` or zeros."""
    mdp = as_mdp(mdp)
    return _iterate(mdp, read_policy(mdp, policy, spread=True), in_index_order, V, tol, max_iter, verbose)[0]


def policy_improvement(mdp: Any, V: Any) -> Array:
    """Return the one-hot policy that is greedy for `V`. Among equal actions it takes the lowest that makes progress."""
    mdp = as_mdp(mdp)
    if mdp.discount < 1:
        return _one_hot(mdp, backup(mdp, V)[1])
    values = read_values(mdp, V, "V", infinite=(-np.inf, np.inf))
    return _one_hot(mdp, actions_of(mdp, advancing_choice(mdp.storage, values)))


extract_greedy_policy = policy_improvement


def policy_iteration(
    mdp: Any, tol: float = 1e-6, max_iter: int | None = None, verbose: bool = False
) -> tuple[Array, Array, int]:
    """Evaluate and improve in turn, from the uniform policy. Return (V, policy, iterations)."""
    mdp = as_mdp(mdp)
    uniform = read_policy(mdp, np.full((mdp.n_states, mdp.n_actions), 1 / max(mdp.n_actions, 1)), spread=True)
    try:
        first = plan(Task(mdp, uniform), make_run(tol), METHODS["auto"]).values
    except ModelError:  # without a discount, the uniform policy may have no total where the best one has
        first = None
    method = _from_evaluated if mdp.discount < 1 else METHODS["policy_iteration"]
    return _iterate(mdp, None, method, first, tol, max_iter, verbose)


def value_iteration(
    mdp: Any, V: Any = None, tol: float = 1e-6, max_iter: int | None = None, verbose: bool = False
) -> tuple[Array, Array, int]:
    """Sweep in place in index order, from `V` or zeros. Return (V, policy, sweeps)."""
    mdp = as_mdp(mdp)
    return _iterate(mdp, None, in_index_order, V, tol, max_iter, verbose)


class GamblerEnv:
    """The gambler's problem: stake on a coin that shows heads with probability `p_h`, until ruin or `goal`."""

    def __init__(self, goal: int = 100, p_h: float = 0.4) -> None:
        self.goal, self.p_h = check_count(goal, "goal", least=2), check_probability(p_h, "p_h")

    def __repr__(self) -> str:
        return f"GamblerEnv(goal={self.goal}, p_h={self.p_h})"


class _GamblerSolver:
    """`V[goal]` is 1, `policy` has the stakes, and `history` the values after each iteration."""

    def __init__(self, env: GamblerEnv, gamma: float = 1.0, theta: float = 1e-8) -> None:
        self.env, self.gamma, self.theta = env, gamma, theta
        self._mdp = problems.gambler(env.goal, env.p_h, gamma)
        self.V, self.policy = self._shown(np.zeros(env.goal + 1)), np.r_[0, np.ones(env.goal - 1, int), 0]
        self.history: list[Array] = []

    def _shown(self, values: Array) -> Array:
        return np.append(values[:-1], 1.0)

    def _solve(self, method: Method, max_iter: int | None) -> tuple[Array, Array]:
        run = make_run(self.theta, max_iterations=max_iter, keep_values=True)
        solution = plan(Task(self._mdp, initial=np.append(self.V[:-1], 0)), run, method)
        if run.failure and run.capped:
            warnings.warn(f"stopped at max_iter={max_iter}: {run.failure}", RuntimeWarning, 3)
        assert solution.history.values is not None
        self.history += map(self._shown, solution.history.values[1:])
        self.V, self.policy = self._shown(solution.values), np.maximum(solution.policy, 0)
        return self.V, self.policy


class ValueIteration(_GamblerSolver):
    def solve(self) -> tuple[Array, Array]:
        """Sweep in place until `V` is within `theta`. Return (V, policy)."""
        return self._solve(in_index_order, None)


class PolicyIteration(_GamblerSolver):
    def policy_evaluation(self) -> Array:
        """Set `V` to the values of `policy`."""
        task = Task(self._mdp, read_policy(self._mdp, self.policy))
        self.V = self._shown(plan(task, make_run(self.theta), METHODS["auto"]).values)
        return self.V

    def policy_improvement(self) -> bool:
        """Change each stake that another clearly beats, and return whether none changed."""
        (best, stakes), (held, _) = (backup(self._mdp, np.append(self.V[:-1], 0), one) for one in (None, self.policy))
        self.policy = np.where(better := best > held + 2 * self.theta, stakes, self.policy)
        return not better.any()

    def solve(self, max_iter: int | None = None) -> tuple[Array, Array]:
        """Evaluate and improve in turn, from `policy`. Return (V, policy)."""
        self.history.append(self.policy_evaluation())
        return self._solve(METHODS["policy_iteration"], max_iter)


def _one_hot(mdp: MDP, actions: Array) -> Array:
    check_table_size((mdp.n_states, mdp.n_actions), "use fastdp.solve")
    policy = np.zeros((mdp.n_states, max(mdp.n_actions, 1)))
    policy[np.arange(mdp.n_states), np.maximum(actions, 0)] = 1
    return policy


def _from_evaluated(operator: Operator, values: Vector, run: Run) -> Iterator[Step]:
    """Policy iteration whose first iteration, already done, gave `values`."""
    yield Step.checked(operator, operator.zeros(), values, "evaluate")
    yield from METHODS["policy_iteration"](operator, values, run)


def _iterate(
    mdp: MDP, policy: Policy | None, method: Method, start: Any, tol: float, max_iter: int | None, verbose: bool
) -> tuple[Array, Any, int]:
    run = make_run(tol, max_iterations=max_iter, progress=False if verbose else None)
    solution = plan(Task(mdp, policy, start), run, method)
    if verbose:
        for iteration, change in enumerate(solution.history.change.tolist(), start=1):
            print(f"iteration {iteration}: largest change {change:.3e}")
    if run.capped:
        raw, error = (last := last_iterate(solution, run)).values, last.error_bound
        if error > run.goal.aim(np.abs(raw).max(where=np.isfinite(raw), initial=0)):
            warnings.warn(f"stopped at max_iter={max_iter}; the values may be off by {error:.3g}", RuntimeWarning, 3)
            return raw, None if policy else policy_improvement(mdp, raw), solution.iterations
    if not solution.error_bound < np.inf:
        checked(solution, run)
    if policy is None:
        best = policy_improvement(mdp, solution.values) if mdp.discount < 1 else _one_hot(mdp, solution.policy)
    return solution.values, None if policy else best, solution.iterations
