"""The default strategy."""

import os
from collections.abc import Iterator

import numpy as np

from fastdp.kernels.jit import NONE
from fastdp.operators.base import Operator, Vector
from fastdp.operators.ordering import ReorderedOperator, flow_order
from fastdp.operators.stored import StoredOperator
from fastdp.solvers.linear import Evaluator
from fastdp.solvers.run import Run, Step

K = {"fall": 0.03, "gs": 4, "eta": 0.03, "late": 6}


def auto(original: Operator, values: Vector | None, run: Run) -> Iterator[Step]:
    operator, cold = original, values is None
    values = run.start(operator, values)
    check, evaluator, solves = operator.backup(values), Evaluator(run), 0
    yield Step(operator, check.values, check.extents[:, :2].max(axis=1), check.extents, check, "backup")
    values = check.values
    while True:
        previous, residual = values, operator.residual(check.extents[0])
        values, choice, name = check.values, check.choice, "sweeps"
        if not evaluator.slow:
            values = evaluator.sweep(operator.restrict(choice), values, max(K["fall"] * residual, run.enough / 2))
        if evaluator.slow:
            goal = operator.ends or check.extents[0, 3] == 0
            if isinstance(original, StoredOperator) and original.can_spell_out and operator is original and (goal or solves == K["late"]):
                operator = ReorderedOperator(original, flow_order(original))
                previous = operator.vector(previous)
                values = operator.relax(previous, 1, 0.0, own=int(NONE)).values if solves == 0 and cold else operator.vector(values)
            if isinstance(operator, ReorderedOperator):
                values, choice, _ = operator.relax(values, K["gs"], run.enough)
            values = evaluator.solve(operator.restrict(choice), values, max(K["eta"] * residual, run.enough / 2))
            name = evaluator.method
            solves += 1
        check, change = operator.backup(values), operator.combine(1, values, -1, previous)[1]
        yield Step(operator, values, np.array([change]), check.extents, check, name)
