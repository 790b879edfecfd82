"""`solve`, `evaluate` and `backup`: check the arguments, and make a task of them."""

import math
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from fastdp.errors import ModelError
from fastdp.kernels.jit import NO_NUMBERS, Array
from fastdp.model.fingerprint import checksum
from fastdp.model.inputs import integers
from fastdp.model.listing import as_mdp, as_model
from fastdp.model.mdp import MDP
from fastdp.model.policies import actions_of, read_any_policy
from fastdp.model.targets import read_states, read_values
from fastdp.solvers.checkpoint import Checkpoint
from fastdp.solvers.gauss_seidel import gauss_seidel
from fastdp.solvers.greedy import backup_with_infinities
from fastdp.solvers.places import Place, placed
from fastdp.solvers.run import Run
from fastdp.solvers.solution import Solution
from fastdp.solvers.task import METHODS, Task, checked, make_run, plan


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
    comm: Any = None,
    gather: bool = True,
    checkpoint: Any = None,
) -> Solution:
    """Find the optimal values and policy, with a true bound on the error. At discount 1 they are total rewards.

    Args:
        mdp: An `MDP`, a `Dynamics`, or any object with `nS`, `nA`, `gamma` and the table `P`.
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
        order: For Gauss-Seidel, each state once, in the order of a sweep: a list of states, or an array of indices.
        device: "cpu", or "cuda" for an NVIDIA GPU through CuPy.
        until: A target, as a mask, some states or a function of the state. The values are then the best totals,
            without a discount, over the policies that surely reach it.
        logit_scale: Replaces the best Q by `logit_scale * log(sum(exp(Q / logit_scale)))`, below discount 1.
        comm: An MPI communicator, such as `MPI.COMM_WORLD`, among whose ranks the states are split. All must call.
        gather: With `comm`, whether every rank gets the whole answer, or only its own block.
        checkpoint: A file in which the run is saved from time to time, and from which it goes on if that exists.

    Raises:
        NotConvergedError: A cap was hit, or rounding puts the tolerance out of reach. It carries the solution so far.
    """
    with placed(mdp, threads, device, comm, gather) as place:
        run = make_run(tol, rtol, max_iterations, seconds, keep_values, progress if place.leads else False)
        if logit_scale is not None and not (isinstance(logit_scale, Real) and 0 < float(logit_scale) < math.inf):
            raise ValueError(f"logit_scale is {logit_scale!r}; give a finite number above 0, or None")
        task = _task(mdp, place, discount, until, logit_scale, method, order)._replace(initial=initial)
        return _prove(_resumed(task, run, mdp, checkpoint), run, method, order)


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
    comm: Any = None,
    gather: bool = True,
    checkpoint: Any = None,
) -> Solution:
    """Find the values of following `policy`, with a true bound on the error. It takes the options of `solve`.

    A policy is (S,) actions, (S, A) probabilities, a function or dict that gives either for a state, or a
    `Solution`. The result's `policy` is the action that each state is most likely to take.
    """
    with placed(mdp, threads, device, comm, gather) as place:
        run = make_run(tol, rtol, max_iterations, seconds, keep_values, progress if place.leads else False)
        task = _task(mdp, place, discount, until, None, method, order)
        task = task._replace(policy=place.policy(task.mdp, policy, task.target), initial=initial)
        return _prove(_resumed(task, run, mdp, checkpoint), run, method, order)


def backup(
    mdp: Any, values: Any, policy: Any = None, *, discount: float | None = None, threads: int | None = None
) -> tuple[Array, Array]:
    """Apply one Bellman backup, at any discount. Return the new values and the action of each state.

    Without a `policy` the best action is taken. With one, its expectation is; and its likeliest action is returned.
    """
    mdp = as_model(mdp, discount)
    followed = None if policy is None else read_any_policy(mdp, policy)
    values = read_values(mdp, values, "values", (-np.inf, np.inf) if mdp.discount == 1 and isinstance(mdp, MDP) else ())
    operator = Place(threads).operator(mdp, followed)
    new, choice = (
        operator.backup(values)[:2]
        if np.isfinite(values).all()
        else backup_with_infinities(operator.storage, 1.0, values)
    )
    return mdp.sign * new + 0.0, actions_of(mdp, followed.pairs if followed else choice)


def _task(
    given: Any, place: Place, discount: float | None, until: Any, logit_scale: float | None, method: str, order: Any
) -> Task:
    asked = {"until=": until is not None, "logit_scale=": logit_scale is not None}
    asked["Gauss-Seidel"] = method == "gauss_seidel" or order is not None
    for what in (needs_graph := [what for what in asked if asked[what]]):
        place.refuse(what)
    if until is not None and discount not in (None, 1):
        raise ValueError("until= adds rewards up without a discount; drop discount=")
    mdp = place.model(given, discount)
    if mdp.discount == 1:
        place.refuse("a model without a discount")
    if logit_scale is not None and (until is not None or mdp.discount == 1):
        raise ModelError("logit_scale= needs a discount below 1, and no until=")
    if needs_graph or mdp.discount == 1:
        mdp = as_mdp(mdp)
    return Task(mdp, None, None, place, None if until is None else read_states(mdp, until, "until"), logit_scale)


def _resumed(task: Task, run: Run, given: Any, path: Any) -> Task:
    """Give the run its checkpoint, and start the task from what that holds."""
    place, policy = task.place, task.policy
    place.agree(**{"use of checkpoint=": path is None, "use of initial=": task.initial is None})
    if path is None:
        return task
    if task.target is not None or task.mdp.discount == 1:
        raise ValueError("checkpoint= is for discounted models and finite horizons; drop it")
    names: dict[str, Any] = {"kind of problem": "discounted", "model": place.identity(given, task.mdp), "policy": None}
    if policy:
        weights = NO_NUMBERS if policy.weights is None else policy.weights[(policy.weights > 0) & (policy.weights < 1)]
        names["policy"] = [
            place.checksum(actions_of(place.held(task.mdp), policy.pairs)),
            place.total(checksum(weights)),
        ]
    run.checkpoint = Checkpoint(path, place, names | {"logit_scale": task.logit_scale and float(task.logit_scale)})
    saved = run.checkpoint.read()[1]
    return task._replace(initial=task.mdp.sign * saved["values"]) if saved else task


def _prove(task: Task, run: Run, name: str, order: Any) -> Solution:
    if not isinstance(name, str) or name not in METHODS:
        raise ValueError(f"there is no method {name!r}; choose among {', '.join(METHODS)}")
    method, caps = METHODS[name], (run.max_iterations, run.seconds, run.most_iterations)
    task.place.agree(method=name, tolerance=run.goal, **{"caps or keep_values": caps})
    if order is not None:
        if name not in ("auto", "gauss_seidel"):
            raise ValueError(f'order= has no meaning for {name}; use method="gauss_seidel"')
        name, method = "gauss_seidel", partial(gauss_seidel, order=_read_order(task.mdp, order))
    solution = plan(task, run, method)
    return checked(replace(solution, method=f"auto ({solution.method})" if name == "auto" else name), run)


def _read_order(mdp: MDP, given: Any) -> Array:
    order = integers(given, "order") if isinstance(given, np.ndarray | range) else mdp.indices(given)
    valid = len(order) == mdp.n_states and order.min() >= 0 and order.max() < mdp.n_states
    if not valid or np.bincount(order).max() > 1:
        raise ModelError(f"order must list each of the {mdp.n_states:,} states exactly once")
    return order.astype(np.uint32)
