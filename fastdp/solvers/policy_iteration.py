"""Policy iteration: take the best actions for the values, then the values of those actions.

Both methods stop on the error bound and not on a repeated policy, so ties cannot make them cycle.
"""

from collections.abc import Callable, Iterator

import numpy as np

from fastdp.operators.base import Backups, Operator, Vector
from fastdp.solvers.linear import Evaluator
from fastdp.solvers.run import BATCH_WORK, Run, Step

MOST_SWEEPS = 64
FALL = 0.03  # the modified method sweeps until the residual has fallen to this share


def policy_iteration(operator: Operator, values: Vector | None, run: Run) -> Iterator[Step]:
    evaluator = Evaluator(run)

    def evaluate(check: Backups) -> tuple[Vector, str]:
        policy = operator.restrict(check.choice)
        values = evaluator.refine(policy, check.values, run.enough / 2)
        if not evaluator.slow:  # sweeps leave out a constant, which the policy's own values must have
            values, _, extents = policy.backup(values)
            shift = run.look(policy, extents).shift[-1]
            values = values + shift if shift else values
        return values, evaluator.method

    return _alternate(operator, values, run, evaluate)


def modified_policy_iteration(operator: Operator, values: Vector | None, run: Run) -> Iterator[Step]:
    def evaluate(check: Backups) -> tuple[Vector, str]:
        policy = operator.restrict(check.choice)
        enough = max(FALL * operator.residual(check.extents[0]), run.enough / 2)
        # Sweeps of one policy are worth about as much work as a few backups of them all.
        sweeps = min(max(16, 4 * operator.work // policy.work), MOST_SWEEPS, 10 * BATCH_WORK // policy.work + 1)
        return policy.iterate(check.values, sweeps, enough).values, "sweeps"

    return _alternate(operator, values, run, evaluate)


def _alternate(
    operator: Operator, values: Vector | None, run: Run, evaluate: Callable[[Backups], tuple[Vector, str]]
) -> Iterator[Step]:
    values = run.start(operator, values)
    check = operator.backup(values)
    run.look(operator, check.extents)
    while True:
        previous, (values, name) = values, evaluate(check)
        check, change = operator.backup(values), operator.combine(1, values, -1, previous)[1]
        yield Step(operator, values, np.array([change]), check.extents, check, name)
