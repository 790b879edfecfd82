"""Policy iteration: take the best actions for the values, then the values of those actions.

Both methods stop on the error bound and not on a repeated policy, so ties cannot make them cycle.
"""

from collections.abc import Callable, Iterator

from fastdp.operators.base import Backups, Operator, Vector
from fastdp.solvers.linear import Evaluator, rate_of_fall, sweeps_to
from fastdp.solvers.run import Run, Step

FEWEST_SWEEPS, MOST_SWEEPS = 8, 4096
FALL = 0.03  # the modified method sweeps until the residual has fallen to this share


def policy_iteration(operator: Operator, values: Vector | None, run: Run) -> Iterator[Step]:
    evaluator = Evaluator(run)

    def evaluate(check: Backups) -> tuple[Vector, str]:
        policy = operator.restrict(check.choice)
        values = evaluator.refine(policy, check.values, operator.residual(check.extents[0]), run.enough / 2)
        if evaluator.method == "sweeps":  # they leave out a constant, which the policy's own values must have
            values, _, extents = policy.backup(values)
            shift = run.look(policy, extents).shift
            values = values + shift if shift else values
        return values, evaluator.method

    return _alternate(operator, values, run, evaluate)


def modified_policy_iteration(operator: Operator, values: Vector | None, run: Run) -> Iterator[Step]:
    most, left, rate = FEWEST_SWEEPS, 0.0, 0.5

    def evaluate(check: Backups) -> tuple[Vector, str]:
        nonlocal most, left, rate
        policy, residual = operator.restrict(check.choice), operator.residual(check.extents[0])
        # Where choosing anew added little to the residual that the sweeps left, more sweeps will pay.
        settled = residual < 2 * left
        most = min(max(2 * most if settled else most // 2, FEWEST_SWEEPS), MOST_SWEEPS)
        sweeps = sweeps_to(policy, residual, max(0.0 if settled else FALL * residual, run.enough / 2), rate, most)
        values, _, extents = policy.advance(check.values, sweeps)
        left = policy.residual(extents[-1])
        rate = rate_of_fall(residual, left, sweeps)
        return values, "sweeps"

    return _alternate(operator, values, run, evaluate)


def _alternate(
    operator: Operator, values: Vector | None, run: Run, evaluate: Callable[[Backups], tuple[Vector, str]]
) -> Iterator[Step]:
    values = run.start(operator, values)
    check = operator.backup(values)
    run.look(operator, check.extents)
    while True:
        step = Step.checked(operator, values, *evaluate(check))
        values, check = step.values, step.check
        yield step
