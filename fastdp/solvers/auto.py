"""The default strategy: cheap means for as long as they are seen to work, and then stronger ones.

It counts its work in entries and never reads the clock, so that a run repeats. docs/performance.md
tells the story in full.
"""

import math
from collections.abc import Iterator

import numpy as np

from fastdp.kernels.jit import NONE
from fastdp.operators.base import Operator, Vector
from fastdp.operators.ordering import ReorderedOperator, has_goal, in_flow_order, in_value_order, is_scattered
from fastdp.operators.stored import StoredOperator
from fastdp.solvers.linear import CALL_WORK, Evaluator
from fastdp.solvers.run import Run, Step

LOOSE, TIGHT = 0.1, 0.01  # a policy is evaluated until its residual falls to the first share; or the second, if cheap
SHORT_SIGHTED = 0.8  # below this discount, plain backups may beat evaluating policies
RELAXATIONS = 3  # sweeps in place that choose each policy, once the states are in order
WARM = 0.1  # a start is warm if its residual is below this share of a step's reward
RESORT = 12  # policies solved for before the states are sorted by value; and again each time that doubles


def auto(operator: Operator, values: Vector | None, run: Run) -> Iterator[Step]:
    return _Strategy(operator, values, run).steps()


class _Strategy:
    def __init__(self, model: Operator, start: Vector | None, run: Run) -> None:
        self.model, self.run, self.evaluator = model, run, Evaluator(run)
        values = run.start(model, start)
        self.last = Step.of_backups(model, model.backup_zeros() if start is None else model.backup(values))
        size = self.last.check.extents[0, 2:].max()
        self.cold = not run.recentred and self.residual > WARM * (1 - model.discount) * size
        self.earlier = math.inf  # the residual before the last step
        self.solves = 0
        self.backups_pay = model.discount < SHORT_SIGHTED and model.n_pairs <= 2 * model.n_states

    def steps(self) -> Iterator[Step]:
        yield self.last
        if CALL_WORK // self.model.work > 2:  # on a small model, many backups cost less than one of anything else
            self.last = self._back_up(min(CALL_WORK // self.model.work, self.run.most_iterations))
            yield self.last
        while True:
            residual = self.residual
            if self.backups_pay or residual * self.model.discount**2 <= self.run.enough:
                self.last = self._back_up(self.run.batch(self.model.work))
            else:
                self.last = self._next_policy()
            self.earlier = residual
            yield self.last

    @property
    def residual(self) -> float:
        return self.last.operator.residual(self.last.check.extents[-1])

    def _back_up(self, sweeps: int) -> Step:
        operator = self.last.operator
        return Step.of_backups(operator, operator.iterate(self.last.check.values, sweeps, self.run.enough))

    def _next_policy(self) -> Step:
        """Choose a policy and evaluate it in part: by sweeps while they are quick, or else by solving."""
        operator, previous, (values, choice, _) = self.last.operator, self.last.values, self.last.check
        evaluator, residual, loose, policy = self.evaluator, self.residual, self._goal(), None
        if operator is self.model and not evaluator.too_slow(residual, loose):
            policy, sweeps = operator.restrict(choice), evaluator.sweeps
            values, done = evaluator.sweep(policy, values, residual, loose)
            if done:
                step = Step.checked(operator, previous, values, "sweeps")
                work = 1 + (evaluator.sweeps - sweeps + 2) * policy.work / operator.work  # in backups
                behind = operator.residual(step.check.extents[-1]) > residual * operator.discount**work
                self.backups_pay = behind and operator.discount < SHORT_SIGHTED
                return step

        if reordered := self._reordered():
            previous, values = (reordered.vector(operator.array(vector)) for vector in (previous, values))
            operator, policy = reordered, None
            if self.cold and self.solves == 0:
                # Taking the states ahead to be like the one in hand carries value all the way in one sweep.
                values = reordered.relax(np.zeros_like(values), 1, 0.0, own=int(NONE)).values
        if isinstance(operator, ReorderedOperator) and not operator.one_action:
            # A warm start's own policy is likely to be the best, and sweeps in place would disturb it.
            fresh = self.solves == 0 and not self.cold
            values, choice, _ = operator.backup(values) if fresh else operator.relax(values, RELAXATIONS, self.run.enough)
        tight = min(loose, max(TIGHT * residual if self.cold else 0.0, self.run.enough / 2))
        values, self.solves = evaluator.solve(policy or operator.restrict(choice), values, loose, tight), self.solves + 1
        return Step.checked(operator, previous, values, evaluator.method if operator is self.model else f"ordered {evaluator.method}")

    def _goal(self) -> float:
        """How well to evaluate a policy. The faster the residual is falling, the more likely it is the last."""
        fall = LOOSE if self.cold else TIGHT
        if self.residual < self.earlier < math.inf:
            fall = min(fall, (self.residual / self.earlier) ** 2)
        goal = 0.0 if self.model.one_action else fall * self.residual
        return goal if goal > 100 * self.run.enough else self.run.enough / 2

    def _reordered(self) -> ReorderedOperator | None:
        """Put the states in order, when value has far to travel or their numbers are no guide to it."""
        model, last = self.model, self.last
        if not (isinstance(model, StoredOperator) and model.can_spell_out):
            return None
        if self.solves == 0 and (is_scattered(model) or (not model.one_action and has_goal(model, last.check))):
            return in_flow_order(model, warm=not self.cold)
        if self.solves % RESORT == 0 and (self.solves // RESORT).bit_count() == 1 and self.residual > self.earlier / 3:
            return in_value_order(model, last.operator.array(last.check.values))
        return None
