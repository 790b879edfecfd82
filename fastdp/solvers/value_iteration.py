"""Value iteration: v <- T v, with every state backed up from the same v."""

from collections.abc import Iterator

from fastdp.operators.base import Operator, Vector
from fastdp.solvers.run import Run, Step


def value_iteration(operator: Operator, values: Vector | None, run: Run) -> Iterator[Step]:
    values = run.start(operator, values)
    while True:
        step = Step.of_backups(operator, operator.iterate(values, run.batch(operator.work), run.enough))
        values = step.values
        yield step
