"""`solve`, `evaluate` and `backup`: check the arguments, pick the method, and speak the caller's numbers."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastdp.errors import ModelError, NotConvergedError
from fastdp.kernels.jit import NO_NUMBERS, NONE, Array, all_threads
from fastdp.model.inputs import integers, optional_count, optional_number
from fastdp.model.listing import as_mdp, as_model
from fastdp.model.mdp import MDP
from fastdp.model.policies import Policy, actions_of, read_free_policy, read_policy, read_values
from fastdp.model.targets import hits_and_misses, read_states
from fastdp.operators.device import on_device
from fastdp.operators.free import FreeOperator
from fastdp.operators.graph import Graph
from fastdp.operators.smooth import SmoothOperator
from fastdp.operators.stored import StoredOperator
from fastdp.solvers.auto import auto
from fastdp.solvers.gauss_seidel import gauss_seidel
from fastdp.solvers.greedy import backup_with_infinities
from fastdp.solvers.policy_iteration import modified_policy_iteration, policy_iteration
from fastdp.solvers.run import Answer, Goal, Method, Run
from fastdp.solvers.scales import resolve_small
from fastdp.solvers.solution import Scoring, Solution
from fastdp.solvers.undiscounted.total import total_reward, total_until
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
    until: Any = None,
    logit_scale: float | None = None,
) -> Solution:
    """Find the optimal values and policy, with a true bound on the error. At discount 1 they are total rewards.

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
        until: A target, as a mask, some states or a function of the state. The values are then the best totals,
            without a discount, over the policies that surely reach it.
        logit_scale: Replaces the best Q by `logit_scale * log(sum(exp(Q / logit_scale)))`, below discount 1.

    Raises:
        NotConvergedError: A cap was hit, or rounding puts the tolerance out of reach. It carries the solution so far.
    """
    run = make_run(tol, rtol, max_iterations, seconds, keep_values, progress)
    mdp = with_discount(mdp, discount, until is not None or logit_scale is not None)
    if until is not None and discount not in (None, 1):
        raise ValueError("until= adds rewards up without a discount; drop discount=")
    if logit_scale is not None and not 0 < (optional_number(logit_scale, "logit_scale") or 0) < math.inf:
        raise ValueError(f"logit_scale is {logit_scale!r}; give a finite number above 0, or None")
    if logit_scale is not None and (until is not None or mdp.discount == 1):
        raise ModelError("logit_scale= needs a discount below 1, and no until=")
    target = None if until is None else read_states(mdp, until, "until")
    return _prove(Task(mdp, None, initial, threads, device, target, logit_scale), run, method, order)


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
    until: Any = None,
) -> Solution:
    """Find the values of following `policy`, with a true bound on the error. It takes the options of `solve`.

    A policy is (S,) actions, (S, A) probabilities, a function or dict that gives either for a state, or a
    `Solution`. The result's `policy` is the action that each state is most likely to take.
    """
    run, mdp = (
        make_run(tol, rtol, max_iterations, seconds, keep_values, progress),
        with_discount(mdp, discount, until is not None),
    )
    target = None if until is None else read_states(mdp, until, "until")
    return _prove(Task(mdp, _followed(mdp, policy, target), initial, threads, device, target), run, method, order)


def backup(mdp: Any, values: Any, policy: Any = None, *, threads: int | None = None) -> tuple[Array, Array]:
    """Apply one Bellman backup, at any discount. Return the new values and the action of each state.

    Without a `policy` the best action is taken. With one, its expectation is; and its likeliest action is returned.
    """
    mdp = as_model(mdp)
    followed = None if policy is None else _followed(mdp, policy)
    values = read_values(mdp, values, "values", (-np.inf, np.inf) if mdp.discount == 1 and isinstance(mdp, MDP) else ())
    operator = operator_of(mdp, followed, threads)
    new, choice = (
        operator.backup(values)[:2]
        if np.isfinite(values).all()
        else backup_with_infinities(operator.storage, 1.0, values)
    )
    return mdp.sign * new + 0.0, actions_of(mdp, followed.pairs if followed else choice)


def with_discount(model: Any, discount: float | None, needs_graph: bool) -> Any:
    model = as_model(model, discount)
    return as_mdp(model) if needs_graph or model.discount == 1 else model


def _followed(mdp: Any, policy: Any, ignored: Array | None = None) -> Policy:
    if isinstance(mdp, MDP):
        return read_policy(mdp, policy, ignored=ignored)
    array = read_free_policy(mdp, policy)
    return (
        Policy(array, None)
        if array.ndim == 1
        else Policy(np.where(array.any(axis=1), array.argmax(axis=1), NONE).astype(np.uint32), array)
    )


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


class Task(NamedTuple):
    """What is to be solved: the model, or one policy of it."""

    mdp: Any  # an `MDP`, or a `Dynamics` to be solved matrix-free
    policy: Policy | None = None
    initial: Any = None
    threads: int | None = None
    device: str = "cpu"
    target: Array | None = None
    logit_scale: float | None = None


def plan(task: Task, run: Run, method: Method) -> Solution:
    """Run a method, and return its answer however good that is."""
    mdp, policy = task.mdp, task.policy
    scoring = Scoring(mdp.storage.rewards if isinstance(mdp, MDP) else NO_NUMBERS, mdp.discount, mdp.sign)
    if task.target is not None:
        hits, misses = hits_and_misses(mdp, task.target)
        scoring = Scoring(np.where(misses > 0, -np.inf, mdp.storage.rewards), 1.0, mdp.sign)
        answer = _undiscounted(task, run, method, hits, misses)
    else:
        answer = _discounted(task, run, method) if mdp.discount < 1 else _undiscounted(task, run, method)
    if policy:
        pairs = policy.pairs if task.target is None else np.where(task.target, NONE, policy.pairs)
        answer = answer._replace(pairs=pairs, loss=0.0 if policy.weights is None else math.inf)
    return replace(report(mdp, answer, run, scoring), logit_scale=task.logit_scale)


def report(mdp: MDP, answer: Answer, run: Run, scoring: Scoring) -> Solution:
    history, values = run.history(scoring.sign), answer.values if scoring.sign > 0 else 0.0 - answer.values
    steps, actions = ", ".join(dict.fromkeys(history.step)), actions_of(mdp, answer.pairs)
    return Solution(mdp, values, actions, answer.error, answer.loss, run.iterations, steps, history, scoring)


def checked(solution: Solution, run: Run) -> Solution:
    if run.failure:
        raise NotConvergedError(f"{run.failure}; the error's .solution is the answer so far", solution)
    return solution


def thread_count(threads: int | None) -> int:
    return min(optional_count(threads, "threads") or all_threads(), all_threads())


def operator_of(mdp: Any, policy: Policy | None, threads: int | None) -> Any:
    threads = thread_count(threads)
    if not isinstance(mdp, MDP):
        return FreeOperator(mdp, threads, policy and (policy.pairs if policy.weights is None else policy.weights))
    if policy is None:
        return StoredOperator(mdp.storage, mdp.discount, threads, analysis=mdp.analysis)
    return StoredOperator(policy.chain(mdp.storage, threads), mdp.discount, threads, one_action=True)


def _discounted(task: Task, run: Run, method: Method) -> Answer:
    operator = operator_of(task.mdp, task.policy, task.threads)
    start = None if task.initial is None else read_values(task.mdp, task.initial, "initial")
    if task.logit_scale is not None:
        _refuse_device(task, "logit_scale=")
        smooth = SmoothOperator(operator, float(task.logit_scale))
        answer = resolve_small(operator, run.solve(smooth, method, start), run, float(task.logit_scale))
        return answer._replace(loss=answer.loss + 1.01 * smooth.entropy / (1 - smooth.discount))
    if start is not None and not run.goal.tol and isinstance(operator, StoredOperator) and operator.worth_nothing():
        start = np.zeros_like(start)  # from anywhere else, an error relative to values of 0 is never reached
    with on_device(operator, task.device) as placed:
        answer = run.solve(placed, method, start)
    return resolve_small(operator, answer, run) if isinstance(operator, StoredOperator) else answer


def _undiscounted(task: Task, run: Run, method: Method, *endings: Array) -> Answer:
    _refuse_device(task, "a model without a discount")
    mdp, policy, operator = task.mdp, task.policy, operator_of(task.mdp, task.policy, task.threads)
    graph = Graph(operator.storage, operator.threads)
    start = None if task.initial is None else read_values(mdp, task.initial, "initial", infinite=(-np.inf, np.inf))

    def name(pair: int) -> str:
        state = f"state {mdp.states[graph.owner[pair]]!r}"
        return state if policy else f"{state}, action {mdp.actions[mdp.origin.actions[pair]]!r}"

    if task.target is None:
        question = total_reward(graph, run, name)
    else:
        hits, misses = (policy.matrix(mdp.storage) @ chances for chances in endings) if policy else endings
        misses = misses + (policy.pairs == NONE) if policy else misses
        question = total_until(graph, task.target, hits, misses, run, name)
    start = None if start is None else np.where(np.isfinite(start), start, 0.0)
    return question.answer(
        run, operator.threads, None if method in (auto, policy_iteration) else method, start, method is policy_iteration
    )


def _refuse_device(task: Task, what: str) -> None:
    if task.device != "cpu":
        raise ValueError(f'{what} is solved only with device="cpu", not {task.device!r}')


def _prove(task: Task, run: Run, name: str, order: Any) -> Solution:
    if not isinstance(name, str) or name not in METHODS:
        raise ValueError(f"there is no method {name!r}; choose among {', '.join(METHODS)}")
    method = METHODS[name]
    if order is not None:
        if name not in ("auto", "gauss_seidel"):
            raise ValueError(f'order= has no meaning for {name}; use method="gauss_seidel"')
        name, method = "gauss_seidel", partial(gauss_seidel, order=_read_order(task.mdp, order))
    solution = plan(task, run, method)
    return checked(replace(solution, method=f"auto ({solution.method})" if name == "auto" else name), run)


def _read_order(mdp: MDP, given: Any) -> Array:
    order = integers(given, "order")
    valid = len(order) == mdp.n_states and order.min() >= 0 and order.max() < mdp.n_states
    if not valid or np.bincount(order).max() > 1:
        raise ModelError(f"order must list each state from 0 to {mdp.n_states - 1} exactly once")
    return order.astype(np.uint32)
