"""`solve`, `evaluate` and `backup`: check the arguments, pick the method, and speak the caller's numbers."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fastdp.errors import ModelError, NotConvergedError
from fastdp.kernels.jit import Array, all_threads
from fastdp.model.inputs import integers, optional_count, optional_number
from fastdp.model.mdp import MDP, as_mdp
from fastdp.model.policies import Policy, actions_of, read_policy, read_values
from fastdp.operators.device import on_device
from fastdp.operators.stored import StoredOperator
from fastdp.solvers.auto import auto
from fastdp.solvers.gauss_seidel import gauss_seidel
from fastdp.solvers.policy_iteration import modified_policy_iteration, policy_iteration
from fastdp.solvers.run import Goal, Method, Run
from fastdp.solvers.solution import Solution
from fastdp.solvers.value_iteration import value_iteration

METHODS: dict[str, Method] = {
    "auto": auto,
    "value_iteration": value_iteration,
    "gauss_seidel": gauss_seidel,
    "policy_iteration": policy_iteration,
    "modified_policy_iteration": modified_policy_iteration,
}


def solve(
    mdp: Any,
    tol: float | None = None,
    method: str = "auto",
    discount: float | None = None,
    initial: Any = None,
    max_iterations: int | None = None,
    *,
    rtol: float | None = None,
    seconds: float | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    keep_values: bool = False,
    order: Any = None,
    device: str = "cpu",
) -> Solution:
    """Find the optimal values and policy of a discounted model, with a true bound on the error.

    Args:
        mdp: An `MDP`, or any object with `nS`, `nA`, `gamma` and the table `P`.
        tol: The largest `error_bound` to accept. By default the aim is 1e-6 * min(1, max |V|); 0 asks for
            the best that can be proved.
        method: "auto", "value_iteration", "gauss_seidel", "policy_iteration" or "modified_policy_iteration".
        discount: Used in place of the model's.
        initial: Values, or an earlier `Solution`, to start from.
        max_iterations: A cap on the iterations. There is none by default.
        rtol: Like `tol`, but relative to max |V|. With both, meeting either is enough.
        seconds: A cap on the time.
        threads: How many to use; all by default.
        progress: Whether to show a bar. By default one shows on a long run at a terminal or in a notebook.
        keep_values: Keep every iterate in `history.values`.
        order: For Gauss-Seidel, each state once, in the order in which to sweep them.
        device: "cpu", or "cuda" for an NVIDIA GPU through CuPy.

    Raises:
        NotConvergedError: A cap was hit, or rounding puts the tolerance out of reach. It carries the solution so far.
    """
    run = make_run(tol, rtol, max_iterations, seconds, keep_values, progress)
    return _prove(discounted(mdp, discount), None, run, method, initial, threads, order, device)


def evaluate(
    mdp: Any,
    policy: Any,
    tol: float | None = None,
    method: str = "auto",
    discount: float | None = None,
    initial: Any = None,
    max_iterations: int | None = None,
    *,
    rtol: float | None = None,
    seconds: float | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    keep_values: bool = False,
    order: Any = None,
    device: str = "cpu",
) -> Solution:
    """Find the values of following `policy`, with a true bound on the error. The options are those of `solve`.

    A policy is (S,) actions, (S, A) probabilities, a function or dict that gives either for a state, or a
    `Solution`. The result's `policy` is the action that each state is most likely to take.
    """
    run, mdp = make_run(tol, rtol, max_iterations, seconds, keep_values, progress), discounted(mdp, discount)
    return _prove(mdp, read_policy(mdp, policy), run, method, initial, threads, order, device)


def backup(mdp: Any, values: Any, policy: Any = None, *, threads: int | None = None) -> tuple[Array, Array]:
    """Apply one Bellman backup, at any discount. Return the new values and the action of each state.

    Without a `policy` the best action is taken. With one, its expectation is; and its likeliest action is returned.
    """
    mdp = as_mdp(mdp)
    followed = None if policy is None else read_policy(mdp, policy)
    result = _operator(mdp, followed, threads).backup(read_values(mdp, values, "values"))
    return _reported(mdp, result.values), actions_of(mdp, followed.pairs if followed else result.choice)


def discounted(model: Any, discount: float | None = None) -> MDP:
    mdp = as_mdp(model) if discount is None else as_mdp(model).replace(discount=discount)
    if mdp.discount == 1:
        raise ModelError(
            "the discount is 1, and fastdp solves only discounted models; pass a discount below 1, as in discount=0.99"
        )
    return mdp


def make_run(
    tol: float | None,
    rtol: float | None = None,
    max_iterations: int | None = None,
    seconds: float | None = None,
    keep_values: bool = False,
    progress: bool | None = None,
) -> Run:
    goal = Goal(optional_number(tol, "tol"), optional_number(rtol, "rtol"))
    caps = optional_count(max_iterations, "the cap on iterations"), optional_number(seconds, "seconds")
    return Run(goal, *caps, keep_values, progress)


def plan(
    mdp: MDP,
    policy: Policy | None,
    run: Run,
    method: Method,
    initial: Any = None,
    threads: int | None = None,
    device: str = "cpu",
) -> Solution:
    """Run a method on the model or on one policy of it, and return its answer however good that is."""
    operator, start = _operator(mdp, policy, threads), None if initial is None else read_values(mdp, initial, "initial")
    if start is not None and not run.goal.tol and operator.worth_nothing():
        start = np.zeros_like(start)  # from anywhere else, an error relative to values of 0 is never reached
    with on_device(operator, device) as placed:
        answer = run.solve(placed, method, start)
    history = run.history(mdp.sign)
    actions = actions_of(mdp, policy.pairs if policy else answer.pairs)
    loss = answer.loss if policy is None else 0.0 if policy.weights is None else math.inf
    steps = ", ".join(dict.fromkeys(history.step))
    return Solution(mdp, _reported(mdp, answer.values), actions, answer.error, loss, run.iterations, steps, history)


def _prove(
    mdp: MDP, policy: Policy | None, run: Run, name: str, initial: Any, threads: int | None, order: Any, device: str
) -> Solution:
    if not isinstance(name, str) or name not in METHODS:
        raise ValueError(f"there is no method {name!r}; choose among {', '.join(METHODS)}")
    method = METHODS[name]
    if order is not None:
        if name not in ("auto", "gauss_seidel"):
            raise ValueError(f'order= has no meaning for {name}; use method="gauss_seidel"')
        name, method = "gauss_seidel", partial(gauss_seidel, order=_read_order(mdp, order))
    solution = plan(mdp, policy, run, method, initial, threads, device)
    solution = replace(solution, method=f"auto ({solution.method})" if name == "auto" else name)
    if run.failure:
        raise NotConvergedError(f"{run.failure}; the error's .solution is the answer so far", solution)
    return solution


def _operator(mdp: MDP, policy: Policy | None, threads: int | None) -> StoredOperator:
    threads = min(optional_count(threads, "threads") or all_threads(), all_threads())
    if policy is None:
        return StoredOperator(mdp.storage, mdp.discount, threads, analysis=mdp.analysis)
    return StoredOperator(policy.chain(mdp.storage, threads), mdp.discount, threads, one_action=True)


def _reported(mdp: MDP, values: Array) -> Array:
    return 0.0 - values if mdp.minimize else values


def _read_order(mdp: MDP, given: Any) -> Array:
    order = integers(given, "order")
    valid = len(order) == mdp.n_states and order.min() >= 0 and order.max() < mdp.n_states
    if not valid or np.bincount(order).max() > 1:
        raise ModelError(f"order must list each state from 0 to {mdp.n_states - 1} exactly once")
    return order.astype(np.uint32)
