"""Gauss-Seidel: value iteration in place, so that a state sees the new values of those before it.

After a sweep that moved no value by more than d, the residual is at most discount * d, as after a backup.
"""

from collections.abc import Iterator

import numpy as np

from fastdp.errors import ModelError
from fastdp.kernels.jit import NO_INDICES, NO_NUMBERS, Array
from fastdp.operators.base import Backups, Operator
from fastdp.operators.ordering import in_flow_order
from fastdp.operators.stored import StoredOperator
from fastdp.solvers.run import Run, Step


def gauss_seidel(operator: Operator, values: Array | None, run: Run, order: Array = NO_INDICES) -> Iterator[Step]:
    """With an `order`, sweep exactly as a textbook does. Without, choose the order and the start."""
    if not isinstance(operator, StoredOperator):
        raise ModelError("Gauss-Seidel takes the best action, so it cannot go with logit_scale=; choose another method")
    if operator.discount == 1 and not len(order):
        order = np.arange(operator.n_states, dtype=np.uint32)
    if not len(order):
        if values is None:
            # From below, a state's best action leads to what has been swept. From above it leads away.
            worst = -operator.backup_zeros().extents[0, 2]
            values = np.full(operator.n_states, (min(worst, 0) if operator.ends else worst) / (1 - operator.discount))
        if operator.can_spell_out:
            operator = in_flow_order(operator, warm=run.recentred)
            values = operator.vector(values)
    stretch = NO_NUMBERS if len(order) else operator.stretch()
    values = run.start(operator, values)
    while True:
        batch = run.batch(operator.storage.spelt_out_entries + operator.work)
        values, _, extents = operator.relax(values, batch, run.enough, order, stretch)
        changes = extents[:, :2].max(axis=1)
        extents[:, 0] = extents[:, 1] = changes
        yield Step(operator, values, changes, Backups(values, None, extents), "sweep in place")


def in_index_order(operator: Operator, values: Array | None, run: Run) -> Iterator[Step]:
    return gauss_seidel(operator, values, run, np.arange(operator.n_states, dtype=np.uint32))
