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
from fastdp.solvers.linear import Evaluator
from fastdp.solvers.run import Run, Step

STEP_WORK = 100_000  # entries that could be backed up in the time that Python takes over one step
SWEEP_FALL = 0.1  # a policy is swept until its residual has fallen to this share
SOLVE_FALL = 0.01  # and solved for, to this share
RELAXATIONS = 4  # sweeps in place that choose each policy, once the states are in order
RESORT = 6  # policies solved for before the states are sorted by value; and again each time that doubles


def auto(operator: Operator, values: Vector | None, run: Run) -> Iterator[Step]:
    start, sweeps = run.start(operator, values), min(STEP_WORK // operator.work, run.most_iterations)
    first = operator.backup_zeros() if values is None and sweeps <= 1 else operator.iterate(start, max(sweeps, 1), 0.0)
    yield (step := Step.of_backups(operator, first))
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
        values = evaluator.sweep(policy, step.check.values, _enough(operator, residual, earlier, SWEEP_FALL, run))
        if evaluator.slow:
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
        if isinstance(operator, ReorderedOperator):
            values, choice, _ = operator.relax(values, 1 if operator.one_action else RELAXATIONS, run.enough)
        values = evaluator.solve(operator.restrict(choice), values, _enough(operator, residual, earlier, SOLVE_FALL, run))
        yield (step := Step.checked(operator, previous, values, evaluator.method))
        earlier = residual


def _enough(operator: Operator, residual: float, earlier: float, fall: float, run: Run) -> float:
    """How well to evaluate a policy: the faster the residual falls, the nearer the policy is to the last."""
    if earlier < math.inf:
        fall = min(fall, (residual / max(earlier, residual)) ** 2)
    enough = 0.0 if operator.one_action else fall * residual
    return enough if enough > 100 * run.enough else run.enough / 2


def _has_goal(model: StoredOperator, step: Step) -> bool:
    """Whether episodes end, or the best state keeps to itself, or most states have yet to hear of any reward."""
    values, choice, _ = step.check
    if model.ends:
        return True
    rows, state = model.storage.rows, int(values.argmax())
    row = model.storage.row_of(choice[state])
    sample = np.sort(values[:: len(values) // 100 + 1])
    stays = (rows.successors[rows.ptr[row] : rows.ptr[row + 1]] == state).all()
    return bool(stays or np.isclose(sample[len(sample) // 4], sample[3 * len(sample) // 4], 1e-12, 0))


def _scattered(model: StoredOperator) -> bool:
    """Whether the states' numbers say nothing of which lead to which, judging by a sample of rows."""
    storage = model.storage
    if model.n_states < 10_000:
        return False
    states = np.linspace(0, model.n_states - 2, 100).astype(int)
    successors = storage.rows.successors[storage.rows.ptr[storage.row_of(storage.state_ptr[[states, states + 1]])]]
    return bool(np.median(np.abs(np.diff(successors.astype(int), axis=0))) > model.n_states / 20)
