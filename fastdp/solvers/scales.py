"""Resolve the small values of a model in which huge ones, such as a penalty's, put the aim out of rounding's reach."""

from dataclasses import replace

import numpy as np

from fastdp.kernels.jit import NONE
from fastdp.operators.smooth import SmoothOperator
from fastdp.operators.stored import StoredOperator
from fastdp.solvers.auto import auto
from fastdp.solvers.run import DEFAULT_ACCURACY, Answer, Goal, Run

RESOLVED = 1e9  # a value this many times the error bound needs no more digits


def resolve_small(operator: StoredOperator, answer: Answer, run: Run, logit_scale: float | None = None) -> Answer:
    """Move the huge values into the rewards, which leaves a model of only the small ones, and solve that."""
    if run.failure or answer.error <= max(run.goal.aim(answer.size), DEFAULT_ACCURACY):
        return answer
    storage, acts = operator.storage, answer.pairs != NONE
    huge = acts & (np.abs(answer.values) >= RESOLVED * answer.error)
    if not huge.any() or huge[acts].all():
        return answer
    # A huge state keeps its action, and is paid so as to be worth about 0.
    rewards = storage.rewards + operator.discount * storage.expect(np.where(huge, answer.values, 0.0))
    rewards[huge[storage.pair_states()]] = -answer.size
    kept = answer.pairs[huge]
    rewards[kept] = -operator.discount * storage.expect(np.where(huge, 0.0, answer.values))[kept]
    rest, side = (
        StoredOperator(replace(storage, rewards=rewards), operator.discount, operator.threads),
        run.aside(Goal()),
    )
    small = side.solve(SmoothOperator(rest, logit_scale) if logit_scale else rest, auto, None)
    if not small.size < answer.size / 2:
        return answer
    small = resolve_small(rest, small, side, logit_scale)
    values, pairs = np.where(huge, answer.values, small.values), np.where(huge, answer.pairs, small.pairs)
    # The bounds rest on the first answer, and on the new policy's own values.
    error = (answer.error + float(np.abs(values - answer.values).max())) * (1 + 1e-9)
    own = run.aside(Goal()).solve(operator.restrict(pairs), auto, values)
    loss = (answer.error + own.error + float((answer.values - own.values).max(initial=0))) * (1 + 1e-9)
    return answer._replace(values=values, pairs=pairs, error=error, loss=loss)
