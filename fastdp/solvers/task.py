"""Take a task to the solver for its criterion, and put the answer in the caller's numbers."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastdp.errors import NotConvergedError
from fastdp.kernels.jit import NO_NUMBERS, NONE, Array
from fastdp.model.inputs import optional_count, optional_number
from fastdp.model.mdp import MDP
from fastdp.model.policies import Policy, actions_of
from fastdp.model.targets import hits_and_misses, read_values
from fastdp.operators.graph import Graph
from fastdp.operators.ordering import has_goal
from fastdp.operators.smooth import SmoothOperator
from fastdp.operators.stored import StoredOperator
from fastdp.solvers.auto import auto
from fastdp.solvers.gauss_seidel import gauss_seidel
from fastdp.solvers.places import Place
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

    mdp: Any  # as its place has it
    policy: Policy | None = None
    initial: Any = None
    place: Place = Place()
    target: Array | None = None
    logit_scale: float | None = None


def plan(task: Task, run: Run, method: Method) -> Solution:
    """Run a method, and return its answer however good that is."""
    mdp, policy, run.largest = task.mdp, task.policy, task.place.largest
    scoring = None
    if task.target is not None:
        hits, misses = hits_and_misses(mdp, task.target)
        scoring = Scoring(np.where(misses > 0, -np.inf, mdp.storage.rewards), 1.0, mdp.sign)
        answer = _undiscounted(task, run, method, hits, misses)
        if np.isposinf(answer.values).any():  # each policy that arrives earns a finite total
            answer = answer._replace(loss=math.inf)
    else:
        answer = _discounted(task, run, method) if mdp.discount < 1 else _undiscounted(task, run, method)
    if policy:
        pairs = policy.pairs if task.target is None else np.where(task.target, NONE, policy.pairs)
        answer = answer._replace(pairs=pairs, loss=0.0 if policy.weights is None else math.inf)
    return replace(report(mdp, answer, run, scoring, task.place), logit_scale=task.logit_scale)


def report(mdp: Any, answer: Answer, run: Run, scoring: Scoring | None, place: Place) -> Solution:
    """By default, Q-values are made of the model's own rewards and discount."""
    sign, actions = scoring.sign if scoring else mdp.sign, actions_of(place.held(mdp), answer.pairs)
    history, values = run.history(sign), answer.values if sign > 0 else 0.0 - answer.values
    if history.values is not None:
        history = replace(history, values=place.answer(mdp, history.values)[1])
    mdp, values, actions = place.answer(mdp, values, actions)
    scoring = scoring or Scoring(mdp.storage.rewards if isinstance(mdp, MDP) else NO_NUMBERS, mdp.discount, sign)
    steps = ", ".join(dict.fromkeys(history.step))
    return Solution(mdp, values, actions, answer.error, answer.loss, run.iterations, steps, history, scoring)


def last_iterate(solution: Solution, run: Run) -> Solution:
    """Return the raw iterate at which a cap stopped the run, with its own bound."""
    raw = solution.scoring.sign * run.raw + 0.0
    finite = np.isfinite(raw)
    distance = float(np.abs(raw[finite] - solution.values[finite]).max(initial=0))
    return replace(solution, values=raw, error_bound=solution.error_bound + distance)


def checked(solution: Solution, run: Run) -> Solution:
    if run.failure:
        raise NotConvergedError(f"{run.failure}; the error's .solution is the answer so far", solution)
    return solution


def _discounted(task: Task, run: Run, method: Method) -> Answer:
    place, scale = task.place, task.logit_scale and float(task.logit_scale)
    start = None if task.initial is None else place.values(task.mdp, task.initial, "initial")
    operator = place.operator(task.mdp, task.policy)
    if start is not None and not (run.goal.tol or scale) and operator.worth_nothing():
        start = np.zeros_like(start)  # from anywhere else, an error relative to values of 0 is never reached
    smooth = SmoothOperator(operator, scale) if scale else None
    if smooth and start is None and method is auto and has_goal(operator, operator.backup_zeros()):
        # Newton's steps carry value only a little way each, and the plain solver has quicker means.
        start = run.aside(Goal(rtol=1e-3)).solve(operator, auto, None).values
    answer = run.solve(smooth or operator, method, start)
    if run.checkpoint:
        run.checkpoint.write({}, values=run.raw if run.failure else answer.values)
    if isinstance(stored := getattr(operator, "host", operator), StoredOperator):
        answer = resolve_small(stored, answer, run, scale)
    return answer._replace(loss=answer.loss + 1.01 * smooth.entropy / (1 - smooth.discount)) if smooth else answer


def _undiscounted(task: Task, run: Run, method: Method, *endings: Array) -> Answer:
    mdp, policy, operator = task.mdp, task.policy, task.place.operator(task.mdp, task.policy)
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
