"""The method of `gains`, through the operator alone, for a model that is not stored and has one gain."""

import numpy as np

from fastdp.kernels.accurate import TINY, UNIT
from fastdp.kernels.jit import Array
from fastdp.operators.host import HostOperator
from fastdp.operators.views import Shifted
from fastdp.solvers.auto import auto
from fastdp.solvers.run import Goal, Run
from fastdp.solvers.undiscounted.average import Average
from fastdp.solvers.undiscounted.estimate import check_finite
from fastdp.solvers.undiscounted.gains import FIRST_LEAK, STRIDE

LEAST_LEAK = 1e-9


def free_average(operator: HostOperator, run: Run) -> tuple[Average, Array]:
    """Also return the relative values."""
    values, leak, before = np.zeros(operator.n_states), FIRST_LEAK, np.inf
    while True:
        _, choice, extents = operator.backup(values)
        check_finite(extents)
        fall, rise, size = float(extents[0, 0]), float(extents[0, 1]), float(np.abs(extents).max())
        fall, rise = (max(fall, 0.0), max(rise, 0.0)) if operator.ends else (fall, rise)
        rounding = 2 * operator.row_error * size + operator.slack + TINY * (size > 0)
        gain, error = (rise - fall) / 2, ((rise + fall) / 2 + rounding) * (1 + 4 * UNIT)
        aim, slow = run.goal.aim(max(abs(gain) - error, 0.0)), error > before / 2
        if error <= max(aim, 4 * rounding) or run.capped or (slow and leak <= LEAST_LEAK):
            loss = 2 * error + operator.tie_share * size
            return Average(np.full(operator.n_states, gain), choice, error, loss), values
        leak, before = leak / 100 if slow else leak, error
        goal = Goal(max(run.goal.aim(abs(gain)) / 4, STRIDE**2 * error, 2 * rounding) / leak)
        shifted = Shifted(operator, values, 0.0 if operator.ends else gain, 1 - leak)
        change = run.aside(goal).solve(shifted, auto, None).values
        values = values + (1 - leak) * (change if operator.ends else change - change[0])
        run.count()


def free_bias(chain: HostOperator, run: Run) -> Array:
    """The relative values, which are 0 in the first state unless episodes end."""
    return free_average(chain, run.aside(Goal(rtol=1e-9)))[1]
