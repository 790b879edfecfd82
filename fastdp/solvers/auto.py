"""The default strategy: cheap means for as long as they are seen to work, and then stronger ones.

It counts its work in entries and never reads the clock, so that a run repeats.
"""

import math
from collections.abc import Generator, Iterator
from itertools import count

import numpy as np

from fastdp.kernels.jit import NONE
from fastdp.operators.base import Operator, Vector
from fastdp.operators.ordering import ReorderedOperator, flow_order
from fastdp.operators.stored import StoredOperator
from fastdp.solvers.linear import CALL_WORK, Evaluator
from fastdp.solvers.run import Run, Step

LOOSE, TIGHT = 0.1, 0.01  # a policy is evaluated until its residual falls to the first share; or the second, if cheap
RELAXATIONS = 3  # sweeps in place that choose each policy, once the states are in order
RESORT = 12  # policies solved for before the states are sorted by value; and again each time that doubles


def auto(operator: Operator, values: Vector | None, run: Run) -> Iterator[Step]:
    start = run.start(operator, values)
    first = operator.backup_zeros() if values is None else operator.backup(start)
    yield (step := Step.of_backups(operator, first))
    if (sweeps := min(CALL_WORK // operator.work, run.most_iterations)) > 2:
        yield (step := Step.of_backups(operator, operator.iterate(step.values, sweeps, run.enough)))
    evaluator = Evaluator(run)
    step = yield from _while_mixing(step, evaluator, run)
    yield from _solve_policies(step, evaluator, run, cold=values is None)


def _while_mixing(step: Step, evaluator: Evaluator, run: Run) -> Generator[Step, None, Step]:
    """Modified policy iteration, or plain backups where they gain more, until sweeps prove slow."""
    operator, earlier = step.operator, math.inf
    sure_gain = -math.log(max(operator.discount, 1e-9)) / operator.work  # of a backup, for each entry
    sweeps_pay = operator.n_pairs > 2 * operator.n_states or sure_gain * operator.work < 0.2
    while True:
        residual = operator.residual(step.check.extents[-1])
        if not sweeps_pay or residual * operator.discount**2 <= run.enough:
            sweeps = operator.iterate(step.check.values, run.batch(operator.work), run.enough)
            yield (step := Step.of_backups(operator, sweeps))
            continue
        policy, before = operator.restrict(step.check.choice), evaluator.sweeps
        values, done = evaluator.sweep(policy, step.check.values, residual, _enough(operator, residual, earlier, LOOSE, run))
        if not done:
            return step
        yield (step := Step.checked(operator, step.values, values, "sweeps"))
        work = operator.work + (evaluator.sweeps - before + 2) * policy.work
        left = operator.residual(step.check.extents[-1])
        sweeps_pay, earlier = sure_gain * operator.work < 0.2 or left < residual * math.exp(-sure_gain * work), residual


def _solve_policies(step: Step, evaluator: Evaluator, run: Run, cold: bool) -> Iterator[Step]:
    """Inexact policy iteration. Where value has far to travel, sweeps in a good order choose the policies."""
    model, earlier, resort = step.operator, math.inf, RESORT
    for solved in count():
        operator, previous, (values, choice, extents) = step.operator, step.values, step.check
        residual = operator.residual(extents[-1])
        if isinstance(model, StoredOperator) and model.can_spell_out:
            goal = solved == 0 and _has_goal(model, step)
            if goal or solved == resort or (solved == 0 and _scattered(model)):
                previous, values = operator.array(previous), operator.array(values)
                order, resort = (np.argsort(-values), 2 * resort) if solved else (flow_order(model), resort)
                del step, operator
                operator = ReorderedOperator(model, order)
                previous, values = operator.vector(previous), operator.vector(values)
                if goal and cold:
                    values = operator.relax(values, 1, 0.0, own=int(NONE)).values
        loose, tight = (_enough(operator, residual, earlier, fall, run) for fall in (LOOSE, TIGHT))
        if isinstance(operator, ReorderedOperator):
            values, choice, _ = operator.relax(values, 1 if operator.one_action else RELAXATIONS, run.enough)
            values = evaluator.solve(operator.restrict(choice), values, loose, tight)
        else:
            values = evaluator.refine(operator.restrict(choice), values, residual, loose, tight)
        yield (step := Step.checked(operator, previous, values, evaluator.method))
        earlier = residual


def _enough(operator: Operator, residual: float, earlier: float, fall: float, run: Run) -> float:
    """How well to evaluate a policy: the faster the residual falls, the nearer the policy is to the last."""
    if earlier < math.inf:
        fall = min(fall, (residual / max(earlier, residual)) ** 2)
    enough = 0.0 if operator.one_action else fall * residual
    return enough if enough > 100 * run.enough else run.enough / 2


def _has_goal(model: StoredOperator, step: Step) -> bool:
    """Whether episodes end, or the best state keeps to itself, or most states cannot yet tell their actions apart."""
    (values, choice, _), storage = step.check, model.storage
    if model.ends:
        return True
    best = int(values.argmax())
    row = storage.row_of(choice[best])
    if (storage.rows.successors[storage.rows.ptr[row] : storage.rows.ptr[row + 1]] == best).all():
        return True
    states = np.arange(0, model.n_states, model.n_states // 61 + 1)
    ends = np.concatenate([storage.state_ptr[states], storage.state_ptr[states + 1] - 1])
    first, last = (storage.rewards[ends] + model.discount * storage.expect(values, ends)).reshape(2, -1)
    return not model.one_action and bool(np.mean(np.abs(first - last) <= 1e-12 * np.abs(first)) > 0.5)


def _scattered(model: StoredOperator) -> bool:
    """Whether the states' numbers say nothing of which lead to which, judging by a sample of rows."""
    storage = model.storage
    if model.n_states < 10_000:
        return False
    states = np.linspace(0, model.n_states - 2, 100).astype(int)
    successors = storage.rows.successors[storage.rows.ptr[storage.row_of(storage.state_ptr[[states, states + 1]])]]
    return bool(np.median(np.abs(np.diff(successors.astype(int), axis=0))) > model.n_states / 20)
