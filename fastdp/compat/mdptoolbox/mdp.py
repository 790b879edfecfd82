"""The toolbox's solvers. Make one, call `run()`, and read `V` and `policy`. `max_iter` is a cap only if it is given."""

import time
import warnings
from functools import cached_property
from typing import Any

import numpy as np

import fastdp
from fastdp.compat import common
from fastdp.compat.mdptoolbox import example, util
from fastdp.errors import NotConvergedError
from fastdp.model.inputs import check_count, optional_count
from fastdp.solvers.run import DEFAULT_ACCURACY


class MDP:
    _method = "value_iteration"

    def __init__(
        self, transitions: Any, reward: Any, discount: Any, epsilon: Any, max_iter: Any, skip_check: bool = False
    ) -> None:
        self.discount, self.epsilon = 1.0 if discount is None else float(discount), epsilon
        self.max_iter, self._mdp = optional_count(max_iter, "max_iter"), util.build(transitions, reward, self.discount)
        self.S, self.A, self.P = self._mdp.n_states, self._mdp.n_actions, tuple(transitions)
        self.verbose, self.iter, self._initial = False, 0, None
        self.time: Any = None
        self.V: Any = None
        self.policy: Any = None

    @cached_property
    def R(self) -> tuple[Any, ...]:
        """Each action's mean reward, by state."""
        rewards = np.full((self.A, self.S), -np.inf)
        rewards[self._mdp.origin.actions, self._mdp.storage.pair_states()] = self._mdp.storage.rewards
        return tuple(rewards)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("P", "R") and "P" in vars(self):
            rewards = np.transpose(value if name == "R" else self.R)
            self._mdp = util.build(value if name == "P" else self.P, rewards, self.discount)
        super().__setattr__(name, value)

    def setVerbose(self) -> None:
        self.verbose = True

    def setSilent(self) -> None:
        self.verbose = False

    def run(self) -> None:
        started = time.perf_counter()
        self._run(self._mdp.replace(discount=self.discount))
        self.time = time.perf_counter() - started
        if self.verbose:
            print(f"Finished in {self.time:.3g} s.")

    def _run(self, mdp: fastdp.MDP) -> None:
        solution = common.solve(mdp, self._method, self.epsilon, self.max_iter, self._initial)
        self._keep(solution.values, solution.policy)
        self.iter, self.error_bound = solution.iterations, solution.error_bound
        if self.verbose:
            print("  Iteration    Largest change")
            for iteration, change in enumerate(solution.history.change.tolist(), 1):
                print(f"  {iteration:>9}    {change:.6g}")

    def _keep(self, values: Any, policy: Any) -> None:
        self.V, self.policy = tuple(values.tolist()), tuple(policy.tolist())


class ValueIteration(MDP):
    def __init__(
        self,
        transitions: Any,
        reward: Any,
        discount: float,
        epsilon: float = 0.01,
        max_iter: int | None = None,
        initial_value: Any = 0,
        skip_check: bool = False,
    ) -> None:
        super().__init__(transitions, reward, discount, epsilon, max_iter)
        start = np.asarray(initial_value, float)
        self._initial = (np.full(self.S, start) if start.ndim == 0 else start.ravel()) if start.any() else None  # type: ignore[assignment]


class ValueIterationGS(ValueIteration):
    _method = "gauss_seidel"


class PolicyIteration(MDP):
    _method = "policy_iteration"

    def __init__(
        self,
        transitions: Any,
        reward: Any,
        discount: float,
        policy0: Any = None,
        max_iter: int | None = None,
        eval_type: Any = 0,
        skip_check: bool = False,
    ) -> None:
        super().__init__(transitions, reward, discount, 1e-9, max_iter)
        if eval_type not in (0, 1, "matrix", "iterative"):
            raise ValueError(f'eval_type is {eval_type!r}; give 0 or "matrix", or 1 or "iterative"')
        self.eval_type = "matrix" if eval_type in (0, "matrix") else "iterative"
        if policy0 is not None:
            self._initial = fastdp.evaluate(self._mdp, np.ravel(policy0)).values  # type: ignore[assignment]


class PolicyIterationModified(MDP):
    """The original's `max_iter` caps the sweeps that evaluate one policy, which does not change the answer."""

    def __init__(
        self,
        transitions: Any,
        reward: Any,
        discount: float,
        epsilon: float = 0.01,
        max_iter: int = 10,
        skip_check: bool = False,
    ) -> None:
        super().__init__(transitions, reward, discount, epsilon, None)


class RelativeValueIteration(MDP):
    def __init__(
        self,
        transitions: Any,
        reward: Any,
        epsilon: float = 0.01,
        max_iter: int | None = None,
        skip_check: bool = False,
    ) -> None:
        super().__init__(transitions, reward, None, epsilon, max_iter)
        self.average_reward: Any = None

    def _run(self, mdp: fastdp.MDP) -> None:
        try:
            solution = fastdp.solve_average(
                mdp, self.epsilon if self.epsilon < DEFAULT_ACCURACY else None, max_iterations=self.max_iter
            )
        except NotConvergedError as error:
            warnings.warn(str(error).partition(";")[0], RuntimeWarning, 3)
            solution = error.solution
        if np.ptp(solution.gain) > 2 * solution.error_bound:
            warnings.warn(
                "the average reward depends on the start; this is the last state's, and .gains has all",
                RuntimeWarning,
                3,
            )
        self.gains, self.iter, self.error_bound = solution.gain, solution.iterations, solution.error_bound
        self.average_reward = self.gain = solution.gain[-1]
        self._keep(solution.bias - solution.bias[-1] + self.gain, solution.policy)


class FiniteHorizon(MDP):
    """`V` is (S, N + 1) and `policy` (S, N), by stage. `h` is the terminal reward."""

    def __init__(
        self, transitions: Any, reward: Any, discount: float, N: int, h: Any = None, skip_check: bool = False
    ) -> None:
        super().__init__(transitions, reward, discount, None, None)
        self.N, self._terminal = (
            check_count(optional_count(N, "N"), "N"),
            None if h is None else np.broadcast_to(np.squeeze(h), self.S),
        )

    def _run(self, mdp: fastdp.MDP) -> None:
        solution = fastdp.solve_horizon(mdp, self.N, self._terminal)
        self.V, self.policy, self.error_bound = solution.values.T, solution.policy.astype(int).T, solution.error_bound


class QLearning(MDP):
    """Takes at least `n_iter` steps, in episodes of 100 from states drawn at random."""

    def __init__(
        self, transitions: Any, reward: Any, discount: float, n_iter: int = 10_000, skip_check: bool = False
    ) -> None:
        super().__init__(transitions, reward, discount, None, n_iter)
        self.Q, self.mean_discrepancy = np.zeros((self.S, self.A)), list[float]()

    def _run(self, mdp: fastdp.MDP) -> None:
        episodes = max(-(-(self.max_iter or 0) // 100), 2000)
        options = {"exploration": fastdp.learning.linear(1, 0.5), "max_steps": 100, "seed": example.legacy_seed()}
        learnt = fastdp.learning.q_learning(
            mdp, episodes, snapshots=min((self.max_iter or 0) // 100, 100) + 1, **options
        )
        tables = np.nan_to_num([one.q_values for one in learnt.snapshots], neginf=0)
        self.Q, self.mean_discrepancy = learnt.q_values, list(np.abs(np.diff(tables, axis=0)).mean(axis=(1, 2)))
        self._keep(learnt.values, learnt.policy)
